"""TensorFlow's files: tensor bundles, V1 checkpoints and the records of tf.data."""
