"""From a pipeline's code and values to its key. Nothing here hooks the interpreter or looks at a data file."""
