"""Starting a process sooner."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """For imports, a quarter of whose time goes to searching objects that all stay alive."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # Nor will a forked child's collector touch them, and so copy their pages.
        atexit.register(gc.unfreeze)  # Extensions would report the frozen objects as leaks.
        gc.enable()
