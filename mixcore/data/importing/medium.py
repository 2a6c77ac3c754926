"""What an import does with each file, which depends on what the files are."""

from collections.abc import Callable
from typing import Any, Protocol

from mixcore.data.caches import Cache
from mixcore.data.decode import Pixels
from mixcore.data.importing.census import Register
from mixcore.data.source import Progress, Source
from mixcore.data.store import Manifest, Rows, Store


class Medium(Protocol):
    plural: str
    formats: tuple[str, ...]
    per_chunk: int
    open: Callable[[bytes], Any]
    """Decodes a file, to prove that it can be. This and `pack` run in other processes."""
    pack: Callable[[list[Any], list[bool]], Any]
    """Sums up what `open` gave for a chunk, knowing which of its files are for training."""

    @property
    def cache(self) -> Cache | None:
        """One that the import fills as it goes."""

    def add(self, packed: Any) -> list[bytes]:
        """Take in what `pack` gave, and return the chunk's records for `cache`."""

    def manifest(self, source: Source, register: Register) -> Manifest: ...

    def copies(self, store: Store, progress: Progress) -> Rows:
        """For each sample, the row that stands for all its copies."""

    def picture(self, store: Store, row: int) -> Pixels: ...
