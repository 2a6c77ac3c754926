"""The worker, which runs imports and training ranks for the API."""
