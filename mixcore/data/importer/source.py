"""What every reader gives the importer."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from mixcore.data.decode import encode
from mixcore.schemas.dataset import Split

MAX_FILE_BYTES = 2**30
NAMED = 100
"""How many things of a kind a report names."""


class Sample(NamedTuple):
    split: Split
    labels: tuple[str, ...]
    name: str
    """What the user knows it by."""
    content: str | bytes
    """A file: its path, or its bytes."""
    group: str = ""

    def size(self) -> int:
        if isinstance(self.content, bytes):
            return len(self.content)
        with suppress(OSError):
            return Path(self.content).stat().st_size
        return 0

    def read(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        with FileIO(self.content) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise OSError("the file is larger than 1 GiB")
            return file.readall()


@dataclass
class NameList:
    count: int = 0
    names: list[str] = field(default_factory=list)

    def add(self, name: str) -> None:
        self.count += 1
        if len(self.names) < NAMED:
            self.names.append(name)


@dataclass
class Source:
    classes: Sequence[str]
    """In the order of their indices. Those with no sample are dropped."""
    samples: Iterable[Sample]
    flippable: bool = False
    """Whether mirroring an image is known to keep its label."""
    total: int = 0
    multilabel: bool = False
    annotations: Any = None
    """Labels other than classes, in a form that their task's `SampleFormat` accepts."""
    reader: str = ""
    label_files: list[str] = field(default_factory=list)
    """The files that the reader used, or found to agree with it."""
    knows: Callable[[Path], object] = lambda path: False
    """Whether another file is a part of the layout that says nothing of labels or splits."""
    skipped: NameList = field(default_factory=NameList)
    missing: NameList = field(default_factory=NameList)
    unlabelled: NameList = field(default_factory=NameList)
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
