"""Chooses the samples to score: one split, less those that the model trained on."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mixcore.data.store import Rows, Store
from mixcore.errors import DataError, TrainingError
from mixcore.models.file import read_card
from mixcore.runtime.storage import HELD_OUT_FILE
from mixcore.runtime.text import count
from mixcore.schemas.dataset import Split
from mixcore.schemas.new_data import Selection, SplitChoice
from mixcore.training import lineage
from mixcore.training.lineage import HELD_OUT, Hashes

Splits = dict[Split, Rows]


class Chosen(NamedTuple):
    split: SplitChoice
    rows: Rows
    total: int
    """The size of the split, of which `rows` are scored."""
    trained_on: int | None
    warnings: list[str]


def choose_samples(data: Store, selection: Selection, original: Path | None) -> Chosen:
    """`original` is the model among its job's other files, if those can be found."""
    if original is None:
        split, rows = _pick(data.split(0), selection.split)
        warning = (
            "The model's file does not say which samples it trained on. If some are among these, "
            "the scores are too high. With its job, they would be left out."
        )
        return Chosen(split, rows, len(rows), None, [warning])
    spec = read_card(original).spec
    seen = lineage.trained_on(original, data, "")
    own = _jobs_own_splits(data, spec, seen, original)
    split, rows = _pick(own or data.split(0), selection.split)
    if not own:
        seen = lineage.with_copies(seen, original, data, {"val": rows[:0], "test": rows})
    warnings = []
    if lineage.is_untraced(seen):
        warnings.append(
            "Part of what the model trained on can no longer be traced, since a job or an import "
            "was deleted. If these samples were among it, the scores are too high."
        )
    if own and split == "val":
        warnings.append("The job tuned its model on these samples, which can flatter the scores.")
    exact, groups = np.isin(data.samples["hash"], seen), data.group_keys()
    related = np.isin(groups[rows], groups[exact])
    # As in a job, a held-out split that came with the data may share a group with training.
    trained = exact[rows] if split in HELD_OUT else related
    found = int(trained.sum())
    if kin := int((related & ~trained).sum()):
        warnings.append(
            f"{kin:,} of the samples share a picture, a speaker or a group with one that the model "
            "trained on, which can flatter the scores."
        )
    # A job's own held-out split stays whole, so that it gives the job's own scores.
    if selection.include_trained or (own and split in HELD_OUT):
        if found:
            warnings.append(f"The model trained on {found:,} of them, so the scores are too high.")
        return Chosen(split, rows, len(rows), found, warnings)
    if trained.all():
        raise DataError(
            f"The model trained on all {count(len(rows), 'sample')}, or on copies of them, so a "
            "score would be too high. Give it new data or, to score these, set include_trained "
            "(--include-trained)."
        )
    if found:
        warnings.append(
            f"The scores leave out {found:,} of {count(len(rows), 'sample')}, since the model "
            "trained on them, on their copies or on their group."
        )
    return Chosen(split, rows[~trained], len(rows), found, warnings)


def _pick(splits: Splits, wanted: SplitChoice | None) -> tuple[SplitChoice, Rows]:
    if wanted is None:
        wanted = "test" if len(splits["test"]) else "val" if len(splits["val"]) else "all"
    if wanted == "all":
        return wanted, np.sort(np.concatenate(list(splits.values())))
    if not len(splits[wanted]):
        present = ", ".join(name for name, rows in splits.items() if len(rows))
        raise DataError(f"The data has no {wanted} split. Choose {present} or all.")
    return wanted, splits[wanted]


def _jobs_own_splits(data: Store, spec: dict[str, Any], seen: Hashes, model: Path) -> Splits | None:
    """The job's splits, those that it held out of `train` too, if `data` is what it trained on."""
    if not (trained := np.isin(data.samples["hash"], seen)).any():
        return None
    usual = data.split(spec["val_fraction"], spec.get("test_fraction") or 0)
    train = usual["train"]
    if trained[train].sum() < min(len(train), spec.get("train_limit") or len(train)):
        return None
    try:
        held_out = json.loads(model.with_name(HELD_OUT_FILE).read_bytes())
    except FileNotFoundError:
        return None
    candidates = [usual]
    if spec.get("init_from"):
        with suppress(TrainingError):
            candidates.append(lineage.unseen_splits(data, usual, seen))
    for splits in candidates:
        if all(_files(data.names(splits[it])) == _files(held_out.get(it, [])) for it in HELD_OUT):
            return splits
    return None


def _files(names: list[str]) -> list[str]:
    """Without their folders, which differ between an archive and the folder that it holds."""
    return sorted(name.rpartition("/")[2] for name in names)
