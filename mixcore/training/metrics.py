"""Averages a run's metrics, and reports them with its progress."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from mixcore.schemas.messages import Measured, Progressed, Reporter
from mixcore.schemas.responses import MetricRow, Progress
from mixcore.training.sampler import Sampler

STEP_ROWS = 500
"""A run reports about this many rows of step metrics, each the mean of the steps it covers."""
PROGRESS_SECONDS = 0.5

log = logging.getLogger(__name__)


@dataclass
class RunningMean:
    """Sums over the steps since the last row."""

    steps: int = 0
    seconds: float = 0
    sums: dict[str, float] = field(default_factory=dict)

    def add(self, measures: dict[str, float], seconds: float) -> None:
        self.steps += 1
        self.seconds += seconds
        self.sums = {name: self.sums.get(name, 0) + value for name, value in measures.items()}

    def close(self, batch_size: int) -> dict[str, float]:
        row = {name: total / self.steps for name, total in self.sums.items()}
        row["samples_per_second"] = self.steps * batch_size / self.seconds
        self.steps, self.seconds, self.sums = 0, 0, {}
        return row


class MetricsLogger:
    def __init__(self, sampler: Sampler, report: Reporter, windows: dict[str, RunningMean]) -> None:
        self.sampler, self.report = sampler, report
        self.steps = windows.setdefault("steps", RunningMean())
        self.epoch = windows.setdefault("epoch", RunningMean())
        self._recent: deque[tuple[float, int]] = deque(maxlen=40)
        self.closing_seconds = 0.0
        """What the run needs after its last step, as far as that is known."""
        self.time_left: Callable[[], float] = lambda: math.inf
        """What a time limit leaves, while the number of steps is only an upper bound."""

    def add_step(self, step: int, measures: dict[str, float], seconds: float) -> None:
        """Record one step. `step` counts the steps done, this one included."""
        self.steps.add(measures, seconds)
        self.epoch.add(measures, seconds)
        if step % -(-self.sampler.steps // STEP_ROWS) == 0 or step == self.sampler.steps:
            row: MetricRow = {"step": step, "epoch": self._epoch(step)}
            row |= self.steps.close(self.sampler.batch_size)
            self.report(Measured(kind="step", step=step, row=row))

    def close_epoch(self, step: int, validation: MetricRow) -> MetricRow:
        row: MetricRow = {"epoch": self._epoch(step), "step": step}
        row |= self.epoch.close(self.sampler.batch_size) | validation
        self.report(Measured(kind="epoch", step=step, row=row))
        log.info(", ".join(f"{name} {it:.6g}" for name, it in row.items() if it is not None))
        return row

    def progress(self, step: int, last: bool = False) -> None:
        now = time.monotonic()
        waited = not self._recent or now - self._recent[-1][0] >= PROGRESS_SECONDS
        # The first step is told at once: it shows that the job works.
        if not (waited or last or len(self._recent) == 1):
            return
        self._recent.append((now, step))
        if len(self._recent) == 3 and not last:
            self._recent[0] = self._recent[1]  # The first step includes one-off costs.
        then, earlier = self._recent[0]
        rate = (step - earlier) / (now - then) if step > earlier else None
        eta = rate and (self.sampler.steps - step) / rate + self.closing_seconds
        progress = Progress(
            epoch=self._epoch(step),
            epochs=self._epoch(self.sampler.steps),
            step=step,
            steps=self.sampler.steps,
            samples_per_second=rate and rate * self.sampler.batch_size,
            eta_seconds=0 if last else eta and min(eta, self.time_left()),
        )
        self.report(Progressed(progress=progress))

    def _epoch(self, step: int) -> int:
        return max(1, -(-step // self.sampler.steps_per_epoch))
