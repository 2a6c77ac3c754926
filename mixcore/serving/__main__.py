"""`python -m mixcore.serving SOCKET [IDLE_SECONDS]`: an inference process of the API."""

import logging
import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from mixcore.errors import MixcoreError
from mixcore.runtime.logs import start_logging
from mixcore.runtime.parent_watch import watch_parent
from mixcore.runtime.startup import keep_freed_memory, uncollected


def serve(connection: Connection, idle_seconds: float | None) -> None:
    """Answer each call with its result, or with the error in its place."""
    with uncollected():
        from mixcore.serving import handlers

    keep_freed_memory()
    while connection.poll(idle_seconds):
        function, arguments = connection.recv()
        try:
            answer = getattr(handlers, function)(*arguments)
        except MixcoreError as error:
            answer = error
        except OSError as error:
            answer = OSError(error.errno, error.strerror, error.filename)
        except Exception as error:
            logging.exception("Could not %s.", function)
            answer = RuntimeError(repr(error))  # The API could not unpickle one of torch's.
        connection.send(answer)


start_logging("inference")
watch_parent()  # Before torch is imported, which takes seconds.
with suppress(EOFError, ConnectionError):
    serve(Connection(int(sys.argv[1])), float(sys.argv[2]) if sys.argv[2:] else None)
os._exit(0)  # A call that comes now is made again at once, rather than after torch's teardown.
