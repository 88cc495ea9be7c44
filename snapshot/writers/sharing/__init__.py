"""Divides one build's items among the processes that want the same snapshot."""
