"""Turns a source into a store, in one streaming pass."""

import json
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixcore.data.builtin import read_builtin
from mixcore.data.decode import FORMATS, decode, longer_side
from mixcore.data.folders import read_folders
from mixcore.data.idx import find_idx, read_idx
from mixcore.data.source import SPLITS, Sample, Source
from mixcore.data.store import (
    MANIFEST,
    NAMES,
    ORIGINALS,
    SAMPLE,
    SAMPLES,
    Manifest,
    cache_file,
    chunk_size,
)
from mixcore.errors import DataError, suggest
from mixcore.processes import map_chunks
from mixcore.recipe import usual_size
from mixcore.records import ImportProgress, ImportReport
from mixcore.spec import Columns
from mixcore.storage import atomic_write

# An import fails when its unreadable images pass both of these.
UNREADABLE_COUNT, UNREADABLE_SHARE = 5, 0.1
DARKEST = 4 / 255
"""Below this root mean square, 8 bits hold next to nothing of the images."""

Table = NDArray[np.void]


def import_dataset(
    name: str,
    path: Path | None,
    roots: Sequence[Path],
    folder: Path,
    columns: Columns | None = None,
    progress: Callable[[ImportProgress], None] = lambda progress: None,
) -> dict[str, Any]:
    """Import `path`, or else the built-in dataset `name`, into `folder`, and describe it."""
    folder.mkdir(parents=True, exist_ok=True)
    if path is None:
        return write_store(read_builtin(name, folder), folder)
    if not path.is_dir():
        raise DataError(f"{path} is a file. Give the folder that holds the dataset.")
    idx = find_idx(path, roots)
    return write_store(read_idx(idx) if idx else read_folders(path, roots), folder)


def write_store(source: Source, folder: Path) -> dict[str, Any]:
    stream = iter(source.samples)
    first = list(islice(stream, 32))
    # Each image is decoded to prove that it can be, so the likeliest cache comes for nothing.
    size = usual_size(_guess_side(first))
    census = _Census(source.classes)
    with (
        atomic_write(folder / ORIGINALS) as originals,
        atomic_write(cache_file(folder, size)) as cache,
        atomic_write(folder / NAMES) as names,
    ):
        chunks = map_chunks(partial(_read_chunk, size), chain(first, stream), chunk_size(size))
        for samples, chunk in chunks:
            kept = census.add(samples, chunk)
            originals.write(chunk.originals)
            cache.write(chunk.pixels)
            names.write("".join(f"{json.dumps(sample.name)}\n" for sample in kept).encode())
        table, classes = census.finish()
    mean, square = census.moments[1:] / census.moments[0]
    if square.max() < DARKEST**2:
        raise DataError(
            "The images are all but black. If they are 16-bit files that use a small part of "
            "their range, scale them to fill it."
        )
    manifest = Manifest(
        classes=classes,
        side=statistics.median_low(census.sides.elements()),
        mean=mean.round(4).tolist(),
        std=np.sqrt((square - mean**2).clip(1e-4)).round(4).tolist(),
        flippable=source.flippable,
    )
    for name, data in ((SAMPLES, table.tobytes()), (MANIFEST, manifest.model_dump_json().encode())):
        with atomic_write(folder / name) as file:
            file.write(data)
    report = ImportReport(
        counts=_counts(table, classes),
        skipped=source.skipped,
        skipped_names=source.skipped_names,
        unreadable=census.unreadable,
    )
    return {
        "task": manifest.task,
        "classes": classes,
        "splits": {split: sum(counts.values()) for split, counts in report.counts.items()},
        "report": report.model_dump(),
    }


def _guess_side(samples: Iterable[Sample]) -> int:
    sides = []
    for sample in samples:
        with suppress(Exception):  # The full pass names each unreadable image.
            sides.append(longer_side(sample.read()))
    return statistics.median_low(sides or [0])


class _Chunk(NamedTuple):
    errors: dict[int, str]
    """By place in the chunk. The other fields leave these samples out."""
    table: Table
    originals: bytes
    pixels: bytes
    sides: list[int]
    moments: NDArray[np.float64]
    """For each channel of the training images, the sums of 1, x and x squared."""


def _read_chunk(size: int, samples: list[Sample]) -> _Chunk:
    errors: dict[int, str] = {}
    files, images, sides, training = [], [], [], []
    for row, sample in enumerate(samples):
        try:
            data = sample.read()
            image, side = decode(data, size)
        except Exception as error:  # Pillow raises many types on damaged files.
            errors[row] = getattr(error, "strerror", None) or str(error) or repr(error)
            continue
        files.append(data)
        images.append(image)
        sides.append(side)
        training.append(sample.split == "train")
    table = np.zeros(len(files), SAMPLE)
    table["length"] = [len(data) for data in files]
    table["hash"] = [int.from_bytes(blake2b(data, digest_size=8).digest()) for data in files]
    pixels = np.array(images, np.uint8).reshape(-1, size, size, 3)
    stride = max(1, size // 10)
    values = pixels[np.array(training, bool), ::stride, ::stride].reshape(-1, 3).T / 255
    moments = np.stack([np.full(3, values.shape[1]), values.sum(1), (values**2).sum(1)])
    return _Chunk(errors, table, b"".join(files), pixels.tobytes(), sides, moments)


class _Census:
    """What an import has met so far."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        self.places = {label: place for place, label in enumerate(classes)}
        self.tables: list[Table] = []
        self.sides: Counter[int] = Counter()
        self.moments = np.zeros((3, 3))
        self.unreadable: dict[str, str] = {}

    def add(self, samples: list[Sample], chunk: _Chunk) -> list[Sample]:
        """Count a chunk, and return the samples of it that could be read."""
        self.unreadable |= {samples[row].name: error for row, error in chunk.errors.items()}
        kept = [sample for row, sample in enumerate(samples) if row not in chunk.errors]
        chunk.table["split"] = [SPLITS.index(sample.split) for sample in kept]
        chunk.table["label"] = [self._place(sample) for sample in kept]
        self.tables.append(chunk.table)
        self.sides.update(chunk.sides)
        self.moments += chunk.moments
        return kept

    def finish(self) -> tuple[Table, list[str]]:
        """The whole table, and the classes that its labels now index."""
        table = np.concatenate([np.zeros(0, SAMPLE), *self.tables])
        bad = len(self.unreadable)
        if bad > max(UNREADABLE_COUNT, UNREADABLE_SHARE * (bad + len(table))) or bad > len(table):
            name, error = next(iter(self.unreadable.items()))
            raise DataError(
                f"{bad} of {bad + len(table)} images cannot be read, such as {name} ({error})."
            )
        trained = np.unique(table["label"][table["split"] == SPLITS.index("train")])
        classes = [self.classes[place] for place in trained]
        if len(classes) < 2:
            found = f"only {classes[0]!r} has any" if classes else "there are none"
            raise DataError(
                f"Training needs images of at least two classes, but {found}. The formats that "
                f"are read: {', '.join(FORMATS)}."
            )
        for stray in table[~np.isin(table["label"], trained)][:1]:
            raise _untrained(self.classes[stray["label"]], SPLITS[stray["split"]], classes)
        table["label"] = trained.searchsorted(table["label"])
        table["offset"] = table["length"].cumsum() - table["length"]
        return table, classes

    def _place(self, sample: Sample) -> int:
        if sample.label not in self.places:
            alike = [name for name in self.classes if name.casefold() == sample.label.casefold()]
            if len(alike) != 1:
                raise _untrained(sample.label, sample.split, self.classes)
            self.places[sample.label] = self.places[alike[0]]
        return self.places[sample.label]


def _untrained(label: str, split: str, classes: Sequence[str]) -> DataError:
    return DataError(
        f"The class {label!r} is in the {split} split but has no training images."
        f"{suggest(label, classes)}"
    )


def _counts(table: Table, classes: list[str]) -> dict[str, dict[str, int]]:
    labels = {split: table["label"][table["split"] == i] for i, split in enumerate(SPLITS)}
    return {
        split: dict(zip(classes, np.bincount(part, minlength=len(classes)).tolist(), strict=True))
        for split, part in labels.items()
        if len(part)
    }
