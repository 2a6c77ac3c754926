"""Starts queued work, and takes in what workers report of it."""
