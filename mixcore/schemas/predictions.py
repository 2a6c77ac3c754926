"""What a model says about a file, through the library and over HTTP alike. Imports no torch."""

from os import PathLike
from typing import TYPE_CHECKING, NamedTuple

from pydantic import Field

from mixcore.schemas.responses import Record
from mixcore.schemas.tasks import task_module

if TYPE_CHECKING:
    from PIL.Image import Image

THRESHOLD = 0.5
"""The score from which a multi-label model's class counts as present, if its card has none."""
ONNX_FILE = "model.onnx"
"""The artifact that is made when it is first asked for."""
MIN_SCORE = 0.5
"""The score from which a box is drawn, listed in CSV, or counted in a report."""


class FormFile(NamedTuple):
    """Where one file of a request is, in the file that the API received them all into."""

    name: str
    offset: int
    size: int


class Box(Record):
    label: str
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in pixels of the upright image as it was given."""


class Prediction(Record, extra="allow"):
    """A task that has no classes gives its answer in fields of its own, such as `value`."""

    file: str
    label: str | None = None
    """The likeliest class. Null if the file could not be read."""
    labels: list[str] | None = Field(None, exclude_if=lambda labels: labels is None)
    """From a multi-label model: each class that reaches its threshold, the likeliest first."""
    scores: dict[str, float] = Field(default_factory=dict)
    """The probability of each class, in the model's order. With `top`, of that many classes, the
    likeliest first."""
    boxes: list[Box] | None = Field(None, exclude_if=lambda boxes: boxes is None)
    """From a detector: all the boxes that mAP would count, the best first. `label` is then that
    of the best, and `scores` has each class's best."""
    error: str | None = Field(None, exclude_if=lambda error: error is None)
    """Why the file could not be read."""

    def sure_boxes(self, min_score: float = MIN_SCORE) -> list[Box]:
        return [box for box in self.boxes or () if box.score >= min_score]

    def draw(
        self, image: "str | PathLike[str] | bytes | Image", min_score: float = MIN_SCORE
    ) -> "Image":
        """`image`, which this row is about, with its boxes."""
        drawn: Image = task_module("detection", "drawing").draw_prediction(self, image, min_score)
        return drawn

    @classmethod
    def unreadable(cls, file: str, error: Exception) -> "Prediction":
        return cls(file=file, error=getattr(error, "strerror", None) or str(error) or repr(error))


class Predictions(Record):
    predictions: list[Prediction]
    """One for each file, in the order that they were sent."""
