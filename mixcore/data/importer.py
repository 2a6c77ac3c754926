"""Turns a source into a store, in one streaming pass."""

import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mixcore.data import sound
from mixcore.data.boxes.medium import BoxedImages, box_digests, describe_boxes, write_boxes
from mixcore.data.decode import longer_side
from mixcore.data.importing.census import Census, Records, digest
from mixcore.data.importing.images import Images
from mixcore.data.importing.medium import Medium
from mixcore.data.importing.report import contact_sheet, describe
from mixcore.data.importing.sharing import share_files
from mixcore.data.importing.sounds import Sounds
from mixcore.data.readers.builtin import read_builtin
from mixcore.data.readers.layouts import Request, open_source
from mixcore.data.source import SPLITS, Progress, Sample, Source
from mixcore.data.store import KIN, LABEL_SETS, MANIFEST, NAMES, ORIGINALS, SAMPLE, SAMPLES, Store
from mixcore.processes import map_chunks
from mixcore.records import ImportProgress
from mixcore.spec import Columns
from mixcore.storage import CONTACT_SHEET, atomic_write, write_file

CHUNK_BYTES = 2**23


def import_dataset(
    name: str,
    path: Path | None,
    roots: Sequence[Path],
    folder: Path,
    columns: Columns | None = None,
    progress: Callable[[ImportProgress], None] = lambda progress: None,
    earlier: Sequence[Path] = (),
) -> dict[str, Any]:
    """Import `path`, or else the built-in dataset `name`, into `folder`, and describe it.

    Files that the imports in the folders `earlier` have too are shared with them.
    """

    def tell(stage: str, done: int, total: int | None) -> None:
        progress(ImportProgress(stage=stage, done=done, total=total))

    folder.mkdir(parents=True, exist_ok=True)
    before = set(folder.iterdir())
    try:
        if path is None:
            contents = _write_store(read_builtin(name, folder), folder, tell)
        else:
            with open_source(path, folder, Request(roots, columns or Columns(), tell)) as source:
                contents = _write_store(source, folder, tell)
        share_files(Store(folder), earlier, tell)
        return contents
    except BaseException:
        with suppress(OSError):
            for file in set(folder.iterdir()) - before:
                file.unlink()
        raise


def _write_store(source: Source, folder: Path, progress: Progress) -> dict[str, Any]:
    census = Census(source.classes, source.multilabel)
    medium = _copy_files(source, census, folder, progress)
    register = census.finish(medium.plural, medium.formats, one_will_do=bool(source.annotations))
    manifest = medium.manifest(source, register)
    write_file(folder / SAMPLES, register.records.tobytes())
    write_file(folder / MANIFEST, manifest.model_dump_json().encode())
    if source.multilabel:
        write_file(folder / LABEL_SETS, json.dumps(register.label_sets).encode())
    store = Store(folder)
    if source.annotations:
        write_boxes(store, source.annotations)
    copy_of = medium.copies(store, progress)
    write_file(folder / KIN, register.kin(copy_of).astype("<u8").tobytes())
    write_file(folder / CONTACT_SHEET, contact_sheet(register, partial(medium.picture, store)))
    report = describe(source, register, census.unreadable, copy_of, folder)
    if source.annotations:
        report.boxes = describe_boxes(store, source.annotations)
    sizes = np.bincount(register.records["split"]).tolist()
    return {
        "task": manifest.task,
        "classes": register.classes,
        "splits": {split: size for split, size in zip(SPLITS, sizes, strict=False) if size},
        "fingerprint": register.fingerprint(box_digests(store) if source.annotations else 0),
        "row_order": format(digest(register.records["hash"].tobytes()), "x"),
        "report": report.model_dump(),
    }


def _copy_files(source: Source, census: Census, folder: Path, progress: Progress) -> Medium:
    stream = iter(source.samples)
    first = list(islice(stream, 32))
    medium, length = _medium_of(first, BoxedImages if source.annotations else Images)
    read, done = partial(_read_chunk, medium.open, medium.pack), 0
    per_chunk = min(medium.per_chunk, CHUNK_BYTES // length + 1)
    with (
        atomic_write(folder / ORIGINALS) as originals,
        medium.cache.writing(folder) if medium.cache else nullcontext() as cache,
        atomic_write(folder / NAMES) as names,
        closing(map_chunks(read, chain(first, stream), per_chunk)) as chunks,
    ):
        for samples, chunk in chunks:
            kept = census.add(samples, chunk.records, chunk.errors)
            originals.write(chunk.originals)
            records = medium.add(chunk.packed)
            if cache:
                cache(records)
            names.write("".join(f"{json.dumps(sample.name)}\n" for sample in kept).encode())
            progress("reading", done := done + len(samples), source.total)
    return medium


def _medium_of(samples: Iterable[Sample], images: type[Images]) -> tuple[Medium, int]:
    """What most of `samples` are, and the median length of a file."""
    sides, lengths, sounds = [], [], 0
    for sample in samples:
        with suppress(Exception):  # The full pass names each unreadable file.
            lengths.append(len(data := sample.read()))
            try:
                sides.append(longer_side(data))
            except OSError:
                sounds += Path(sample.name).suffix.lower() in sound.SUFFIXES or bool(
                    sound.read(data)
                )
    medium: Medium = (
        Sounds() if sounds > len(sides) else images(statistics.median_low(sides or [0]))
    )
    return medium, max(1, statistics.median_low(lengths or [1]))


class _Chunk(NamedTuple):
    errors: dict[int, str]
    """By place in the chunk. The other fields leave these samples out."""
    records: Records
    originals: bytes
    packed: Any


def _read_chunk(
    open: Callable[[bytes], Any], pack: Callable[..., Any], samples: list[Sample]
) -> _Chunk:
    errors: dict[int, str] = {}
    files, opened, training = [], [], []
    for row, sample in enumerate(samples):
        try:
            opened.append(open(data := sample.read()))
        except Exception as error:  # Decoders raise many types on damaged files.
            errors[row] = getattr(error, "strerror", None) or str(error) or repr(error)
            continue
        files.append(data)
        training.append(sample.split == "train")
    records = np.zeros(len(files), SAMPLE)
    records["length"] = [len(data) for data in files]
    records["hash"] = [digest(data) for data in files]
    return _Chunk(errors, records, b"".join(files), pack(opened, training))
