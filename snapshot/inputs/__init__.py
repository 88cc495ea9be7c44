"""What a pass touched. Observers see it, a `Recorder` keeps it, and an `Inspector` later says if it is the same."""
