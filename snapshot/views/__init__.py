"""Fixed lists of elements, whatever lies beneath them. Indexes, the iterator and the loader all read through one."""
