"""A study: what a user asks for, and what the service answers with. Imports no torch."""

from datetime import datetime
from itertools import islice, product
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from mixcore.schemas.job import Input, JobSpec
from mixcore.schemas.responses import DeviceKind, JobState, Record

MAX_SEEDS = 50
MAX_JOBS = 500
CONFIDENCE = 0.95

StudyState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Verdict = Literal["baseline", "helps", "hurts", "no_difference", "inconclusive"]
ArmSettings = dict[str, Any]
Interval = tuple[float, float]


class StudySpec(Input):
    """Arms to compare with unmixed training. With neither `arms` nor `grid`, they are chosen."""

    base: JobSpec
    """What all arms share. `{"dataset": NAME}` is short for `{"base": {"dataset": NAME}}`."""
    arms: Annotated[list[ArmSettings], Field(max_length=MAX_JOBS)] = []
    """The fields of a job that each arm changes. An arm's `name` is its label."""
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Values for each of some fields of a job. Every combination is an arm."""
    seeds: Annotated[int, Field(ge=1, le=MAX_SEEDS)] = 5
    """Runs of each arm, from the base's seed up."""
    margin: Annotated[float, Field(gt=0, le=0.5)] = 0.01
    """A difference in score smaller than this counts as none. 0.01 is one point."""
    name: Annotated[str, Field(max_length=200)] | None = None
    """The report's title."""

    @model_validator(mode="before")
    @classmethod
    def _dataset_shorthand(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = dict(given)
        if "dataset" in given and "base" not in given:
            given["base"] = {"dataset": given.pop("dataset")}
        for name in given:
            if name in JobSpec.model_fields and name not in (*cls.model_fields, "seed"):
                raise ValueError(f"{name!r} is a field of a job, so it goes inside `base`.")
        return given

    def grid_arms(self) -> list[ArmSettings]:
        """Every combination of the grid's values, or one more than a study may have."""
        cells = islice(product(*self.grid.values()), MAX_JOBS + 1) if self.grid else ()
        return [dict(zip(self.grid, cell, strict=True)) for cell in cells]


def split_study_fields(fields: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A study's own fields, and those of a job that stand beside them and belong in `base`."""
    own = {name: it for name, it in fields.items() if name in StudySpec.model_fields}
    return own, {name: it for name, it in fields.items() if name not in own}


class Run(Record):
    seed: int
    job: str
    """Empty while a run that must be repeated waits for room in the queue."""
    state: JobState
    reused: bool
    """Whether the job was there before the study."""
    score: float | None = None
    """On validation data, after the last epoch."""
    warnings: list[str] = []
    """Its job's reasons to doubt the score."""
    error: str | None = None


class Measure(Record):
    """Descriptive: it has no interval, and no verdict rests on it."""

    mean: float
    delta: float | None = None


class PlannedArm(Record):
    label: str
    settings: ArmSettings
    """What it changes in the base."""
    control: int | None = None
    """The place in `arms` of the arm that it is judged against. Null for the baseline.

    For an arm that mixes, that is the unmixed arm with its other settings. For any other, it is the
    baseline.
    """


class Finding(Record):
    verdict: Verdict = "inconclusive"
    mean: float | None = None
    """The validation score after the last epoch, over the runs that succeeded."""
    delta: float | None = None
    """The mean difference from its control, over the `pairs`."""
    interval: Interval | None = None
    """For `delta`. All the arms' intervals hold together with 95% confidence."""
    pairs: int = 0
    """Seeds in which both this arm and its control succeeded."""
    baseline_delta: float | None = None
    """The mean difference from the baseline: that of its mixing and its other settings together."""
    baseline_interval: Interval | None = None
    advice: str | None = None
    """Why the verdict is `inconclusive`, and what would settle it."""
    seeds_needed: int | None = None
    val_samples_needed: int | None = None
    """Set where more seeds alone would not do."""
    measures: dict[str, Measure] = {}


class Arm(Finding, PlannedArm):
    jobs: list[str]
    """In order of seed."""
    runs: list[Run]
    failed: int


class Winner(Record):
    """The helping arm that is furthest above the baseline, and how it did on test data."""

    arm: int
    """Its place in `arms`."""
    label: str
    test: Literal["confirmed", "unconfirmed", "contradicted", "untested"]
    test_delta: float | None = None
    """Its difference from its control."""
    test_interval: Interval | None = None


class RunWarning(Record):
    """A reason to doubt a score, and the runs whose jobs gave it."""

    text: str
    runs: str
    """In words, such as `every run`."""
    jobs: list[str]


class Conclusion(Record):
    summary: str
    score: str | None = None
    """The measure that is compared, such as `accuracy` or `map`."""
    samples: dict[str, int] = {}
    """In `val` and in `test`."""
    release: str | None = None
    """The release of mixcore that trained every run that has a score."""
    winner: Winner | None = None
    next_spec: dict[str, Any] | None = None
    """The job to train next, for POST /v1/jobs. Null until the study has ended with a result."""
    notes: list[str] = []
    warnings: list[RunWarning] = []


class Estimate(Record):
    jobs: int
    reused: int
    remaining: int
    device_seconds: float | None = None
    """For the remaining jobs. Null while there is nothing to go by."""
    seconds: float | None = None
    """Until the end, if the study had the present workers to itself."""
    basis: str
    """What the times are based on."""


class StudyPlan(Record):
    arms: list[PlannedArm]
    estimate: Estimate


class Study(Conclusion):
    id: str
    state: StudyState
    waiting_for: str | None = None
    spec: dict[str, Any]
    """As it was posted, with `seeds` and `margin`."""
    device: DeviceKind | None
    """The kind that all its jobs run on."""
    arms: list[Arm]
    """The baseline first. Empty while the choice of arms waits for an import."""
    estimate: Estimate
    error: str | None
    created_at: datetime
    finished_at: datetime | None

    @property
    def has_controls(self) -> bool:
        """Whether any arm is judged against another than the baseline."""
        return any(arm.control for arm in self.arms)


class ClassChange(Record):
    label: str
    mean: float
    delta: float


class ArmDetails(Record):
    """Descriptive, like `Measure`."""

    curves: dict[str, list[float]] = {}
    """By measure, the mean over seeds at each epoch."""
    classes: list[ClassChange] = []
    """Each class's validation score, from the largest gain to the largest loss."""


class StudyReport(Study):
    details: list[ArmDetails]
    """One for each of `arms`."""
