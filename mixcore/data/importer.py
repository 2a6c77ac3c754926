"""Turns a source of images into a store, in one streaming pass."""

import json
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixcore.data.builtin import read_builtin
from mixcore.data.census import Census, Records, Register, digest
from mixcore.data.decode import FORMATS, SUFFIXES, Pixels, decode, longer_side
from mixcore.data.duplicates import find_copies, sketch
from mixcore.data.layouts import Request, open_source
from mixcore.data.report import contact_sheet, describe
from mixcore.data.source import SPLITS, Progress, Sample, Source
from mixcore.data.store import (
    KIN,
    LABEL_SETS,
    MANIFEST,
    NAMES,
    ORIGINALS,
    SAMPLE,
    SAMPLES,
    Manifest,
    cache_file,
    chunk_size,
    map_pixels,
)
from mixcore.errors import DataError
from mixcore.processes import map_chunks
from mixcore.recipe import usual_size
from mixcore.records import ImportProgress
from mixcore.spec import Columns
from mixcore.storage import CONTACT_SHEET, atomic_write

DARKEST = 4 / 255
"""Below this root mean square, 8 bits hold next to nothing of the images."""
CHUNK_BYTES = 2**23


def import_dataset(
    name: str,
    path: Path | None,
    roots: Sequence[Path],
    folder: Path,
    columns: Columns | None = None,
    progress: Callable[[ImportProgress], None] = lambda progress: None,
) -> dict[str, Any]:
    """Import `path`, or else the built-in dataset `name`, into `folder`, and describe it."""

    def tell(stage: str, done: int, total: int | None) -> None:
        progress(ImportProgress(stage=stage, done=done, total=total))

    folder.mkdir(parents=True, exist_ok=True)
    before = set(folder.iterdir())
    try:
        if path is None:
            return _write_store(read_builtin(name, folder), folder, tell)
        request = Request(roots, SUFFIXES, columns or Columns(), tell)
        with open_source(path, folder, request) as source:
            return _write_store(source, folder, tell)
    except BaseException:
        with suppress(OSError):
            for file in set(folder.iterdir()) - before:
                file.unlink()
        raise


def _write_store(source: Source, folder: Path, progress: Progress) -> dict[str, Any]:
    census = Census(source.classes, source.multilabel)
    images = _copy_images(source, census, folder, progress)
    register = census.finish(f"The formats that are read: {', '.join(FORMATS)}.")
    manifest = _manifest(source, register, images)
    pixels = map_pixels(folder, images.size)
    copy_of = find_copies(register.records["hash"], images.sketches, pixels, progress)
    report = describe(source, register, census.unreadable, copy_of, folder)
    files = {
        SAMPLES: register.records.tobytes(),
        KIN: register.kin(copy_of).astype("<u8").tobytes(),
        **({LABEL_SETS: json.dumps(register.label_sets).encode()} if source.multilabel else {}),
        CONTACT_SHEET: contact_sheet(register, pixels),
        MANIFEST: manifest.model_dump_json().encode(),
    }
    for name, data in files.items():
        with atomic_write(folder / name) as file:
            file.write(data)
    sizes = np.bincount(register.records["split"]).tolist()
    return {
        "task": manifest.task,
        "classes": register.classes,
        "splits": {split: size for split, size in zip(SPLITS, sizes, strict=False) if size},
        "fingerprint": register.fingerprint(),
        "report": report.model_dump(),
    }


class _Images(NamedTuple):
    size: int
    sides: Counter[int]
    moments: NDArray[np.float64]
    sketches: Pixels


def _copy_images(source: Source, census: Census, folder: Path, progress: Progress) -> _Images:
    stream = iter(source.samples)
    first = list(islice(stream, 32))
    side, length = _typical(first)
    # Each image is decoded to prove that it can be, so the likeliest cache comes for nothing.
    size = usual_size(side)
    per_chunk = min(chunk_size(size), CHUNK_BYTES // length + 1)
    sides: Counter[int] = Counter()
    moments, sketches, done = np.zeros((3, 3)), [sketch(np.zeros(0, np.uint8))], 0
    with (
        atomic_write(folder / ORIGINALS) as originals,
        atomic_write(cache_file(folder, size)) as cache,
        atomic_write(folder / NAMES) as names,
        closing(map_chunks(partial(_read_chunk, size), chain(first, stream), per_chunk)) as chunks,
    ):
        for samples, chunk in chunks:
            kept = census.add(samples, chunk.records, chunk.errors)
            originals.write(chunk.originals)
            cache.write(chunk.pixels)
            names.write("".join(f"{json.dumps(sample.name)}\n" for sample in kept).encode())
            sides.update(chunk.sides)
            moments += chunk.moments
            sketches.append(chunk.sketches)
            progress("reading", done := done + len(samples), source.total)
    return _Images(size, sides, moments, np.concatenate(sketches))


def _manifest(source: Source, register: Register, images: _Images) -> Manifest:
    mean, square = images.moments[1:] / images.moments[0]
    if square.max() < DARKEST**2:
        raise DataError(
            "The images are all but black. If they are 16-bit files that use a small part of "
            "their range, scale them to fill it."
        )
    return Manifest(
        task="multilabel" if source.multilabel else "classification",
        classes=register.classes,
        side=statistics.median_low(images.sides.elements()),
        mean=mean.round(4).tolist(),
        std=np.sqrt((square - mean**2).clip(1e-4)).round(4).tolist(),
        flippable=source.flippable,
    )


def _typical(samples: Iterable[Sample]) -> tuple[int, int]:
    """The median longer side, and the median length of a file."""
    sides, lengths = [], []
    for sample in samples:
        with suppress(Exception):  # The full pass names each unreadable image.
            sides.append(longer_side(data := sample.read()))
            lengths.append(len(data))
    return statistics.median_low(sides or [0]), statistics.median_low(lengths or [1])


class _Chunk(NamedTuple):
    errors: dict[int, str]
    """By place in the chunk. The other fields leave these samples out."""
    records: Records
    originals: bytes
    pixels: bytes
    sides: list[int]
    moments: NDArray[np.float64]
    """For each channel of the training images, the sums of 1, x and x squared."""
    sketches: Pixels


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
    records = np.zeros(len(files), SAMPLE)
    records["length"] = [len(data) for data in files]
    records["hash"] = [digest(data) for data in files]
    pixels = np.array(images, np.uint8).reshape(-1, size, size, 3)
    stride = max(1, size // 10)
    spots = pixels[np.array(training, bool), ::stride, ::stride].reshape(-1, 3).T
    values = np.ascontiguousarray(spots) / 255  # Sums along a stride are slow.
    moments = np.stack([np.full(3, values.shape[1]), values.sum(1), (values**2).sum(1)])
    originals = b"".join(files)
    return _Chunk(errors, records, originals, pixels.tobytes(), sides, moments, sketch(pixels))
