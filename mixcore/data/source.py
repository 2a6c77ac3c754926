"""What every reader gives the importer."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from io import FileIO
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from mixcore.data.decode import encode

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
MAX_FILE_BYTES = 2**30
NAMED_SKIPS = 100


class Sample(NamedTuple):
    split: Split
    label: str
    name: str
    """What the user knows it by."""
    content: str | bytes
    """An image file: its path, or its bytes."""

    def read(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        with FileIO(self.content) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise OSError("the file is larger than 1 GiB")
            return file.readall()


@dataclass
class Source:
    classes: Sequence[str]
    """In the order of their indices. Those with no training sample are dropped."""
    samples: Iterable[Sample]
    """The training split first."""
    flippable: bool = False
    """Whether mirroring an image is known to keep its label."""
    skipped: int = 0
    skipped_names: list[str] = field(default_factory=list)
    """Like the count, complete once `samples` has been read."""

    def skip(self, name: str) -> None:
        self.skipped += 1
        if len(self.skipped_names) < NAMED_SKIPS:
            self.skipped_names.append(name)


def from_arrays(
    splits: Mapping[Split, tuple[NDArray[Any], Iterable[int]]],
    classes: Sequence[str],
    flippable: bool = False,
) -> Source:
    """`splits` holds uint8 images and their class indices."""

    def samples() -> Iterator[Sample]:
        for split, (images, labels) in splits.items():
            for row, (image, label) in enumerate(zip(images, labels, strict=True)):
                yield Sample(split, classes[label], f"{split}/{row}", encode(image))

    return Source(classes, samples(), flippable)
