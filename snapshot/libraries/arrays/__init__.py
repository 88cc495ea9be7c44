"""Libraries of arrays, images and sound."""
