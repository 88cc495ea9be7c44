"""One build from start to end: its loops, its timer and its publication."""
