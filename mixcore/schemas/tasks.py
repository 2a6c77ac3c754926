"""The table of tasks, and the rules that each one declares.

A task is a folder of `mixcore/tasks`. Lower layers load its modules by name:

rules.py       `RULES`, a `TaskRules` for each of its names. It imports no torch
importing.py   `FORMAT`, its `SampleFormat`
task.py        `TASK`, its `Task`
predict.py     `PREDICTORS`, a `Predictor` for each of its names
evaluate.py    `SCORERS`, a `Scorer` for each of its names
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from numbers import Real
from operator import attrgetter
from typing import Any, NamedTuple

from mixcore.errors import InvalidInput, StorageError
from mixcore.schemas.job import FASTNETS, JobSpec
from mixcore.schemas.methods import default_prob, method_names, resolve_alpha

TASKS = {
    "classification": "classification",
    "multilabel": "classification",
    "speech": "audio",
    "speech_multilabel": "audio",
    "detection": "detection",
    "regression": "regression",
}
"""The folder of each name that a dataset or a model file can have. Where two would both fit a
dataset or a result, the later one is taken."""
DEFAULT_TASK = "classification"

FieldError = tuple[str, str]
"""A field of a spec, and why it is refused."""


@dataclass(frozen=True)
class Score:
    name: str
    title: str
    higher_is_better: bool = True
    is_share: bool = True
    """Whether it runs from 0 to 1, and is shown as a percentage."""
    is_class_mean: bool = False
    """Whether it is a mean over classes, in which a rare one counts as much as any."""

    def spell(self, value: float) -> str:
        return f"{value:.1%}" if self.is_share else spell_number(value)


LOSS = Score("loss", "loss", higher_is_better=False, is_share=False)


class Parent(NamedTuple):
    """The job that `init_from` names."""

    model: str
    task: str | None
    width: float | None
    image_size: int | None

    @classmethod
    def of(cls, spec: Mapping[str, Any], task: str | None) -> "Parent":
        return cls(spec["model"], task, spec.get("width"), spec.get("image_size"))


@dataclass(frozen=True)
class TaskRules:
    """A task's scores, defaults and limits. The API, recipes, CLI and dashboard read them."""

    scores: tuple[Score, ...]
    """The first is the default `metric`, for a job that does not balance its classes."""
    method: str
    """What the mix method `auto` stands for."""
    study_arms: tuple[dict[str, Any], ...]
    """The arms of a study that names none. A small dataset gets the first two."""
    alphas: Mapping[str, float] = field(default_factory=dict)
    """Default alphas, where they differ from the methods' usual ones."""
    unmixed_percent: int = 0
    """The share of the epochs, rounded down, that pass before mixing starts."""
    unused_fields: Mapping[str, str] = field(default_factory=dict)
    """Fields that are refused unless they are 0 or empty, each with the reason."""
    other_errors: Callable[[JobSpec, Parent | None], Iterable[FieldError]] = lambda *_: ()
    transfers: bool = True
    """Whether another task can start from its model."""

    @property
    def metrics(self) -> dict[str, Score]:
        """What a job can be judged by."""
        return {score.name: score for score in (*self.scores, LOSS)}

    def scoring(self, spec: JobSpec, has_rare_classes: bool) -> tuple[Score, bool]:
        """A job's `metric` and `balance`. Whichever is left out suits the other, and the data."""
        balance = spec.balance
        if balance is None:
            # Balancing trades accuracy and loss for the rare classes' recall.
            pays = has_rare_classes and spec.metric not in ("accuracy", "loss")
            asked = spec.metric == "balanced_accuracy"
            balance = "balance" not in self.unused_fields and (pays or asked)
        usual = "balanced_accuracy" if balance else self.scores[0].name
        return self.metrics[spec.metric or usual], balance

    def mixing(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of a job's `spec` that have a mixing default, each as given or as filled in.

        `mix_after_epochs` is None if it follows `epochs`, and those are still undecided.
        """
        names = self.method if spec["mix_method"] == "auto" else spec["mix_method"]
        alpha, prob, after = (spec.get(it) for it in ("alpha", "prob", "mix_after_epochs"))
        if not isinstance(alpha, Real):
            own = {name: it for name, it in self.alphas.items() if name in method_names(names)}
            if alphas := resolve_alpha(names, own | (alpha or {})):
                alpha = alphas[names] if isinstance(names, str) else alphas
        if after is None and (spec.get("epochs") or not self.unmixed_percent):
            after = (spec.get("epochs") or 0) * self.unmixed_percent // 100
        prob = default_prob(names) if prob is None else prob
        return {"mix_method": names, "alpha": alpha, "prob": prob, "mix_after_epochs": after}


SOUND_FIELDS = dict.fromkeys(("sample_rate", "clip_seconds"), "is for sounds, and these are images")


def spell_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def task_module(task: str, name: str) -> Any:
    if task not in TASKS:
        raise StorageError(f"This release has no task called {task[:100]!r}. Upgrade mixcore.")
    return import_module(f"mixcore.tasks.{TASKS[task]}.{name}")


def rules_of(task: str) -> TaskRules:
    rules: TaskRules = task_module(task, "rules").RULES[task]
    return rules


def field_errors(spec: JobSpec, task: str | None, parent: Parent | None) -> Iterator[FieldError]:
    """Why `spec` cannot run. `task` is None while the dataset is still being imported."""
    if parent:
        yield from _parent_errors(spec, task, parent)
    if task is None:
        return
    rules = rules_of(task)
    yield from rules.other_errors(spec, parent)
    if spec.metric and spec.metric not in rules.metrics:
        choices = ", ".join(rules.metrics)
        yield "metric", f"A {task} job has no {spec.metric}. Choose one of {choices}."
    for name, reason in rules.unused_fields.items():
        if attrgetter(name)(spec):
            yield name, f"{name} {reason}. Leave it out."
    try:
        rules.mixing(spec.model_dump())
    except InvalidInput as error:
        yield "alpha", f"{error} Set mix_method too."


def _parent_errors(spec: JobSpec, task: str | None, parent: Parent) -> Iterator[FieldError]:
    if task and parent.task and parent.task != task and not rules_of(parent.task).transfers:
        yield "init_from", f"init_from holds a {parent.task} model, which starts no other task."
    if spec.model.partition(".")[0] not in ("auto", parent.model.partition(".")[0]):
        yield "model", f"init_from holds a {parent.model}, not a {spec.model}. Leave model out."
    if spec.width and not parent.width:
        yield "width", f"width applies to fastnet alone, but init_from holds a {parent.model}."
    elif spec.width not in (None, parent.width):
        yield "width", f"init_from has width {parent.width:g}. Leave width out."
    if parent.model in FASTNETS and spec.image_size not in (None, parent.image_size):
        yield "image_size", f"init_from was built for {parent.image_size} px. Leave image_size out."
