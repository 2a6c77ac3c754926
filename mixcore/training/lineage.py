"""Which files a model and its ancestors trained on, so that no later score rests on them."""

import json
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixcore.data.importer.duplicates import copies_across
from mixcore.data.store import MANIFEST, Rows, Store
from mixcore.errors import TrainingError
from mixcore.models.file import read_card
from mixcore.runtime.storage import ARTIFACTS, HELD_OUT_FILE, MODEL_FILE, atomic_write
from mixcore.schemas.dataset import SPLITS, Split

TRAINED_ON_FILE = "trained-on.npy"
"""Beside a model: the hash of every file that it, or a model that it came from, trained on."""
HELD_OUT: dict[Split, str] = {"val": "validation", "test": "test"}

Hashes = NDArray[np.uint64]
NOTHING: Hashes = np.zeros(0, np.uint64)
UNTRACED: Hashes = np.zeros(1, np.uint64)
"""A marker among the hashes for files that cannot be traced. Every later model inherits it."""


def to_file(inherited: Hashes, store: Store, rows: Rows) -> bytes:
    np.save(file := BytesIO(), np.union1d(inherited, store.samples["hash"][rows]))
    return file.getvalue()


def record(model: Path) -> None:
    """Give a model from before release 0.4.0 its record, unless some of it is already lost."""
    if not (file := model.with_name(TRAINED_ON_FILE)).exists():
        seen = trained_on(model, None, "")
        if not is_untraced(seen):
            with atomic_write(file) as out:
                np.save(out, np.unique(seen))


def trained_on(model: Path, store: Store | None, dataset: str) -> Hashes:
    """Hashes of the files that `model` trained on, for a job on `store`, named `dataset`."""
    with suppress(FileNotFoundError):
        recorded: Hashes = np.load(model.with_name(TRAINED_ON_FILE))
        return recorded
    # Releases before 0.4.0 kept no record, so it is worked out from what is still in storage.
    spec, dataset_folder, parent = _origins(model)
    if dataset_folder:
        found = [_training_files(dataset_folder, spec["val_fraction"], spec.get("test_fraction"))]
    else:
        same_name = spec.get("dataset") == dataset
        found = [UNTRACED, _all_but_held_out(model, store, same_name) if store else NOTHING]
    if spec.get("init_from"):
        found.append(trained_on(parent, store, dataset) if parent else UNTRACED)
    return np.concatenate(found)


def with_copies(seen: Hashes, model: Path, store: Store, rows: dict[Split, Rows]) -> Hashes:
    """`seen`, and the held-out images that were resized or saved again from one of them.

    Those are found by their pixels, so only in the ancestors' imports that are still there.
    """
    held_out = np.concatenate([rows[split] for split in HELD_OUT])
    ancestor: Path | None = model
    while ancestor:
        _, folder, ancestor = _origins(ancestor)
        if folder and folder != store.folder:
            hashes = (theirs := Store(folder)).samples["hash"]
            trained = np.isin(hashes, seen) & ~np.isin(hashes, store.samples["hash"])
            copies = copies_across(store, held_out, theirs, np.flatnonzero(trained))
            seen = np.union1d(seen, store.samples["hash"][copies])
    return seen


def is_untraced(seen: Hashes) -> bool:
    return bool((seen == UNTRACED).any())


def unseen_splits(store: Store, rows: dict[Split, Rows], seen: Hashes) -> dict[Split, Rows]:
    """`rows`, with only those held-out samples that are not among the `seen`.

    The training rows stay as they are. A split that would be empty gets half of the other one,
    where both were held out of the training data.
    """
    exact, groups = np.isin(store.samples["hash"], seen), store.group_keys()
    # Splits that came with the data are taken as they are, even where a group crosses them.
    ours = store.samples["split"] == SPLITS.index("train")
    tainted = exact | (ours & np.isin(groups, groups[exact]))
    clean = rows | {split: rows[split][~tainted[rows[split]]] for split in HELD_OUT}
    for split, other in zip(HELD_OUT, reversed(HELD_OUT), strict=True):
        if len(rows[split]) and not len(clean[split]):
            spare, from_train = clean[other], ours[rows[split][0]]
            if len(spare) and from_train and ours[spare[0]]:
                taken = store.hold_out("test", spare, 0.5)
                clean |= {split: spare[taken], other: spare[~taken]}
            if not len(clean[split]):
                advice = f"Set {split}_fraction to 0" if from_train else "Leave that split out"
                if is_untraced(seen):
                    advice += ", give new data a new name (an earlier job's import is gone)"
                raise TrainingError(
                    f"init_from has trained on every {HELD_OUT[split]} sample, so a score on them "
                    f"would be too high. {advice}, or add samples that it has not seen."
                )
    return clean


def _origins(model: Path) -> tuple[dict[str, Any], Path | None, Path | None]:
    """A model's spec, and its import's folder and its parent's model if storage still has them."""
    spec, objects = read_card(model).spec, model.parent.parent.parent.parent
    manifest = next(objects.glob(f"{spec.get('dataset_id')}/*/{MANIFEST}"), None)
    parent = next(objects.glob(f"{spec.get('init_from')}/*/{ARTIFACTS}/{MODEL_FILE}"), None)
    return spec, manifest.parent if manifest else None, parent


@lru_cache(1)
def _training_files(dataset: Path, val_fraction: float, test_fraction: float | None) -> Hashes:
    store = Store(dataset)
    return np.array(store.samples["hash"][store.split(val_fraction, test_fraction or 0)["train"]])


def _all_but_held_out(model: Path, store: Store, same_name: bool) -> Hashes:
    """Guess what a model trained on, once its import is gone, from the names that it held out."""
    held_out: set[str] = set()
    with suppress(FileNotFoundError):
        held_out = held_out.union(*json.loads(model.with_name(HELD_OUT_FILE).read_bytes()).values())
    spared = np.array([name in held_out for name in store.names(range(len(store.samples)))])
    same_files = same_name or 2 * spared.sum() > len(held_out)
    return np.asarray(store.samples["hash"][~spared]) if same_files else NOTHING
