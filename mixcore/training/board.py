"""A run's metrics as TensorBoard event files."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from mixcore.reports import Checkpointed, Measured, Report, Reporter, Started
from mixcore.storage import ARTIFACTS

FLUSH_SECONDS = 5


@contextmanager
def recording(report: Reporter, folder: Path, checkpoints: Sequence[Path]) -> Iterator[Reporter]:
    """`report`, writing each row among the artifacts too, after those of earlier attempts."""
    target = folder / ARTIFACTS
    writer: SummaryWriter

    def record(it: Report) -> None:
        nonlocal writer
        match it:
            case Started():
                target.mkdir(exist_ok=True)
                for earlier in {path.parent / ARTIFACTS for path in checkpoints[:1]} - {target}:
                    for file in earlier.glob("events.out.tfevents.*"):
                        shutil.copy(file, target)
                opened = SummaryWriter(target, purge_step=it.step + 1, flush_secs=FLUSH_SECONDS)
                writer = stack.enter_context(opened)
            case Measured():
                for name, value in it.row.items():
                    if value is not None and name not in ("step", "epoch"):
                        writer.add_scalar(f"{it.kind}/{name}", value, it.step)
            case Checkpointed():
                writer.flush()
        report(it)

    with ExitStack() as stack:
        yield record
