"""Checkpoints in TensorFlow's formats: tensors by name, merging, object graphs and the `Saver`."""
