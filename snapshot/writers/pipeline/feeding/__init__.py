"""Takes items from the source, and puts them into batches."""
