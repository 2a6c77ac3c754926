"""How much the API takes. Each limit is well above real use."""

BODY_BYTES = 1_000_000
WORKER_BODY_BYTES = 64_000_000
PREDICT_BODY_BYTES = 256_000_000
RESERVED_DISK_BYTES = 250_000_000
"""What an upload must leave free, so that running jobs can still checkpoint."""
UPLOAD_SILENCE_SECONDS = 300
PREVIEW_WAIT_SECONDS = 45
"""For the import of a preview's dataset."""
QUEUED_JOBS = 10_000
WATCHERS = 500
"""Open event streams and waits together. Each holds a socket, of the usual 1,024 open files."""
WAIT_SECONDS = 600
PAGE_ITEMS = 1000
