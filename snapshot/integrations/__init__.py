"""Doors to torch and tf.data. Import the one that you need: `snapshot.integrations.torch`, `.tfdata`."""
