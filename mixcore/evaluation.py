"""The evaluation report of a finished job, as it is stored and served. Imports no torch."""

from mixcore.records import Record


class ClassScores(Record):
    label: str
    samples: int
    precision: float | None
    """Null for a class that was never predicted."""
    recall: float | None
    """Null for a class with no samples."""
    average_precision: float | None = None


class Confusion(Record):
    label: str
    predicted: str
    samples: int


class CalibrationBin(Record):
    samples: int
    confidence: float
    accuracy: float


class Mistake(Record):
    file: str
    label: str
    predicted: str
    confidence: float
    image: str
    """A thumbnail, as a `data:` URL."""


class SplitReport(Record):
    samples: int
    classes: list[ClassScores]
    confusion_matrix: list[list[int]] | None = None
    """A row for each true class, and a column for each predicted one. Null past 200 classes."""
    confusions: list[Confusion] = []
    """The commonest mistakes, by pair of classes."""
    calibration_error: float | None = None
    calibration: list[CalibrationBin] = []
    mistakes: list[Mistake] = []
    """The most confident first."""


class Evaluation(Record):
    version: int = 1
    splits: dict[str, SplitReport]
    """`val` and `test`, where the job has them, scored with the weights that it kept."""
