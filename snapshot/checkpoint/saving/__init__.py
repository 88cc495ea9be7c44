"""From the tensors of a state to a listed checkpoint: alone or with other ranks, now or in the background."""
