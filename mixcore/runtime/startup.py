"""Tuning the garbage collector and the allocator, as a process starts."""

import atexit
import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """Pause the garbage collector for imports, a quarter of whose time it would take in vain."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # Nor will a forked child's collector touch them, and so copy their pages.
        atexit.register(gc.unfreeze)  # Extensions would report the frozen objects as leaks.
        gc.enable()


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, never = -1, -4, -1
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, never)
