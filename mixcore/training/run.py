"""From a spec and an imported dataset to a trained model, with no service."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from mixcore.data.store import Store
from mixcore.schemas.job import JobSpec
from mixcore.schemas.messages import Reporter
from mixcore.schemas.responses import MetricRow
from mixcore.training.checkpoints import keeping_newest, load_newest
from mixcore.training.deadline import Stopwatch
from mixcore.training.planner import Planner
from mixcore.training.preparation import Stopped
from mixcore.training.ranks import Ranks
from mixcore.training.tensorboard import TensorBoardLogger
from mixcore.training.trainer import Trainer


def train(
    spec: JobSpec,
    dataset: Path,
    folder: Path,
    ranks: Ranks,
    *,
    report: Reporter | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    checkpoints: Sequence[Path] = (),
    init_from: Path | None = None,
) -> MetricRow | None:
    """Train on the import in `dataset`, writing checkpoints and the model in `folder`.

    Every rank calls this. If `should_stop` says so on any of them, while the data is prepared
    or between two steps, all return None, and a later call that is given the `checkpoints`
    (newest first) goes on from there. `report` is told of each checkpoint, and has to delete the
    old ones. Without it, the newest two are kept.
    """
    stopwatch = Stopwatch(ranks)
    report = report or keeping_newest(folder)
    folder.mkdir(parents=True, exist_ok=True)
    planner = Planner(spec, Store(dataset), ranks, init_from, report, should_stop)
    saved = load_newest(checkpoints) or {}
    state = saved.get("standing", {})
    ranks.check_agreement("the checkpoint to resume from", state.get("step", 0))
    stopwatch.began -= state.get("seconds", 0)
    try:
        task = planner.resume(state.get("plan", {})) if saved else planner.decide(stopwatch)
        with closing(TensorBoardLogger(report, folder, checkpoints)) as record:
            settled = saved, planner.plan, stopwatch
            return Trainer(task, ranks, folder, record, should_stop, *settled).run()
    except Stopped:
        ranks.final_barrier()
        return None
