"""What each command does. `cli/app.py` declares them."""
