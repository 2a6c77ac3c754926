"""What every reader gives the importer."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from io import FileIO
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from mixcore.data.decode import encode

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
MAX_FILE_BYTES = 2**30
NAMED = 100
"""How many things of a kind a report names."""

Progress = Callable[[str, int, int | None], None]
"""Takes a stage, how much of it is done, and how much there is."""


class Sample(NamedTuple):
    split: Split
    labels: tuple[str, ...]
    name: str
    """What the user knows it by."""
    content: str | bytes
    """A file: its path, or its bytes."""
    group: str = ""

    def read(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        with FileIO(self.content) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise OSError("the file is larger than 1 GiB")
            return file.readall()


@dataclass
class Listed:
    count: int = 0
    names: list[str] = field(default_factory=list)

    def add(self, name: str) -> None:
        self.count += 1
        if len(self.names) < NAMED:
            self.names.append(name)


@dataclass
class Annotations:
    """A detection dataset's boxes."""

    places: dict[str, int]
    """The label that each class has in them."""
    images: dict[str, tuple[tuple[int, int], NDArray[Any]]] = field(default_factory=dict)
    """The size and the boxes of each sample, by its name."""
    empty: Listed = field(default_factory=Listed)
    outside: Listed = field(default_factory=Listed)
    clipped: Listed = field(default_factory=Listed)


@dataclass
class Source:
    classes: Sequence[str]
    """In the order of their indices. Those with no training sample are dropped."""
    samples: Iterable[Sample]
    flippable: bool = False
    """Whether mirroring an image is known to keep its label."""
    total: int = 0
    multilabel: bool = False
    annotations: Annotations | None = None
    skipped: Listed = field(default_factory=Listed)
    missing: Listed = field(default_factory=Listed)
    unlabelled: Listed = field(default_factory=Listed)
    """Complete once `samples` has been read."""
    notes: list[str] = field(default_factory=list)


def from_arrays(
    splits: Mapping[Split, tuple[NDArray[Any], Iterable[int]]],
    classes: Sequence[str],
    flippable: bool = False,
) -> Source:
    """`splits` holds uint8 images and their class indices."""

    def samples() -> Iterator[Sample]:
        for split, (images, labels) in splits.items():
            for row, (image, label) in enumerate(zip(images, labels, strict=True)):
                yield Sample(split, (classes[label],), f"{split}/{row}", encode(image))

    return Source(classes, samples(), flippable, sum(len(images) for images, _ in splits.values()))
