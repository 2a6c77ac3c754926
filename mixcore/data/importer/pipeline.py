"""Turns a source into a store, in one streaming pass."""

import json
import statistics
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mixcore.data import store
from mixcore.data.importer.layouts.builtin import read_builtin
from mixcore.data.importer.layouts.detect import ReadRequest, open_source
from mixcore.data.importer.relatives import with_relatives
from mixcore.data.importer.report import contact_sheet, describe
from mixcore.data.importer.sample_format import SampleFormat, sample_formats
from mixcore.data.importer.sample_index import Records, SampleIndexBuilder, digest
from mixcore.data.importer.sharing import share_files
from mixcore.data.importer.source import Sample, Source
from mixcore.data.media import commonest_medium
from mixcore.errors import DataError
from mixcore.runtime.parallel import map_chunks
from mixcore.runtime.progress import OnProgress, throttled
from mixcore.runtime.storage import CONTACT_SHEET, atomic_write, write_file
from mixcore.schemas.dataset import SPLITS, Columns, ImportOptions
from mixcore.schemas.responses import ImportProgress

CHUNK_BYTES = 2**23


def import_dataset(
    name: str,
    path: Path | None,
    roots: Sequence[Path],
    folder: Path,
    columns: Columns | None = None,
    progress: Callable[[ImportProgress], None] = lambda progress: None,
    earlier: Sequence[Path] = (),
    **reading: str | None,
) -> dict[str, Any]:
    """Import `path`, or else the built-in dataset `name`, into `folder`, and describe it.

    Files that the imports in the folders `earlier` have too are shared with them.
    `reading` takes `format`, `label_file` and `encoding`.
    """
    tell, options = throttled(progress), ImportOptions.model_validate(dict(columns or ()) | reading)
    folder.mkdir(parents=True, exist_ok=True)
    before = set(folder.iterdir())
    try:
        if path is None:
            contents = _write_store(read_builtin(name, folder), folder, tell)
        else:
            request = ReadRequest(roots, options, tell)
            with open_source(path, folder, request) as source:
                contents = _write_store(source, folder, tell)
        share_files(store.Store(folder), earlier, tell)
        return contents
    except BaseException:
        with suppress(OSError):
            for file in set(folder.iterdir()) - before:
                file.unlink()
        raise


def _write_store(source: Source, folder: Path, progress: OnProgress) -> dict[str, Any]:
    builder = SampleIndexBuilder(source.classes, source.multilabel)
    format = _copy_files(source, builder, folder, progress)
    index = builder.finish(format.medium, format.min_classes)
    format.revise(folder, index, progress)
    manifest = format.manifest(index)
    write_file(folder / store.SAMPLES, index.records.tobytes())
    write_file(folder / store.MANIFEST, manifest.model_dump_json().encode())
    if source.multilabel:
        write_file(folder / store.LABEL_SETS, json.dumps(index.label_sets).encode())
    imported = store.Store(folder)
    index = with_relatives(index, imported.names(range(len(index.records))), source.multilabel)
    copy_of = format.copies(imported, progress)
    write_file(folder / store.GROUP_KEYS, index.group_keys(copy_of).astype("<u8").tobytes())
    report = describe(source, index, builder.unreadable, copy_of, imported)
    label_hashes = format.write_labels(imported, report)
    write_file(folder / CONTACT_SHEET, contact_sheet(index, partial(format.tile, imported)))
    sizes = np.bincount(index.records["split"]).tolist()
    return {
        "task": manifest.task,
        "classes": index.classes,
        "splits": {split: size for split, size in zip(SPLITS, sizes, strict=False) if size},
        "fingerprint": index.fingerprint(label_hashes),
        "row_order": f"{digest(index.records['hash'].tobytes()):x}",
        "report": report.model_dump(),
    }


def _copy_files(
    source: Source, builder: SampleIndexBuilder, folder: Path, progress: OnProgress
) -> SampleFormat:
    stream = iter(source.samples)
    first = list(islice(stream, 32))
    medium = commonest_medium((sample.name, sample.read) for sample in first)
    kinds = [it for it in sample_formats() if it.medium == medium and it.accepts(source)]
    if not kinds:
        raise DataError(f"No task takes {medium.plural} with such labels. {source.notes[-1]}")
    format, done = kinds[0](source, first), 0
    read = partial(_read_chunk, format.open, format.pack)
    length = statistics.median_low([sample.size() for sample in first] or [0])
    chunk_size = min(format.chunk_size, CHUNK_BYTES // max(length, 1) + 1)
    with (
        atomic_write(folder / store.ORIGINALS) as originals,
        format.cache.writing(folder) if format.cache else nullcontext() as cache,
        atomic_write(folder / store.NAMES) as names,
        closing(map_chunks(read, chain(first, stream), chunk_size)) as chunks,
    ):
        for samples, chunk in chunks:
            kept = builder.add(samples, chunk.records, chunk.errors)
            originals.write(chunk.originals)
            records = format.add(chunk.packed)
            if cache:
                cache(records)
            names.write("".join(f"{json.dumps(sample.name)}\n" for sample in kept).encode())
            progress("reading", done := done + len(samples), source.total)
    return format


class _Chunk(NamedTuple):
    errors: dict[int, str]
    """Why samples failed, by place in the chunk. The other fields leave them out."""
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
    records = np.zeros(len(files), store.SAMPLE)
    records["length"] = [len(data) for data in files]
    records["hash"] = [digest(data) for data in files]
    return _Chunk(errors, records, b"".join(files), pack(opened, training))
