"""Which workers are up. Kept in memory: after a restart, heartbeats refill it within a second."""

import logging
import threading
import time
from collections.abc import Callable, Iterable

from mixcore.schemas.messages import BROKER_SECONDS, WorkerInfo
from mixcore_api.cluster import admission

log = logging.getLogger(__name__)

RESPONSIVE_SECONDS = 3.0
"""A worker that is silent for longer keeps its leases, but may be dead, so it gets no new ones."""
DISCOVERY_SECONDS = 1.5

LeaseKey = tuple[str, int, str]


class WorkerRegistry:
    """The live workers. Their silence is measured on a clock that runs only while the API does.

    The clock starts at zero, and stops when `tick` is overdue. So neither a restart nor a stall of
    the API costs a worker its leases.
    """

    def __init__(self, lease_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.lease_seconds = lease_seconds
        self.claim_seconds = lease_seconds + 2 * BROKER_SECONDS
        self.tick_seconds = min(0.5, lease_seconds / 8)
        self._clock = clock
        self._ticked_at = clock()
        self._uptime = 0.0
        self._workers: dict[str, WorkerInfo] = {}
        self._heard_at: dict[str, float] = {}
        self._offered_at: dict[LeaseKey, float] = {}
        self._lock = threading.RLock()

    def record_heartbeat(self, worker: WorkerInfo) -> bool:
        """Note a heartbeat. True if it changes where work can go."""
        with self._lock:
            known = self._workers.get(worker.id)
            changed = worker != known or self._silence(worker.id) > RESPONSIVE_SECONDS
            self._workers[worker.id], self._heard_at[worker.id] = worker, self._now()
        refusal = admission.refusal(worker)
        if refusal and not (known and admission.refusal(known) == refusal):
            log.warning("%s", refusal)
        elif admission.is_admitted(worker) and not (known and admission.is_admitted(known)):
            devices = f"{len(worker.devices)} {worker.kind}"
            log.info("Worker %s on %s is up, with %s devices", worker.id, worker.host, devices)
        return changed

    def tick(self) -> None:
        with self._lock:
            self._uptime, self._ticked_at = self._now(), self._clock()
            for id in list(filter(self.is_gone, self._workers)):
                log.info("Worker %s is gone", id)
                del self._workers[id], self._heard_at[id]

    def is_gone(self, id: str) -> bool:
        return self._silence(id) > self.lease_seconds

    def overdue(self, unclaimed: Iterable[LeaseKey]) -> list[LeaseKey]:
        """Given all the leases that are unclaimed now, those that have been so for too long."""
        with self._lock:
            now = self._now()
            self._offered_at = {key: self._offered_at.get(key, now) for key in unclaimed}
            return [key for key, at in self._offered_at.items() if now - at > self.claim_seconds]

    def present(self) -> list[WorkerInfo]:
        """The workers that are up and admitted."""
        with self._lock:
            return list(filter(admission.is_admitted, self._workers.values()))

    def refused(self) -> list[tuple[WorkerInfo, str]]:
        """The workers that are up and get no work, each with the reason."""
        with self._lock:
            staying = [worker for worker in self._workers.values() if not worker.leaving]
        return [(worker, why) for worker in staying if (why := admission.refusal(worker))]

    def available(self) -> list[WorkerInfo]:
        """The workers that can be given new work."""
        return [
            worker
            for worker in self.present()
            if not worker.leaving and self._silence(worker.id) <= RESPONSIVE_SECONDS
        ]

    def has_heard_all(self) -> bool:
        """Whether the API has been up long enough for every worker to have sent a heartbeat."""
        return self._now() >= DISCOVERY_SECONDS

    def _silence(self, id: str) -> float:
        with self._lock:
            return self._now() - self._heard_at.get(id, 0.0)

    def _now(self) -> float:
        return self._uptime + min(self._clock() - self._ticked_at, 2 * self.tick_seconds)
