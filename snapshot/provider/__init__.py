"""Decides whether a pass replays, computes or passes through."""
