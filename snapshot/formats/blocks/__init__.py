"""Elements as columns: in the blocks of a shard, and in the entries of the local copy."""
