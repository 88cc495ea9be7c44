"""Runs the observers for a pass, and keeps what they report."""
