"""The worker's conversation with the API: claims and heartbeats."""

import logging
import threading
import time
from contextlib import suppress

import httpx
from pydantic import BaseModel

from mixcore.errors import ServiceError
from mixcore.protocol import Assignment, Claim, Heartbeat, Orders
from mixcore.settings import Settings
from mixcore_worker.machine import Machine
from mixcore_worker.supervisor import Supervisor

HEARTBEAT_SECONDS = 0.5
ALONE_SECONDS = 600
"""Training goes on without the API for this long, then checkpoints and frees its devices."""
FAREWELL_SECONDS = 5

log = logging.getLogger(__name__)


class Link:
    def __init__(self, settings: Settings, machine: Machine, supervisor: Supervisor) -> None:
        self.machine, self.supervisor = machine, supervisor
        self.health_file = settings.health_file
        self.http = httpx.Client(
            base_url=settings.url,
            headers={
                "Authorization": f"Bearer {settings.workers_secret()}",
                "Content-Type": "application/json",
            },
            timeout=min(10, settings.lease_seconds / 2),
            trust_env=False,
        )
        self._claimed: set[tuple[str, int]] = set()
        self._introduced = False
        self._refused = False
        self._done = False
        self._thread = threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        """Send the last reports."""
        self._done = True
        self.supervisor.news.set()
        self._thread.join(FAREWELL_SECONDS)
        if self._refused:
            raise ServiceError(
                "The API refused this worker's token. Set MIXCORE_WORKER_TOKEN to what "
                "`mixcore token --worker` prints on the API's machine."
            )

    def claim(self, id: str, attempt: int) -> None:
        """Messages come again until a heartbeat shows the claim, so a failure can be dropped."""
        if (id, attempt) in self._claimed:
            return
        try:
            answer = self._post("claim", Claim(worker=self.machine.info.id, id=id, attempt=attempt))
        except httpx.HTTPError as error:
            log.debug("Attempt %d at %s was not claimed: %s", attempt, id, error)
            return
        self._claimed.add((id, attempt))
        self.supervisor.accept(Assignment.model_validate_json(answer))

    def _keep_beating(self) -> None:
        heard, complained = time.monotonic(), False
        while True:
            self.supervisor.news.clear()
            done = self._done
            try:
                self._beat()
            except (httpx.HTTPError, ValueError) as error:
                status = (
                    error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0
                )
                if status in (401, 403):
                    self._refused = True
                    return self.supervisor.leave()
                if not complained:
                    log.warning("Waiting for the API at %s: %s", self.http.base_url, error)
                complained, self._introduced = True, False
                if time.monotonic() - heard > ALONE_SECONDS:
                    self.supervisor.pause_all()
                time.sleep(HEARTBEAT_SECONDS)
                continue
            if done and not self.supervisor.attempts():
                return None
            heard, complained = time.monotonic(), False
            self.supervisor.news.wait(HEARTBEAT_SECONDS)

    def _beat(self) -> None:
        attempts = self.supervisor.attempts()
        heartbeat = Heartbeat(
            worker=self.machine.info.model_copy(update={"leaving": self.supervisor.leaving}),
            holdings=[attempt.holding() for attempt in attempts],
            models=None if self._introduced else self.machine.models,
        )
        orders = Orders.model_validate_json(self._post("heartbeat", heartbeat)).orders
        self._introduced = True
        for attempt, holding, order in zip(attempts, heartbeat.holdings, orders, strict=True):
            self.supervisor.answer(attempt, len(holding.reports), order)
        if self.health_file:
            with suppress(OSError):
                self.health_file.touch()

    def _post(self, call: str, body: BaseModel) -> bytes:
        response = self.http.post(f"/internal/{call}", content=body.model_dump_json())
        return response.raise_for_status().content
