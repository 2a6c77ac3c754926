"""Imported once, by the forkserver. Every child starts from the state that this leaves."""

import atexit
import os
import signal

from mixcore.runtime.startup import keep_freed_memory, uncollected

with uncollected():
    import torch._dynamo  # noqa: F401  An optimiser would take a second to import this.

    import mixcore_worker.entry_points  # noqa: F401

keep_freed_memory()
# systemd and Slurm signal every process. The supervisor alone answers, by having jobs checkpoint.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
atexit.register(os._exit, 0)  # Nothing here needs tearing down.
