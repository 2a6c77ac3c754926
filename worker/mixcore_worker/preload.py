"""Imported once, by the forkserver. Every child starts from the state that this leaves."""

import atexit
import gc
import os
import signal

import torch._dynamo  # noqa: F401  An optimiser imports this on first use, which takes a second.

import mixcore_worker.child  # noqa: F401
from mixcore.processes import keep_freed_memory

keep_freed_memory()
# systemd and Slurm signal every process. The supervisor alone answers, by having jobs checkpoint.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
# A child's collector would otherwise touch every imported object, and so copy its page.
gc.freeze()
# Nothing here needs tearing down, and torch would report the frozen objects as leaks.
atexit.register(os._exit, 0)
