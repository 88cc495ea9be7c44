"""Values to bytes and back. Nothing here performs I/O."""
