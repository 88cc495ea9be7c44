"""Calls the user's code: the source for items, and `preprocess` for their results."""
