"""The Celery side of the worker. Its one task claims an attempt and returns at once."""

import logging
import threading
import time
from collections.abc import Callable

from celery import Celery

from mixcore.protocol import TASK, queue_of
from mixcore.settings import Settings

log = logging.getLogger(__name__)


def start_consumer(settings: Settings, worker: str, claim: Callable[[str, int], None]) -> None:
    app = Celery("mixcore", set_as_current=False)
    app.conf.update(settings.celery(), task_default_queue=queue_of(worker))

    @app.task(name=TASK)  # type: ignore[untyped-decorator]
    def _(id: str, attempt: int) -> None:
        claim(id, attempt)

    def consume() -> None:
        while True:
            try:
                app.WorkController(pool_cls="solo", concurrency=1, hostname=worker).start()
            except (Exception, SystemExit) as error:
                log.warning("The broker connection broke (%r). Connecting again.", error)
            time.sleep(0.5)

    threading.Thread(target=consume, name="celery", daemon=True).start()
