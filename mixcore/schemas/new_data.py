"""The evaluation of a finished model on new data: what is asked for, and what comes of it."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict

from mixcore.schemas.evaluation import SplitReport
from mixcore.schemas.job import DatasetName, Id, Input
from mixcore.schemas.responses import ImportProgress, Record

SplitChoice = Literal["train", "val", "test", "all"]


class Selection(Input):
    """Which samples of a dataset are scored."""

    split: SplitChoice | None = None
    """Default: `test` if the data has it, or else `val`, or else `all`."""
    include_trained: bool = False
    """Also score the samples that the model trained on, which are otherwise left out."""


class EvaluationSpec(Selection):
    dataset: DatasetName
    """The name of an imported dataset."""
    dataset_id: Id | None = None
    """The import to use. Default: the newest one under the dataset's name."""


class EvaluationResult(Record):
    """A model's scores on a dataset. Each score, such as `accuracy` or `map`, is a field too."""

    model_config = ConfigDict(extra="allow")

    task: str
    split: SplitChoice
    samples: int
    """How many were scored."""
    metric: str
    """The score that the model is judged by. For `map`, the fields `map_low` and `map_high` are the
    ends of its 95% interval, unless there is only one independent sample."""
    trained_on: int | None
    """The samples of the split that the model trained on. Null if its files are not known."""
    left_out: int
    """The samples of the split that were not scored: trained on, or unreadable to the model."""
    unknown_classes: dict[str, int]
    """Each class that the model does not know, with its samples or boxes. They count as errors."""
    warnings: list[str]
    """Reasons not to take the scores at face value."""
    report: SplitReport | None = None
    """Null in a list of evaluations."""

    @property
    def scores(self) -> dict[str, float]:
        """Every score, and the ends of the interval."""
        return dict(self.model_extra or {})


class JobEvaluation(Record):
    """The evaluation of a job's model by the service."""

    id: str
    job: str
    spec: EvaluationSpec
    state: Literal["queued", "running", "succeeded", "failed"]
    progress: ImportProgress | None = None
    result: EvaluationResult | None = None
    error: str | None = None
    created_at: datetime

    @property
    def ended(self) -> bool:
        return self.state in ("succeeded", "failed")
