"""A dataset: how to import it, what an import stores about it, and what it reports."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from mixcore.schemas.decoding import DEFAULT_DECODING, StoredDecoding
from mixcore.schemas.job import MAX_CLIP_SECONDS, MAX_SAMPLE_RATE, Input
from mixcore.schemas.model_card import ModelCard
from mixcore.schemas.responses import DatasetState, ImportProgress, Record
from mixcore.schemas.tasks import DEFAULT_TASK

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

FORMAT_VERSION = 3

ColumnName = Annotated[str, Field(min_length=1, max_length=200)]


class Columns(Input):
    """Which columns of a label file or a parquet file hold what. Default: go by their names."""

    file: ColumnName | None = None
    """Each sample's file name or id. In parquet, the column of the files themselves."""
    label: ColumnName | Annotated[list[ColumnName], Field(max_length=10_000)] | None = None
    """The labels, or a list of columns, one for each class."""
    target: ColumnName | None = None
    """In place of `label`: a column of numbers to predict."""
    split: ColumnName | None = None
    group: ColumnName | None = None
    """Samples that must stay on one side of the validation split, such as one patient's."""
    separator: Annotated[str, Field(min_length=1, max_length=10)] | None = None
    """What stands between several labels in one cell. `none` makes each cell one label."""

    @model_validator(mode="after")
    def _one_kind_of_label(self) -> Self:
        if self.target and (self.label or self.separator):
            raise ValueError("target is a column of numbers, so leave label and separator out.")
        return self


class Reading(Input):
    """How to read a dataset, where its files do not tell."""

    format: Annotated[str, Field(max_length=50)] | None = None
    """The reader to use, such as `class-folders`. It may then pass over label files."""
    label_file: Annotated[str, Field(max_length=4096)] | None = None
    """The one label file to use, by its path inside the folder or the archive."""
    encoding: Annotated[str, Field(max_length=50)] | None = None
    """The encoding of label files and of the names in a zip, such as `gbk`."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            b" ".decode(name or "ascii", "ignore")
        except LookupError:
            raise ValueError(f"{name!r} is no text encoding. Give one such as gbk.") from None
        return name


class ImportOptions(Columns, Reading):
    """Everything that a user can say about an import."""

    @property
    def names_columns(self) -> bool:
        return any(getattr(self, name) for name in Columns.model_fields)


class Clip(BaseModel, frozen=True):
    """The shape that every sound is given."""

    version: Literal[1, 2] = 1
    """In 1, channels are plainly averaged, and a long sound always keeps its loudest part."""
    rate: Annotated[int, Field(ge=1000, le=MAX_SAMPLE_RATE)]
    seconds: Annotated[float, Field(ge=0.1, le=MAX_CLIP_SECONDS)]
    max_gain: Annotated[int, Field(ge=1)] = 100
    """Every clip is scaled to the same peak, unless that would only make silence loud."""

    @classmethod
    def of(cls, card: ModelCard) -> Self:
        """A model's clip. Its spec has the rate and the length, and its `clip` has the rest."""
        rest = getattr(card, "clip", {})
        return cls(rate=card.spec["sample_rate"], seconds=card.spec["clip_seconds"], **rest)

    @property
    def length(self) -> int:
        return round(self.rate * self.seconds)


class Manifest(BaseModel, extra="allow"):
    """An import's `manifest.json`. A task may add fields of its own."""

    version: int = FORMAT_VERSION
    task: str = DEFAULT_TASK
    multilabel: bool = False
    classes: list[str]
    side: int
    """The median of the images' longer sides, or the side that suits the sounds' spectrograms."""
    mean: list[float]
    std: list[float]
    flippable: bool
    decoding: StoredDecoding = DEFAULT_DECODING
    clip: Clip | None = None
    """For sounds: the rate and the length that suit them."""


class Copy(Record):
    name: str
    split: str
    labels: list[str]


class DuplicateSet(Record):
    """Files that show the same picture."""

    size: int
    exact: bool
    """Whether all of them are the same, byte for byte."""
    across_splits: bool
    conflicting_labels: bool
    files: list[Copy]
    """Up to 10 of them."""


class Duplicates(Record):
    exact: int
    """Files that repeat another, byte for byte."""
    near: int
    """Further files that are a re-encoded or resized copy of another."""
    total_sets: int
    across_splits: int
    """Sets with files in more than one split."""
    conflicting_labels: int
    """Sets whose files are labelled differently."""
    sets: list[DuplicateSet]
    """Up to 100: first those across splits, then those with conflicting labels."""


class BoxReport(Record):
    counts: dict[str, dict[str, int]]
    """Boxes by split, then by class."""
    crowds: int
    """Those of them that are a crowd or marked difficult, which training and scoring ignore."""
    images_without: int
    """Samples that have no box."""
    no_area: int
    """Boxes that were left out because they have no width or no height."""
    no_area_names: list[str]
    outside: int
    """Boxes that were left out because they lie wholly outside their image."""
    outside_names: list[str]
    clipped: int
    """Boxes that were cut at their image's border."""
    clipped_names: list[str]


class ImportReport(Record):
    counts: dict[str, dict[str, int]]
    """Samples by split, then by class."""
    skipped: int
    """Files and folders that are not samples: hidden ones, and other file types."""
    skipped_names: list[str] = []
    """The first 100 of them."""
    unreadable: dict[str, str]
    """Each image that was left out, with the reason."""
    missing: int = 0
    """Rows of a label file, or annotations, whose image was not found."""
    missing_names: list[str] = []
    unlabelled: int = 0
    """Images that were left out because nothing gives their label."""
    unlabelled_names: list[str] = []
    duplicates: Duplicates | None = None
    """Null for a dataset that was imported before they were looked for."""
    boxes: BoxReport | None = None
    """Null for a dataset without boxes."""
    reader: str | None = None
    """The layout that the dataset was read as, which `format` overrides."""
    label_files: list[str] = []
    """The first 100 files that labels or splits were read from, or were found to agree with."""
    notes: list[str] = []
    """What the import decided, such as which column holds the labels."""


class Dataset(Record):
    id: str
    name: str
    state: DatasetState
    task: str | None = None
    classes: list[str] = []
    splits: dict[str, int] = {}
    fingerprint: str | None = None
    """A hash of the content. Imports that share it hold the same samples, labels and splits."""
    bytes: int | None = None
    """On disk, with its caches. Files that it shares with other imports count in part."""
    progress: ImportProgress | None = None
    report: ImportReport | None = None
    error: str | None
    created_at: datetime
