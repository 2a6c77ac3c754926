"""The Celery side of the worker. Its one task claims an attempt and returns at once."""

import logging
import threading
import time
from collections.abc import Callable

from celery import Celery
from kombu.entity import Queue

from mixcore.runtime.settings import Settings
from mixcore.schemas.messages import TASK, queue_of

NO_DISCOVERY = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
"""Celery's search for other workers costs a second at each connection, and the API knows them."""

log = logging.getLogger(__name__)


def start_consumer(settings: Settings, worker: str, claim: Callable[[str, int], None]) -> None:
    app = Celery("mixcore", set_as_current=False)
    # Redis and files need no queue declared, and would keep the record after this worker has gone.
    queue = Queue(queue_of(worker), no_declare=True)  # type: ignore[no-untyped-call]
    app.conf.update(settings.celery(), task_queues=[queue])

    @app.task(name=TASK)  # type: ignore[untyped-decorator]
    def _(id: str, attempt: int) -> None:
        claim(id, attempt)

    def consume() -> None:
        while True:
            try:
                app.WorkController(
                    pool_cls="solo", concurrency=1, hostname=worker, **NO_DISCOVERY
                ).start()
            except (Exception, SystemExit) as error:
                log.warning("The broker connection broke (%r). Connecting again.", error)
            time.sleep(0.5)

    threading.Thread(target=consume, name="celery", daemon=True).start()
