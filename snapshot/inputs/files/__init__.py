"""Turns the paths that a pass touches into inputs, and tells those from its products."""
