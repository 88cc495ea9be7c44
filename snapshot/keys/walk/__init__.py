"""The walk from a pipeline's functions through all the code and values that they reach."""
