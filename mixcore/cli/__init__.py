"""The `mixcore` command."""
