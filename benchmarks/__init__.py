"""Our speed as ratios to peers in one run. `make bench` runs it; docs/performance.md gives the method."""
