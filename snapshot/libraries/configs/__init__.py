"""Libraries of configs and validation."""
