"""One log format for every process, which is safe to print in a terminal."""

import logging
import re
import sys
import traceback

# Controls, marks that reorder text, and what stands for the bytes of a name that is not UTF-8.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Escape the control characters in `text`, but for tabs and line breaks.

    Names come from anyone, and a terminal would obey their escapes.
    """
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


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
