"""Parquet files that hold the samples themselves, as Hugging Face publishes them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from mixcore.data.importer.layouts.columns import NoLabels, ParsedTable, column_named, interpret
from mixcore.data.importer.layouts.labels import Vocabulary, settle_task
from mixcore.data.importer.layouts.splits import split_mentioned, wrapper_of
from mixcore.data.importer.layouts.tables import Cell, Table, to_cell
from mixcore.data.importer.source import Sample, Source
from mixcore.errors import DataError
from mixcore.schemas.dataset import SPLITS, Columns, Split

SHARD = re.compile(r"(.*-)(\d{1,9})-of-(\d{1,9})")
BATCH_BYTES = 2**24


class _Shard(NamedTuple):
    path: Path
    column: str
    rows: list[Split]
    reading: ParsedTable
    classes: list[str]
    """The names that the schema gives the labels' numbers, if any."""


def read_parquet(files: Mapping[str, Path], given: Columns) -> Source:
    """`files` has each file under the name that its user knows."""
    source, shards, refusals = Source([], []), [], []
    for name, split in _splits(list(files), source).items():
        try:
            shards.append(_describe(name, files[name], split, given))
        except NoLabels as refusal:
            refusals.append(refusal)
            source.skipped.add(name)
    if not shards:
        raise refusals[0]
    published = list(dict.fromkeys(name for shard in shards for name in shard.classes))
    as_classes = given.model_copy(update={"separator": "none", "target": None})
    vocabulary = Vocabulary([shard.reading for shard in shards], as_classes if published else given)
    labels, source.annotations = vocabulary.labels, vocabulary.numbers
    if published:
        # A schema's names are exact, and their order is what other models of the dataset use.
        labels |= {cell: tuple(sorted(set(cell))) for cell in labels if isinstance(cell, tuple)}
    rows = {
        (split, labels[cell])
        for shard in shards
        for split, cell in zip(shard.rows, shard.reading.labels, strict=True)
    }
    source.classes = published or vocabulary.classes
    source.notes += [shards[0].reading.note] if published else vocabulary.notes
    source.total = sum(len(shard.rows) for shard in shards)
    source.samples = _samples(shards, vocabulary, settle_task(source, rows), source)
    return source


def _splits(names: Sequence[str], source: Source) -> dict[str, Split]:
    """Beside a train split, a file of no known split is something else, such as `extra`."""
    wrapper = wrapper_of(names)
    found = {name: split_mentioned(name.removeprefix(wrapper)) for name in names}
    if len(set(found.values())) == 1:
        found = dict.fromkeys(names, "train")
    first: dict[tuple[Split | None, str], str] = {}
    splits: dict[str, Split] = {}
    for name, split in found.items():
        if split is None and "train" in found.values():
            source.skipped.add(name)
            continue
        splits[name] = split or "train"
        shard = PurePath(name).name.partition("-of-")
        if shard[1] and (other := first.setdefault((split, shard[0]), name)) != name:
            raise DataError(
                f"{other} and {name} belong to two versions of the dataset. Import just one."
            )
    _check_shards(splits, source)
    return dict(sorted(splits.items(), key=lambda item: SPLITS.index(item[1])))


def _check_shards(names: Iterable[str], source: Source) -> None:
    """The first few shards are a sample that someone chose. A gap is a broken download."""
    found = defaultdict(set)
    for match in filter(None, map(SHARD.search, names)):
        found[match[1], int(match[3])].add(int(match[2]))
    for (stem, total), numbers in found.items():
        if gap := next((n + 1 for n in sorted(numbers)[:-1] if n + 1 not in numbers), None):
            raise DataError(f"Shard {gap} of {stem}*-of-{total:05} is missing. Download it again.")
        if len(numbers) < total:
            source.notes.append(f"Only {len(numbers)} of the {total} shards {stem}* are here.")


@contextmanager
def _opened(name: str, path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:  # Arrow would put the path in its errors.
            yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except (OSError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        raise DataError(
            f"{name} is damaged, cut short or not parquet ({reason}). If it came from a git clone, "
            "run git lfs pull."
        ) from error


def _describe(name: str, path: Path, split: Split, given: Columns) -> _Shard:
    with _opened(name, path) as file:
        schema = file.schema_arrow
        media = [field.name for field in schema if _holds_files(field.type)]
        plain = [field.name for field in schema if _is_plain(field.type)]
        values = file.read(plain).to_pydict()
        table = Table(name, {}, list(range(1, file.metadata.num_rows + 1)), "row")
    table.columns = {column: list(map(to_cell, values.get(column, []))) for column in media + plain}
    if given.file:
        media = [column for column in media if column == column_named(table, given.file)]
    if not media:
        raise NoLabels(f"{name} has no column{' like that' * bool(given.file)} of files' bytes.")
    if len(media) > 1:
        raise DataError(f"{name} has files in {media[0]!r} and {media[1]!r}. Set columns.file.")
    table.columns = {column: table.columns[column] for column in plain}
    names = _class_names(name, schema)
    if not (given.label or given.target) and len(names) == 1 and names.keys() <= set(plain):
        given = given.model_copy(update={"label": next(iter(names))})
    reading = interpret(table, media[0], given)
    classes = names.get(reading.label_columns[0], []) if len(reading.label_columns) == 1 else []
    if classes:
        cells = [_named(table, row, cell, classes) for row, cell in enumerate(reading.labels)]
        reading = reading._replace(labels=cells)
    return _Shard(path, media[0], [own or split for own in reading.splits], reading, classes)


def _holds_files(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _is_plain(kind: Any) -> bool:
    """Lists of floats are embeddings, which would fill the memory."""
    if item := getattr(kind, "value_type", None):
        return _is_plain(item) and not pa.types.is_floating(item)
    return not pa.types.is_nested(kind) and not _holds_files(kind)


def _class_names(name: str, schema: Any) -> dict[str, list[str]]:
    try:
        described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        found = {}
        for column, feature in described.get("info", {}).get("features", {}).items():
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if feature.get("_type") == "ClassLabel":
                found[column] = list(map(str, feature["names"]))
    except (ValueError, AttributeError, LookupError, TypeError) as error:
        raise DataError(f"The Hugging Face metadata in {name} is damaged ({error}).") from error
    return found


def _named(table: Table, row: int, cell: Cell, classes: list[str]) -> Cell:
    if cell in ("", "-1"):
        return ""
    numbers = (cell,) if isinstance(cell, str) else cell
    if not all(number.isdecimal() and int(number) < len(classes) for number in numbers):
        raise DataError(
            f"{table.where(row)} has the label {cell}, but the file names {len(classes)} classes."
        )
    return tuple(classes[int(number)] for number in numbers)


def _samples(
    shards: list[_Shard], vocabulary: Vocabulary, labelled: set[str], source: Source
) -> Iterator[Sample]:
    for shard in shards:
        file = shard.reading.table.name
        for row, value in enumerate(_values(file, shard)):
            content, path = (
                (value["bytes"], value.get("path")) if isinstance(value, dict) else (value, None)
            )
            name = f"{file}, row {row + 1}" + (f" ({path})" if path else "")
            split, own = shard.rows[row], vocabulary.labels[shard.reading.labels[row]]
            if split in labelled and (own or source.multilabel):
                split = split if len(labelled) > 1 else "train"
                group = shard.reading.groups[row]
                yield vocabulary.sample(split, own or (), name, content or b"", group)
            else:
                source.unlabelled.add(name)


def _values(name: str, shard: _Shard) -> Iterator[Any]:
    with _opened(name, shard.path) as file:
        rows = BATCH_BYTES * len(shard.rows) // shard.path.stat().st_size
        for batch in file.iter_batches(min(max(rows, 1), 1024), None, [shard.column], False):
            yield from batch.column(0).to_pylist()
