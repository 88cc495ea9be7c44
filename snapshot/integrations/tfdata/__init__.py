"""Reads and writes tf.data's snapshots, without TensorFlow. See docs/tensorflow.md."""

from snapshot.integrations.tfdata.components import Ragged, Sparse
from snapshot.integrations.tfdata.reading import read
from snapshot.integrations.tfdata.writing import write

__all__ = ["Ragged", "Sparse", "read", "write"]
