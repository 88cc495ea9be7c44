"""Libraries whose objects hold a file open."""
