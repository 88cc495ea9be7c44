"""Turns elements into shard files."""
