"""Turns the code that a pass runs into inputs: the user's, and that of installed packages."""
