"""Writes records of finished items, and finds them again."""
