"""The entry point of the `mixcore` command: signals, errors and the exit status."""

import os
import signal
import sys
from contextlib import suppress
from io import TextIOWrapper

from mixcore.cli.app import app
from mixcore.cli.display.output import Exit, note
from mixcore.errors import InvalidInput, MixcoreError, ServiceError
from mixcore.runtime.logs import print_traceback


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # It is, under nohup.
        signal.signal(signal.SIGHUP, _hang_up)
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
    try:
        status = _run()
    except (MixcoreError, OSError) as error:
        note(f"Error: {error}")
        status = _status(error)
    except Exception as error:
        print_traceback(error)
        status = Exit.FAILED
    os._exit(status)  # Python's own exit would spend over a second taking torch apart.


def _run() -> int:
    try:
        app()
    except SystemExit as end:
        return int(end.code or 0)
    finally:
        with suppress(BrokenPipeError):
            print(end="", flush=True)
    return 0


def _hang_up(*_: object) -> None:
    # The shell and the kernel each send one, and the second would cut the pausing short.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise KeyboardInterrupt


def _status(error: Exception) -> Exit:
    match error:
        case InvalidInput() | ServiceError(status=404 | 422):
            return Exit.MISTAKE
        case ServiceError(status=None | 401 | 502 | 503 | 504):
            return Exit.NO_SERVICE
    return Exit.FAILED
