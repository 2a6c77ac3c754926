"""The mixing methods, one in each file."""
