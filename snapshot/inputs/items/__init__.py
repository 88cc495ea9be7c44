"""Decides which inputs belong to single items, so that an edit costs only those."""
