"""Which elements one rank gets in an epoch, and in which order."""
