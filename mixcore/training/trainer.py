"""The training loop, for every task, on one rank or many."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Generic

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor

from mixcore.errors import TrainingError
from mixcore.runtime.storage import ARTIFACTS
from mixcore.schemas.dataset import Split
from mixcore.schemas.messages import Checkpointed, Planned, Reporter, Started, Warned
from mixcore.schemas.responses import MetricRow
from mixcore.schemas.tasks import Score
from mixcore.training.artifacts import write_artifacts
from mixcore.training.checkpoints import CheckpointWriter, State
from mixcore.training.deadline import Deadline, Stopwatch
from mixcore.training.lineage import HELD_OUT
from mixcore.training.metrics import MetricsLogger, RunningMean
from mixcore.training.preparation import Stopped
from mixcore.training.ranks import Ranks
from mixcore.training.result import ScoredSplit, named
from mixcore.training.sampler import Sampler
from mixcore.training.schedule import Plateau, has_bottomed_out, lr_share
from mixcore.training.selection import CrossValidatedChoice, merit
from mixcore.training.task import Batch, Scores, Shard, Task
from mixcore.training.train_step import TrainStep

CHECKPOINT_SECONDS = 60
EPOCH_CHECKPOINT_SECONDS = 5
"""An epoch ends with a checkpoint unless the last one is younger than this."""
CHECKPOINT_BYTES_PER_SECOND = 2e6
"""A large model waits longer: a second for each so many bytes of its weights."""
SYNC_SECONDS = 0.5
"""A GPU is given about this much work before the host waits to read the losses."""
PREFETCH_STEPS = 3

log = logging.getLogger(__name__)


@dataclass
class TrainerState:
    """A run's progress. With `TrainStep`'s state and the best weights, this is the checkpoint."""

    step: int = 0
    plateau: Plateau = field(default_factory=Plateau)
    windows: dict[str, RunningMean] = field(default_factory=dict)
    best: MetricRow = field(default_factory=dict)
    """The row of the best epoch so far."""
    val_samples: int | None = None
    """How many samples it was chosen on. Releases before 0.4.0 did not say."""
    plan: dict[str, Any] = field(default_factory=dict)
    """The fields that a trial or a time limit has decided."""
    seconds: float = 0
    choice: CrossValidatedChoice = field(default_factory=CrossValidatedChoice)


class Trainer(Generic[Batch]):
    """The training loop. Every rank makes one and calls `run`. Only rank 0 reports and writes."""

    def __init__(
        self,
        task: Task[Batch],
        ranks: Ranks,
        folder: Path,
        report: Reporter,
        should_stop: Callable[[], bool],
        saved: State,
        plan: dict[str, Any],
        stopwatch: Stopwatch,
    ) -> None:
        """`saved` is the checkpoint to go on from, and empty for a new run."""
        self.task, self.ranks, self.folder, self.should_stop = task, ranks, folder, should_stop
        self.report = report if ranks.is_main else lambda report: None
        self.recipe = task.recipe
        self.state = TypeAdapter(TrainerState).validate_python(saved["standing"] if saved else {})
        if self.state.val_samples is None and len(task.inherited):
            # Those releases also scored what init_from had seen, which no honest epoch could beat.
            self.state.best, self.state.plateau.lowest = {}, None
        self.state.val_samples, self.state.plan = len(task.rows["val"]), plan
        # Told before the model is built: a retry after running out of memory needs the batch size.
        spec = self.recipe.model_dump()
        self.report(Started(spec=spec, hardware=ranks.hardware(), step=self.state.step))
        self.best_weights: dict[str, Tensor] = saved.get("best_weights", {})
        self.train_step = TrainStep(task, ranks, saved.get("learner"))
        self.sampler = Sampler(task.rows["train"], self.recipe)
        self.metrics = MetricsLogger(self.sampler, self.report, self.state.windows)
        self.writer = CheckpointWriter(folder, lambda it: self.report(Checkpointed(file=it.name)))
        self.stopwatch, self.deadline = stopwatch, None
        if self.recipe.time_limit and not self.recipe.steps:
            # The run's speed can be foreseen only once its caches are full.
            for _ in task.fill_caches():
                if ranks.any(should_stop()):
                    raise Stopped
            scoring = self.train_step.scoring_seconds()
            self.deadline = Deadline(self.recipe, self.sampler, self.state.step, stopwatch, scoring)
            self.metrics.closing_seconds = self.deadline.closing_seconds
            self.metrics.time_left = lambda: (
                self.deadline.time_left() if self.deadline else math.inf
            )
        self._saved_at = time.monotonic()
        self._steps_ahead, self._prefetched = 1, 0
        self._last: Scores | None = None

    def run(self) -> MetricRow | None:
        """The result, or None if the run was asked to stop and has written a checkpoint."""
        state, steps = self.state, self.sampler.steps
        log.info("Training %s from step %d of %d.", self.recipe.model, state.step, steps)
        self.metrics.progress(state.step)
        while not self._finished():
            stop, save = self._train(self._next_steps())
            if self.sampler.ends_epoch(state.step):
                began = time.monotonic()
                self._validate()
                if self.deadline:
                    self.deadline.add_validation(time.monotonic() - began)
            if self._finished():
                break
            if stop or save:
                self._save()
            if stop:
                self.writer.wait()
                self.ranks.final_barrier()
                return None
            self.metrics.progress(state.step)
        return self._finish_run()

    def _finished(self) -> bool:
        state = self.state
        return state.step >= self.sampler.steps or has_bottomed_out(self.recipe, state.plateau)

    def _next_steps(self) -> range:
        """The steps to take before anything needs their results."""
        step, every = self.state.step, self.recipe.checkpoint_every_steps
        periods = (self._steps_ahead, self.sampler.steps_per_epoch, every)
        ends = (step - step % period + period for period in periods if period)
        return range(step, min(self.sampler.steps, *ends))

    def _train(self, steps: range) -> tuple[bool, bool]:
        """Take `steps`, and return whether any rank wants to stop, and to save."""
        began = time.perf_counter()
        shares = [lr_share(self.recipe, it, self.sampler, self.state.plateau) for it in steps]
        measured = [self._step(step, share) for step, share in zip(steps, shares, strict=True)]
        self.state.step = steps.stop
        status = measured[0].new_tensor([self.should_stop(), self._checkpoint_due(), 0])
        # Timed after the line above, which waits for the device.
        status[2] = (time.perf_counter() - began) / len(steps) / self.ranks.size
        *values, stop, save, mean_seconds = self.ranks.sum(torch.cat([*measured, status])).tolist()
        if self.ranks.device.type == "cuda":
            self._steps_ahead = math.ceil(SYNC_SECONDS / mean_seconds)
        seconds = (time.perf_counter() - began) / len(steps)
        if self.deadline and self.deadline.update(steps.stop, self._steps_ahead):
            self._fix_length()
        names, stream = ("loss", *self.task.metrics), iter(values)
        for step, share in zip(steps, shares, strict=True):
            measures = {f"train_{name}": next(stream) for name in names}
            self._check_finite("training loss", measures["train_loss"], step + 1)
            self.metrics.add_step(step + 1, measures | {"lr": share * self.recipe.lr}, seconds)
        return bool(stop), bool(save)

    def _fix_length(self) -> None:
        """Record the length that the time limit has allowed, so that the spec repeats the run."""
        steps, recipe, self.deadline = self.sampler.steps, self.recipe, None
        recipe.steps, recipe.epochs = steps, math.ceil(steps / self.sampler.steps_per_epoch)
        length = recipe.model_dump(include={"steps", "epochs"})
        self.state.plan |= length
        self.task.card.spec |= length
        self.report(Planned(spec=length))

    def _step(self, step: int, lr_share: float) -> Tensor:
        shard, weight = self._shard(step)
        batch = self.task.batch(shard, self.sampler.position(step))
        for later in range(max(step + 1, self._prefetched), step + 1 + PREFETCH_STEPS):
            self.task.prefetch(self._shard(later)[0])
            self._prefetched = later + 1
        return self.train_step.step(batch, len(shard), weight, step, lr_share)

    def _shard(self, step: int) -> tuple[Shard, float]:
        """This rank's part of the batch, and the share of the batch that it counts for."""
        batch = self.sampler.rows(step)
        mine = self.ranks.shard(np.arange(len(batch)))
        # A rank with no sample still has to join the others' sums, so it repeats one for nothing.
        start, last = mine[[0, -1]].tolist() if len(mine) else (0, 0)
        return Shard(batch, start, last + 1), len(mine) / len(batch)

    def _validate(self) -> None:
        state, score = self.state, self.task.score
        metric = f"val_{score.name}"
        self._last = self.train_step.evaluate("val", exact=state.step == self.sampler.steps)
        scores = named("val", self._last.measures if self._last else {})
        scores |= self.train_step.probe(final=False)
        self._check_finite("validation loss", scores.get("val_loss", 0), state.step)
        row = self.metrics.close_epoch(state.step, {"val_loss": None, metric: None} | scores)
        if state.step >= self.recipe.warmup_epochs * self.sampler.steps_per_epoch:
            loss = scores.get("val_loss", row["train_loss"] or 0)
            state.plateau.observe(loss, self.recipe.patience)

        if self._last and self.recipe.keep == "best":
            state.choice.observe(score, self._last)
        # An earlier release's checkpoint may lack the metric, and then has nothing to compare.
        compares = self.recipe.keep == "best" and metric in state.best
        if not compares or merit(score, row, "val_") >= merit(score, state.best, "val_"):
            state.best = row
            self.best_weights = self.train_step.weights() if self.ranks.is_main else {}

    def _checkpoint_due(self) -> bool:
        step, age = self.state.step, time.monotonic() - self._saved_at
        if every := self.recipe.checkpoint_every_steps:
            return step % every == 0
        epoch_ends = step % self.sampler.steps_per_epoch == 0
        size = sum(it.nbytes for it in self.train_step.model.parameters()) if epoch_ends else 0
        wait = max(EPOCH_CHECKPOINT_SECONDS, size / CHECKPOINT_BYTES_PER_SECOND)
        return age >= CHECKPOINT_SECONDS or (epoch_ends and age >= wait)

    def _save(self) -> None:
        self.state.seconds = self.stopwatch.own()
        if self.ranks.is_main:
            saved = {"standing": asdict(self.state), "learner": self.train_step.state_dict()}
            self.writer.save(self.state.step, saved | {"best_weights": self.best_weights})
        self._saved_at = time.monotonic()

    def _finish_run(self) -> MetricRow:
        self.writer.wait()
        scored, best = self.train_step.scored, self.state.best
        if self.ranks.is_main:
            scored.load_state_dict(self.best_weights)
        weights = scored.state_dict().values()
        self.ranks.broadcast(weights)
        largest = torch.stack([w.abs().max().float() for w in weights if w.numel()]).max()
        self._check_finite("largest weight", largest.item(), self.state.step)
        probes = self.train_step.probe(final=True)
        known = self._score_held_out()
        self.ranks.final_barrier()  # A collective would time out while rank 0 writes reports.
        self.ranks.suspend_deadline()
        task, metric = self.task, self.task.score
        splits = {split: ScoredSplit.of(scores, metric) for split, scores in known.items()}
        result: MetricRow = {"val_loss": None, f"val_{metric.name}": None, "val_samples": 0}
        for split, it in splits.items():
            result |= it.fields(split, metric, self._optimism() if split == "val" else {})
        if self.ranks.is_main:
            write_artifacts(self.folder / ARTIFACTS, task, self.best_weights, splits)
            doubts = (
                it.scores.warnings(HELD_OUT[split], it.report) for split, it in splits.items()
            )
            self.report(Warned(warnings=[*chain(*doubts), *task.warnings]))
        self.metrics.progress(self.state.step, last=True)
        result |= probes | {"train_samples": len(task.rows["train"])}
        if task.card.temperature != 1:
            result["temperature"] = task.card.temperature
        return result | {"best_epoch": best["epoch"], "steps": self.state.step}

    def _score_held_out(self) -> dict[Split, Scores]:
        """Calibrate the final model on the validation split, and score it on those it has."""
        known: dict[Split, Scores] = {}
        exact = self._last if self.state.best["step"] == self.sampler.steps else None
        if val := exact or self.train_step.evaluate("val", exact=True):
            self._check_finite("val loss", val.measures["loss"], self.state.step)
            known["val"] = self.task.calibrate(val)
        if test := self.train_step.evaluate("test", exact=True):
            self._check_finite("test loss", test.measures["loss"], self.state.step)
            known["test"] = test
        return known

    def _optimism(self) -> dict[Score, float]:
        """How much each validation score owes to the choice of the epoch, if there was one."""
        choice, best = self.state.choice, self.state.best
        scores = (*self.task.rules.scores, self.task.score) if choice.folds else ()
        return {it: choice.optimism(it, best.get(f"val_{it.name}")) for it in scores}

    def _check_finite(self, what: str, value: float, step: int) -> None:
        if not math.isfinite(value):
            raise TrainingError(
                f"The {what} became {'NaN' if math.isnan(value) else 'infinite'} at step {step}. "
                f"Lower lr (it is {self.recipe.lr:g}), or lengthen warmup_epochs."
            )
