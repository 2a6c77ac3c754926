"""The worker's client of the API: claims and heartbeats."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress

import httpx
from pydantic import BaseModel, ValidationError

from mixcore.errors import ServiceError
from mixcore.runtime.settings import Settings
from mixcore.schemas import messages
from mixcore.schemas.messages import Assignment, Claim, Heartbeat, Orders
from mixcore_worker.attempt import Attempt
from mixcore_worker.machine import Machine
from mixcore_worker.supervisor import Supervisor

HEARTBEAT_SECONDS = 0.5
REPORTS_IN_A_HEARTBEAT = 500
OFFLINE_SECONDS = 600
"""Training goes on without the API for this long, then checkpoints and frees its devices."""
FINISH_SECONDS = 5
REJECTION_STATUSES = (400, 404, 409, 413, 422, 500)
"""Statuses that the same message would get again. Other errors are about the API or the network."""

log = logging.getLogger(__name__)


class Rejected(httpx.HTTPError):
    """The API is up, and will not take a message."""


class ApiClient:
    def __init__(self, settings: Settings, machine: Machine, supervisor: Supervisor) -> None:
        self.machine, self.supervisor = machine, supervisor
        self.health_file = settings.health_file
        self._proof = settings.files.proof(machine.info.id)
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
        self._registered = False
        self._offline_since: float | None = None
        self._refused = False
        self._done = False
        self._thread = threading.Thread(target=self._heartbeat_loop, name="heartbeat", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        """Send the last reports."""
        self._done = True
        self.supervisor.heartbeat_due.set()
        self._thread.join(FINISH_SECONDS)
        if self._refused:
            raise ServiceError(
                "The API refused this worker's token. Set MIXCORE_WORKER_TOKEN to what "
                "`mixcore token --worker` prints on the API's machine."
            )

    def claim(self, id: str, attempt: int, overdue: bool = False) -> None:
        """Claim a lease. A failure is dropped: messages repeat until a heartbeat shows the claim.

        A message can also outlive its lease. An `overdue` claim is for a lease that the API has
        just listed, so if that is rejected, the work is at fault.
        """
        claim = Claim(worker=self.machine.info.id, id=id, attempt=attempt)
        with self._claiming, suppress(httpx.HTTPError):
            if (id, attempt) in self._claimed:
                return
            try:
                self.supervisor.accept(Assignment.model_validate_json(self._post("claim", claim)))
            except ValidationError as error:
                reason = f"The worker cannot read its assignment: {messages.first_error(error)}."
                self.supervisor.decline(claim, reason)
            except Rejected as error:
                if not overdue:
                    return
                self.supervisor.decline(claim, f"The API gave the worker no assignment: {error}")
            else:
                if overdue:
                    log.warning("The broker did not announce %s. Check MIXCORE_BROKER_URL.", id)
            self._claimed.add((id, attempt))

    def _heartbeat_loop(self) -> None:
        while not self._refused:
            self.supervisor.heartbeat_due.clear()
            done = self._done
            try:
                self._heartbeat()
            except (httpx.HTTPError, ValueError) as error:
                self._on_failure(error)
                continue
            if done and not self.supervisor.attempts():
                return
            self._offline_since = None
            self.supervisor.heartbeat_due.wait(HEARTBEAT_SECONDS)

    def _on_failure(self, error: Exception) -> None:
        """Handle a failed heartbeat: leave if the token is refused, or else work on offline."""
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
            self._refused = True
            self.supervisor.leave()
            return
        if self._offline_since is None:
            log.warning("Waiting for the API at %s: %s", self.http.base_url, error)
            self._offline_since, self._registered = time.monotonic(), False
        for attempt in self.supervisor.attempts():
            attempt.leave_unsent(self.machine.info.id)
        if time.monotonic() - self._offline_since > OFFLINE_SECONDS:
            self.supervisor.pause_all()
        time.sleep(HEARTBEAT_SECONDS)

    def _heartbeat(self) -> None:
        self.machine.take_free_gpus()
        try:
            self._exchange(dict.fromkeys(self.supervisor.attempts(), REPORTS_IN_A_HEARTBEAT))
        except Rejected:
            self._exchange({})  # If this is rejected too, no report is to blame.
            for attempt in self.supervisor.attempts():
                self._deliver_alone(attempt)

    def _deliver_alone(self, attempt: Attempt) -> None:
        """Send one attempt's reports in ever smaller parts, and fail it if one is rejected."""
        part = left = len(attempt.holding(REPORTS_IN_A_HEARTBEAT).reports)
        while left and not attempt.revoked:
            part = min(part, left)
            try:
                self._exchange({attempt: part})
                left -= part
            except Rejected as error:
                if part == 1:
                    self._fail(attempt, f"The API refused a report: {error}")
                    return
                part //= 2

    def _fail(self, attempt: Attempt, error: str) -> None:
        attempt.fail_in_place_of_reports(error)
        try:
            self._exchange({attempt: 1})
        except Rejected:
            self.supervisor.answer(attempt, 0, "stop")  # The API counts a lost attempt as a fault.

    def _exchange(self, reports: Mapping[Attempt, int]) -> None:
        """One heartbeat. It lists every attempt, with up to so many `reports` of each."""
        attempts = self.supervisor.attempts()
        # After a silence, the API may be another one, with another storage folder.
        proving = not self._registered or self._refusal is not None
        heartbeat = Heartbeat(
            worker=self.machine.info.model_copy(update={"leaving": self.supervisor.leaving}),
            holdings=[attempt.holding(reports.get(attempt, 0)) for attempt in attempts],
            models=None if self._registered else self.machine.models,
            proving=proving,
        )
        with self._proof_in_place() if proving else nullcontext():
            # A full disk is no reason to doubt a folder that has been proved once.
            if proving and self.machine.info.shares_storage and not self._proof.exists():
                heartbeat.proving = False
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
        self._registered = bool(answer.refusal) or not self._refusal
        self._refusal = answer.refusal
        if answer.shares_storage != self.machine.info.shares_storage:
            self.machine.info.shares_storage = answer.shares_storage
            self.supervisor.heartbeat_due.set()

    def _claim_overdue(self, unclaimed: list[Claim]) -> None:
        now, keys = time.monotonic(), [(claim.id, claim.attempt) for claim in unclaimed]
        self._unclaimed = {key: self._unclaimed.get(key, now) for key in keys}
        for key, since in self._unclaimed.items():
            if now - since > messages.BROKER_SECONDS:
                self.claim(*key, overdue=True)

    def _post(self, call: str, body: BaseModel) -> bytes:
        response = self.http.post(f"/internal/{call}", content=body.model_dump_json())
        if response.status_code in REJECTION_STATUSES:
            raise Rejected(f"{response.status_code}. {_detail(response)[:500]}")
        return response.raise_for_status().content


def _detail(response: httpx.Response) -> str:
    with suppress(ValueError, KeyError, TypeError):  # A proxy's answer is no problem document.
        return str(response.json()["detail"])
    return f"{response.reason_phrase}."
