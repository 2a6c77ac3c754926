"""What shows a job's work: its evaluation report, and a preview of its batches."""

from base64 import b64decode

from mixcore.schemas.responses import Record


class ClassScores(Record):
    label: str
    samples: int
    precision: float | None
    """Null for a class that was never predicted."""
    recall: float | None
    """Null for a class with no samples."""
    average_precision: float | None = None
    average_precision50: float | None = None
    """For boxes: at IoU 0.5, where `average_precision` is the mean from 0.5 to 0.95."""
    threshold: float | None = None
    """From a multi-label model: the probability from which the class counts as present."""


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
    confidence: float | None = None
    spurious: int | None = None
    """From a detector: predicted boxes that match no true one."""
    missed: int | None = None
    """From a detector: true boxes that were not found."""
    image: str
    """A thumbnail, as a `data:` URL."""

    def jpeg(self) -> bytes:
        return _content(self.image)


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
    """The most confident first or, from a detector, the images with the most."""


class Evaluation(Record):
    version: int = 1
    splits: dict[str, SplitReport]
    """`val` and `test`, where the job has them, scored with the weights that it kept."""


class SplitSampleScores(Record):
    samples: int
    parts: list[float]
    """One value for each independent part of the split, the same parts in every job.

    Their mean is the score, and their spread gives its sampling error. For accuracy, a part is a
    sample, worth 1 or 0, or a group of copies. For other scores they are jackknife pseudo-values.
    """
    classes: list[float | None]
    """Each class's recall or average precision. Null for a class with no samples."""


class SampleScores(Record):
    """What a study needs to compare a job with others on the same data."""

    version: int = 1
    score: str
    """The measure that is tallied, such as `accuracy` or `map`."""
    classes: list[str]
    splits: dict[str, SplitSampleScores]


class Preview(Record):
    step: int
    """The step that trains on this batch, from 0."""
    image: str
    """A PNG of the batch's first samples, as a `data:` URL."""
    weights: list[dict[str, float]]
    """For each of those samples, the weight of each label in its target, before smoothing.
    For an image with boxes, the sum of their weights."""

    def png(self) -> bytes:
        return _content(self.image)


def _content(data_url: str) -> bytes:
    return b64decode(data_url.partition(",")[2])
