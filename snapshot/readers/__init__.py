"""Reading what is stored: versions, blocks, elements and Arrow tables."""
