"""Lets a pipeline use the results of an earlier one, once the user vouches that the edit between them is harmless."""
