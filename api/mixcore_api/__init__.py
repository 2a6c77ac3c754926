"""The HTTP API, which owns the state of jobs and datasets."""
