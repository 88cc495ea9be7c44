"""From a checkpoint into a target."""
