"""The API's limits on sizes, times and open requests. Each is well above real use."""

BODY_BYTES = 1_000_000
WORKER_BODY_BYTES = 64_000_000
PREDICT_BODY_BYTES = 256_000_000
PREDICT_FILES = 1000
FORM_HEADER_BYTES = 4096
RESERVED_DISK_BYTES = 250_000_000
"""What an upload must leave free, so that running jobs can still checkpoint."""
SILENCE_SECONDS = 300
"""The timeout for a client that has stopped sending its request, or reading its answer."""
PREVIEW_WAIT_SECONDS = 45
"""How long a preview waits for the import of its dataset."""
QUEUED_JOBS = 10_000
EVALUATIONS = 100
"""Those that are queued or running."""
WAIT_SECONDS = 600
PAGE_ITEMS = 1000

DESCRIPTORS = 1024
"""The usual limit on open files, which the limits below share. Each connection takes one, and each
upload, prediction, download and large script another. The database and threads have the rest."""
CONNECTIONS = 750
"""More than the users' requests, so that some are idle and can make way for a worker's."""
OPEN = {
    "requests": 680,
    "uploads": 32,
    "predictions": 64,
    "downloads": 32,
    "sign-ins": 16,
    "scripts": 16,
}
"""The users' requests at one time: in all, and of each kind."""
WATCHERS = 500
"""Event streams, followed logs and waits together. They count as requests too."""
LARGE_BYTES = 256_000
"""A longer body counts as an upload, and a longer answer as a download."""
