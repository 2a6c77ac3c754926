"""The import report, and the contact sheet of sample thumbnails."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixcore.data.decode import Pixels
from mixcore.data.importer.sample_index import SampleIndex
from mixcore.data.importer.source import NAMED, Source
from mixcore.data.store import Rows, Store, membership
from mixcore.data.thumbnails import draw_sheet, to_bytes
from mixcore.schemas.dataset import SPLITS, Copy, Duplicates, DuplicateSet, ImportReport

NAMED_COPIES = 10
SHEET_TILES, SHEET_COLUMNS = 96, 8


def describe(
    source: Source, index: SampleIndex, unreadable: dict[str, str], copy_of: Rows, store: Store
) -> ImportReport:
    notes, grouped = list(source.notes), index.groups != 0
    if grouped.any():
        group_of = np.unique(index.groups[grouped], return_inverse=True)[1]
        if crossing := _varies(group_of, index.records["split"][grouped]).sum():
            notes.append(f"Groups with samples in more than one split: {crossing}.")
    counts = index.counts()
    return ImportReport(
        counts=counts,
        skipped=source.skipped.count,
        skipped_names=source.skipped.names,
        unreadable=unreadable,
        missing=source.missing.count,
        missing_names=source.missing.names,
        unlabelled=source.unlabelled.count,
        unlabelled_names=source.unlabelled.names,
        duplicates=_duplicates(index, copy_of, store),
        reader=source.reader,
        label_files=source.label_files[:NAMED],
        notes=[*notes, *_class_notes(counts["train"])],
    )


def _class_notes(counts: dict[str, int]) -> Iterator[str]:
    """Notes on suspect classes. What a spreadsheet did to a label is pointed out, not undone."""
    first: dict[str, str] = {}
    for name in counts:
        if (twin := first.setdefault(name.casefold(), name)) != name:
            yield f"{twin!r} and {name!r} are two classes. If they are one, spell them alike."
            break
    if blanks := [repr(name) for name in counts if name.lower() in ("nan", "null", "n/a")]:
        yield f"{blanks[0]} is read as a class. If it marks a missing label, empty those cells."
    if unseen := [repr(name) for name, count in counts.items() if not count]:
        yield (
            f"Classes that cannot be learnt, since they have no training sample: {len(unseen)}, "
            f"such as {', '.join(unseen[:5])}. They still count in the scores."
        )
    if lone := [repr(name) for name, count in counts.items() if count == 1]:
        yield f"Classes with one training sample: {len(lone)}, such as {', '.join(lone[:5])}."


def _duplicates(index: SampleIndex, copy_of: Rows, store: Store) -> Duplicates:
    records, sizes = index.records, np.bincount(copy_of)
    crossing, conflicting, near = (_varies(copy_of, records[f]) for f in ("split", "label", "hash"))
    roots = np.flatnonzero(sizes > 1)
    urgency = 2 * crossing[roots] + conflicting[roots]
    shown = roots[np.lexsort((-sizes[roots], -urgency))[:NAMED]].tolist()
    members = {root: _examples(records, np.flatnonzero(copy_of == root)) for root in shown}
    rows = [row for each in members.values() for row in each]
    names = dict(zip(rows, store.names(rows), strict=True))
    files = len(np.unique(records["hash"]))

    def copy(row: int) -> Copy:
        return Copy(name=names[row], split=SPLITS[records["split"][row]], labels=index.labels(row))

    return Duplicates(
        exact=len(records) - files,
        near=files - int(np.count_nonzero(sizes)),
        total_sets=len(roots),
        across_splits=int(crossing.sum()),
        conflicting_labels=int(conflicting.sum()),
        sets=[
            DuplicateSet(
                size=int(sizes[root]),
                exact=not near[root],
                across_splits=bool(crossing[root]),
                conflicting_labels=bool(conflicting[root]),
                files=[copy(row) for row in members[root]],
            )
            for root in shown
        ],
    )


def _varies(set_of: Rows, values: NDArray[Any]) -> NDArray[np.bool_]:
    """For each set, whether its members have more than one value."""
    one = np.zeros(set_of.max() + 1, values.dtype)
    one[set_of] = values
    return np.bincount(set_of, values != one[set_of]) > 0


def _examples(records: NDArray[np.void], rows: Rows) -> list[int]:
    """The rows to list for a set of copies: one of each split and label, and then repeats."""
    first = np.unique(records[["split", "label"]][rows], return_index=True)[1]
    ordered = [*rows[np.sort(first)].tolist(), *rows[: 2 * NAMED_COPIES].tolist()]
    return list(dict.fromkeys(ordered))[:NAMED_COPIES]


def contact_sheet(index: SampleIndex, tile: Callable[[int, str], tuple[Pixels, str]]) -> bytes:
    """A JPEG of thumbnails: a row of each class or, where there are many, fewer of each."""
    records, count = index.records, len(index.classes)
    order = records["hash"].argsort(kind="stable")
    by_class = membership(index.label_sets, count)[records["label"][order]].tocsc()
    each = min(max(SHEET_TILES // count, 1), SHEET_COLUMNS)
    rows: dict[int, None] = {}
    for place in np.linspace(0, count - 1, min(count, SHEET_TILES)).round().astype(int):
        members = order[by_class.indices[by_class.indptr[place] : by_class.indptr[place + 1]]]
        rows |= dict.fromkeys([row for row in members[:SHEET_TILES] if row not in rows][:each])
    tiles = []
    for row in rows:
        pixels, caption = tile(row, ", ".join(index.labels(row)))
        tiles.append((pixels, [caption, SPLITS[records["split"][row]]]))
    return to_bytes(draw_sheet(tiles, SHEET_COLUMNS), "JPEG")
