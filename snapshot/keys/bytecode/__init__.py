"""What a function's instructions do: its digest, and its uses of globals and variables."""
