"""The part of an import that depends on the task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mixcore.data.caches import Cache
from mixcore.data.decode import Pixels, decode
from mixcore.data.importer.sample_index import SampleIndex
from mixcore.data.importer.source import Sample, Source
from mixcore.data.media import Medium
from mixcore.data.store import Rows, Store
from mixcore.data.thumbnails import TILE
from mixcore.runtime.progress import OnProgress
from mixcore.schemas.dataset import ImportReport, Manifest
from mixcore.schemas.tasks import TASKS, task_module


class SampleFormat(ABC):
    """How one task imports its samples. Each import makes one, from its first few samples."""

    medium: ClassVar[Medium]
    min_classes = 2
    layouts: ClassVar[tuple[str, ...]] = ()
    """The names that `format` has for what `read_tree` reads. The first stands for any of them."""
    chunk_size = 64
    cache: Cache | None = None
    """A cache that the import fills as it goes."""
    open: Callable[[bytes], Any]
    """Decodes a file, to prove that it can be. This and `pack` run in other processes."""
    pack: Callable[[list[Any], list[bool]], Any]
    """Sums up what `open` gave for a chunk, knowing which of its files are for training."""

    def __init__(self, source: Source, first: list[Sample]) -> None:
        self.source = source

    @classmethod
    def accepts(cls, source: Source) -> bool:
        """Whether a source's labels are this task's. Its files are of the right kind already."""
        return source.annotations is None

    @classmethod
    def read_tree(cls, scan: Any) -> Source | None:
        """Read a folder, if it is in a layout of the task's own.

        `scan` is a `layouts.scan.Scan`, which cannot be imported here without a cycle.
        """
        return None

    @classmethod
    def read_file(cls, scan: Any, path: Path) -> Source | None:
        """Read one label file that the user named, if it is in a format of the task's own."""
        return None

    @staticmethod
    def picture(store: Store, row: int, size: int) -> Pixels:
        """A sample as it is shown to a person."""
        return decode(store.originals[row], size, store.manifest.decoding)[0]

    @abstractmethod
    def add(self, packed: Any) -> list[bytes]:
        """Take in what `pack` gave, and return the chunk's records for `cache`."""

    def revise(self, folder: Path, index: SampleIndex, progress: OnProgress) -> None:  # noqa: B027
        """Redo what depends on all the samples, now that their originals are in `folder`."""

    @abstractmethod
    def manifest(self, index: SampleIndex) -> Manifest: ...

    @abstractmethod
    def copies(self, store: Store, progress: OnProgress) -> Rows:
        """For each sample, the row that represents all its copies."""

    def write_labels(self, store: Store, report: ImportReport) -> NDArray[np.uint64] | int:
        """Store and report any labels other than classes. Returns a hash of each sample's."""
        return 0

    def tile(self, store: Store, row: int, classes: str) -> tuple[Pixels, str]:
        """A sample's picture and caption on the contact sheet."""
        return self.picture(store, row, TILE), classes


def sample_formats() -> list[type[SampleFormat]]:
    """Every task's format, in the order in which they are tried."""
    return list(dict.fromkeys(task_module(task, "importing").FORMAT for task in reversed(TASKS)))
