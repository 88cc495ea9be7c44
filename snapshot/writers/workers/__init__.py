"""Computes items in other processes or threads."""
