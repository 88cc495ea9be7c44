"""Says whether a stored input is still the same. A replay needs nothing above this."""
