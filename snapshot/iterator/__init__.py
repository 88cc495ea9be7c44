"""Epochs over a view that resume exactly: their order, the position in them, and batches."""
