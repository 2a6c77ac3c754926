"""Settles what only a measurement can: the model for `auto`, and the recipe for a time limit."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mixcore.data.store import Store
from mixcore.schemas.job import JobSpec
from mixcore.schemas.messages import Planned, Reporter
from mixcore.schemas.responses import Trial
from mixcore.training.deadline import Stopwatch
from mixcore.training.defaults import Defaults
from mixcore.training.preparation import prepare
from mixcore.training.ranks import Ranks
from mixcore.training.task import Task, open_task
from mixcore.training.time_limit import fit_recipe
from mixcore.training.trial import choose_model, naming


class Planner:
    def __init__(
        self,
        spec: JobSpec,
        store: Store,
        ranks: Ranks,
        init_from: Path | None,
        report: Reporter,
        should_stop: Callable[[], bool],
    ) -> None:
        self.spec, self.store, self.ranks, self.init_from = spec, store, ranks, init_from
        self.report, self.should_stop = report, should_stop
        self.plan: Defaults = {}
        """The fields that have been decided."""

    def decide(self, stopwatch: Stopwatch) -> Task[Any]:
        """Fill in `plan`, and return the task that follows it, ready to train."""
        spec, task, trials = self.spec, self.ready({}), list[Trial]()
        if task.candidates:
            self.plan, trials = choose_model(spec, task, self.ready, self.ranks, stopwatch)
        if spec.time_limit and not spec.steps:
            recipe, fits = fit_recipe(spec, self.open, stopwatch)
            if not fits and "fastnet" in task.candidates:
                self.plan = naming("fastnet")
                recipe, _ = fit_recipe(spec, self.open, stopwatch)
            self.plan |= recipe
        if self.plan and self.ranks.is_main:
            self.report(Planned(spec=self.plan, trials=trials))
        task = self.ready({}) if self.plan else task
        if missing := [it for it in trials if it.error]:
            names = " and ".join(it.model for it in missing)
            task.warnings.append(
                f"{names} may do better, but could not be tried. {missing[0].error}"
            )
        return task

    def resume(self, plan: Defaults) -> Task[Any]:
        """The task that follows a checkpoint's `plan`."""
        # The service may have learnt the final length after that checkpoint was written.
        known = ("steps", "epochs") if self.spec.steps and self.spec.epochs else ()
        self.plan = {name: value for name, value in plan.items() if name not in known}
        return self.ready({})

    def open(self, changes: Defaults) -> Task[Any]:
        values = self.spec.model_dump() | self.plan | changes
        if "augment" in changes:  # A flip is the user's to decide.
            values["augment"] = {"flip": self.spec.augment.flip} | changes["augment"]
        return open_task(JobSpec.model_validate(values), self.store, self.ranks, self.init_from)

    def ready(self, changes: Defaults) -> Task[Any]:
        """The task with these `changes`, and with its cache built."""
        task = self.open(changes)
        prepare(task, self.ranks, self.report, self.should_stop)
        return task
