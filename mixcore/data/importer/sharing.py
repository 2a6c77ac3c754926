"""Stores a file once, however many imports have it, by hard links to the earlier imports' packs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from mixcore.data.packed import PACK_SPAN, PackedFiles, pack_path
from mixcore.data.store import SAMPLES, Rows, Store
from mixcore.errors import MixcoreError
from mixcore.runtime.progress import OnProgress
from mixcore.runtime.storage import atomic_write, write_file

WANTED_SHARE = 0.5
"""A pack is linked if this much of it is wanted, since the rest then outlives its own import."""
MOST_PACKS = 32
"""The most packs in an import, since each takes a file descriptor in every rank."""
CHUNK = 64


def share_files(store: Store, earlier: Sequence[Path], progress: OnProgress) -> None:
    """Rewrite a new import, so that its own pack has only what the `earlier` imports lack."""
    records, own = np.array(store.samples), store.originals
    is_own, packs = np.ones(len(records), bool), 1
    for folder in earlier:
        # The other import may be deleted at any moment, or the disk may have no hard links.
        with suppress(OSError, MixcoreError):
            other = Store(folder)
            for pack, rows, theirs in _common_files(store, np.flatnonzero(is_own), other):
                if packs < MOST_PACKS and _are_equal(own, rows, other.originals, theirs, progress):
                    pack_path(own.path, packs).hardlink_to(pack)
                    offsets = other.samples["offset"][theirs] % PACK_SPAN
                    records["offset"][rows] = packs * PACK_SPAN + offsets
                    is_own[rows], packs = False, packs + 1
    if packs > 1:
        rows, lengths = np.flatnonzero(is_own), records["length"][is_own]
        records["offset"][rows] = lengths.cumsum() - lengths
        with atomic_write(own.path) as file:
            file.writelines(_read(own, rows))
        write_file(store.folder / SAMPLES, records.tobytes())


def _common_files(store: Store, rows: Rows, other: Store) -> Iterator[tuple[Path, Rows, Rows]]:
    """Each of `other`'s packs that is worth a link, and the rows of its files in both stores."""
    hashes, first = np.unique(other.samples["hash"], return_index=True)
    rows = rows[np.isin(store.samples["hash"][rows], hashes)]
    theirs = first[hashes.searchsorted(store.samples["hash"][rows])]
    pack_of = other.samples["offset"][theirs] // PACK_SPAN
    for number in np.unique(pack_of).tolist():
        pack, inside = pack_path(other.originals.path, number), pack_of == number
        if store.samples["length"][rows[inside]].sum() >= WANTED_SHARE * pack.stat().st_size:
            yield pack, rows[inside], theirs[inside]


def _are_equal(
    one: PackedFiles, rows: Rows, other: PackedFiles, theirs: Rows, progress: OnProgress
) -> bool:
    """Compare the files byte for byte, since equal 64-bit hashes are no proof."""
    for done, (a, b) in enumerate(zip(_read(one, rows), _read(other, theirs), strict=True)):
        progress("sharing", done, len(rows))
        if a != b:
            return False
    return True


def _read(files: PackedFiles, rows: Rows) -> Iterator[bytes]:
    for start in range(0, len(rows), CHUNK):
        yield from files.read(rows[start : start + CHUNK].tolist())
