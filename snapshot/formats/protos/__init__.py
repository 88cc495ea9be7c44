"""Messages with TensorFlow's field numbers, in a package of our own. `make protos` regenerates the modules."""
