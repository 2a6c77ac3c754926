"""What a model says about a file, through the library and over HTTP alike. Imports no torch."""

from pydantic import Field

from mixcore.records import Record

THRESHOLD = 0.5
"""The score from which a multi-label model's class counts as present."""
ONNX_FILE = "model.onnx"
"""The artifact that is made when it is first asked for."""


class Prediction(Record):
    file: str
    label: str | None = None
    """The likeliest class. Null if the file could not be read."""
    labels: list[str] | None = Field(None, exclude_if=lambda labels: labels is None)
    """From a multi-label model: each class that scores at least 0.5, the likeliest first."""
    scores: dict[str, float] = Field(default_factory=dict)
    """The probability of each class, in the model's order."""
    error: str | None = Field(None, exclude_if=lambda error: error is None)
    """Why the file could not be read."""

    @classmethod
    def unreadable(cls, file: str, error: Exception) -> "Prediction":
        return cls(file=file, error=getattr(error, "strerror", None) or str(error) or repr(error))


class Predictions(Record):
    predictions: list[Prediction]
    """One for each file, in the order that they were sent."""
