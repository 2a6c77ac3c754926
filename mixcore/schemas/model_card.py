"""What a model file says about its weights: all that is needed to use them."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from mixcore.schemas.decoding import DEFAULT_DECODING, StoredDecoding
from mixcore.schemas.tasks import DEFAULT_TASK

VERSION = 3
"""A model is written in the lowest version that reads it rightly. This one adds calibration."""
INPUTS_VERSION = 2
"""The version of a model whose inputs the first releases would misread."""


class ModelCard(BaseModel, extra="allow"):
    """Stored as JSON in the file's metadata. A task may add fields of its own."""

    version: int = 1
    task: str = DEFAULT_TASK
    model: str
    classes: list[str]
    image_size: int
    canvas: tuple[int, int] | None = None
    """The width and height that an image is placed on, for a model that keeps its shape."""
    decoding: StoredDecoding = DEFAULT_DECODING
    mean: list[float]
    """With `std`, this normalises RGB values from 0 to 1."""
    std: list[float]
    temperature: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1
    """A classifier's logits are divided by this before they become probabilities."""
    thresholds: list[Annotated[float, Field(ge=0, le=1)]] | None = None
    """For each class of a multi-label model, the probability from which it counts as present."""
    spec: dict[str, Any]

    @model_validator(mode="after")
    def _one_threshold_for_each_class(self) -> Self:
        if self.thresholds is not None and len(self.thresholds) != len(self.classes):
            raise ValueError(f"Expected {len(self.classes)} thresholds, one for each class.")
        return self

    def calibrated(self, temperature: float, thresholds: list[float] | None) -> Self:
        changes = {"version": VERSION, "temperature": temperature, "thresholds": thresholds}
        return self.model_copy(update=changes)
