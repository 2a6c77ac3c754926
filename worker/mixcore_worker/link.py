"""The worker's conversation with the API: claims and heartbeats."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import httpx
from pydantic import BaseModel

from mixcore.errors import ServiceError
from mixcore.protocol import Assignment, Claim, Heartbeat, Orders, proof_file
from mixcore.settings import Settings
from mixcore_worker.machine import Machine
from mixcore_worker.supervisor import Supervisor

HEARTBEAT_SECONDS = 0.5
REPORTS_IN_A_HEARTBEAT = 500
ALONE_SECONDS = 600
"""Training goes on without the API for this long, then checkpoints and frees its devices."""
FAREWELL_SECONDS = 5
BROKER_SECONDS = 5
"""How long the broker has to announce a lease, before the worker claims it regardless."""

log = logging.getLogger(__name__)


class Link:
    def __init__(self, settings: Settings, machine: Machine, supervisor: Supervisor) -> None:
        self.machine, self.supervisor = machine, supervisor
        self.health_file = settings.health_file
        self._proof = proof_file(settings.files, machine.info.id)
        self._refusal: str | None = None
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
        self._claiming = threading.Lock()
        self._unclaimed: dict[tuple[str, int], float] = {}
        self._introduced = False
        self._alone_since: float | None = None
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
        claim = Claim(worker=self.machine.info.id, id=id, attempt=attempt)
        with self._claiming, suppress(httpx.HTTPError):
            if (id, attempt) not in self._claimed:
                self.supervisor.accept(Assignment.model_validate_json(self._post("claim", claim)))
                self._claimed.add((id, attempt))

    def _keep_beating(self) -> None:
        while not self._refused:
            self.supervisor.news.clear()
            done = self._done
            try:
                self._beat()
            except (httpx.HTTPError, ValueError) as error:
                self._miss(error)
                continue
            if done and not self.supervisor.attempts():
                return
            self._alone_since = None
            self.supervisor.news.wait(HEARTBEAT_SECONDS)

    def _miss(self, error: Exception) -> None:
        """Leave if the API refuses this worker. Otherwise, get by without it."""
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
            self._refused = True
            self.supervisor.leave()
            return
        if self._alone_since is None:
            log.warning("Waiting for the API at %s: %s", self.http.base_url, error)
            self._alone_since, self._introduced = time.monotonic(), False
        for attempt in self.supervisor.attempts():
            attempt.leave_unsent(self.machine.info.id)
        if time.monotonic() - self._alone_since > ALONE_SECONDS:
            self.supervisor.pause_all()
        time.sleep(HEARTBEAT_SECONDS)

    def _beat(self) -> None:
        self.machine.take_free_gpus()
        attempts = self.supervisor.attempts()
        # After a silence, the API may be another one, with another storage folder.
        proving = not self._introduced or self._refusal is not None
        heartbeat = Heartbeat(
            worker=self.machine.info.model_copy(update={"leaving": self.supervisor.leaving}),
            holdings=[attempt.holding(REPORTS_IN_A_HEARTBEAT) for attempt in attempts],
            models=None if self._introduced else self.machine.models,
            proving=proving,
        )
        with self._proof_in_place() if proving else nullcontext():
            answer = Orders.model_validate_json(self._post("heartbeat", heartbeat))
        self._note_admission(answer)
        for attempt, sent, order in zip(attempts, heartbeat.holdings, answer.orders, strict=True):
            self.supervisor.answer(attempt, len(sent.reports), order)
        self._claim_overdue(answer.unclaimed)
        if self.health_file and not answer.refusal:
            with suppress(OSError):
                self.health_file.touch()

    @contextmanager
    def _proof_in_place(self) -> Iterator[None]:
        with suppress(OSError):  # The API then finds no file, and says what to do.
            self._proof.touch()
        try:
            yield
        finally:
            with suppress(OSError):
                self._proof.unlink()

    def _note_admission(self, answer: Orders) -> None:
        if answer.refusal and answer.refusal != self._refusal:
            log.error("%s This worker's storage folder is %s.", answer.refusal, self._proof.parent)
        # The API takes no catalogue from a worker that it refuses, so one more heartbeat has it.
        self._introduced = bool(answer.refusal) or not self._refusal
        self._refusal = answer.refusal
        if answer.shares_storage != self.machine.info.shares_storage:
            self.machine.info.shares_storage = answer.shares_storage
            self.supervisor.news.set()

    def _claim_overdue(self, unclaimed: list[Claim]) -> None:
        now, keys = time.monotonic(), [(claim.id, claim.attempt) for claim in unclaimed]
        self._unclaimed = {key: self._unclaimed.get(key, now) for key in keys}
        for key, since in self._unclaimed.items():
            if now - since > BROKER_SECONDS and key not in self._claimed:
                log.warning("The broker did not announce %s. Check MIXCORE_BROKER_URL.", key[0])
                self.claim(*key)

    def _post(self, call: str, body: BaseModel) -> bytes:
        response = self.http.post(f"/internal/{call}", content=body.model_dump_json())
        return response.raise_for_status().content
