"""Tells workers about their leases through Celery, until a heartbeat shows that they know."""

import time
from functools import cached_property
from typing import Any

from mixcore.schemas.messages import TASK, queue_of
from mixcore_api.cluster import leases
from mixcore_api.cluster.worker_registry import WorkerRegistry
from mixcore_api.db.database import Database

RESEND_SECONDS = 1.0


class Publisher:
    """Sends from its own thread and holds no lock, so a frozen broker stalls nothing else."""

    def __init__(
        self, database: Database, registry: WorkerRegistry, config: dict[str, Any]
    ) -> None:
        self._database, self._registry, self._config = database, registry, config
        self._sent_at: dict[tuple[str, int, str], float] = {}
        self._addressed: set[str] = set()

    def publish(self) -> None:
        celery = self._celery
        with self._database.read() as session:
            unclaimed = leases.unclaimed(session)
        self._sent_at = {lease: self._sent_at.get(lease, -RESEND_SECONDS) for lease in unclaimed}
        for (id, attempt, worker), sent_at in self._sent_at.items():
            if time.monotonic() - sent_at >= RESEND_SECONDS:
                self._addressed.add(worker)
                celery.send_task(TASK, args=[id, attempt], queue=queue_of(worker), declare=[])
                self._sent_at[id, attempt, worker] = time.monotonic()

        # A worker's id dies with it, so nobody would ever read what is left in its queue.
        for worker in list(filter(self._registry.is_gone, self._addressed)):
            self._addressed.remove(worker)
            with celery.pool.acquire(block=True) as connection:
                connection.default_channel.queue_purge(queue_of(worker))

    @cached_property
    def _celery(self) -> Any:
        # Loading Celery on this thread lets the API listen sooner.
        from celery import Celery

        celery = Celery("mixcore", set_as_current=False)
        celery.conf.update(self._config)
        if self._config["broker_url"].startswith("filesystem:"):
            celery.conf.broker_transport = "mixcore_api.scheduler.transport:Transport"
        celery.amqp.producer_pool  # noqa: B018 (loads the rest before the first job needs it)
        return celery
