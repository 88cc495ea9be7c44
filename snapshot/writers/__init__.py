"""A build: a pass that runs the pipeline and stores what it yields. Start at `building/builder.py`."""
