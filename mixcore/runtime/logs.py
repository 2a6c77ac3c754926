"""One log format for every process, which is safe to print in a terminal."""

import logging
import sys
import traceback

from mixcore.runtime.text import plain


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Indented, a name with a line break in it cannot pass for another record.
        return plain(super().format(record)).rstrip().replace("\n", "\n  ")


def start_logging(source: str) -> None:
    """Send log records, warnings and uncaught errors to standard error, escaped."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(f"%(asctime)s {source} %(levelname)s %(message)s", "%F %T"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: print_traceback(error)
    for package in ("mixcore", "mixcore_api", "mixcore_worker"):
        logging.getLogger(package).setLevel(logging.INFO)


def print_traceback(error: BaseException) -> None:
    sys.stderr.write(plain("".join(traceback.format_exception(error))))
