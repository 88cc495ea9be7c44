"""What a training state may hold, and how it is described in a checkpoint."""
