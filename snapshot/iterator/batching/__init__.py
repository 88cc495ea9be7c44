"""From stored rows to what the loop gets."""
