"""Epochs that resume exactly."""
