"""Guesses what C code reads, where there is no extension to observe it, or a subprocess has run."""
