"""A run's metrics as TensorBoard event files."""

import shutil
import threading
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from mixcore.runtime.storage import ARTIFACTS
from mixcore.schemas.messages import Checkpointed, Measured, Report, Reporter, Started

FLUSH_SECONDS = 10


class TensorBoardLogger:
    """Passes reports on, and writes their rows among the artifacts, after earlier attempts'."""

    def __init__(self, report: Reporter, folder: Path, checkpoints: Sequence[Path]) -> None:
        self.report, self.folder = report, folder / ARTIFACTS
        self.earlier = {path.parent / ARTIFACTS for path in checkpoints[:1]} - {self.folder}
        self.writer: SummaryWriter | None = None
        self.rows: deque[Measured] = deque()
        self._flushed_at = time.monotonic()
        self._lock = threading.Lock()

    def __call__(self, report: Report) -> None:
        if isinstance(report, Started):
            self.folder.mkdir(exist_ok=True)
            for folder in self.earlier:
                for file in folder.glob("events.out.tfevents.*"):
                    shutil.copy(file, self.folder)
            self.writer = SummaryWriter(self.folder, purge_step=report.step + 1)
        if isinstance(report, Measured):
            self.rows.append(report)
        # Waking the writer's thread at every step would take a core from the model each time.
        if isinstance(report, Checkpointed) or time.monotonic() - self._flushed_at > FLUSH_SECONDS:
            self._flush()
        self.report(report)

    def close(self) -> None:
        self._flush()
        if self.writer:
            self.writer.close()

    def _flush(self) -> None:
        with self._lock:  # Checkpoints are reported from a thread of their own.
            self._flushed_at = time.monotonic()
            while self.writer and self.rows:
                measured = self.rows.popleft()
                for name, value in measured.row.items():
                    if value is not None and name not in ("step", "epoch"):
                        self.writer.add_scalar(f"{measured.kind}/{name}", value, measured.step)
            if self.writer:
                self.writer.flush()
