"""Jobs: their submission, states, history and files."""
