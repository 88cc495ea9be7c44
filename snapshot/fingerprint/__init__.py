"""What a pipeline depends on: its code and values, which make the key, and its inputs, which are checked."""
