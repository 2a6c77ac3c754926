"""The index of an import: each sample's split, labels and group."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b, sha256

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mixcore.data.importer.source import NAMED, Sample
from mixcore.data.media import Medium
from mixcore.data.store import SAMPLE, Rows, membership
from mixcore.errors import DataError, suggest
from mixcore.schemas.dataset import SPLITS

# An import fails when its unreadable files pass both of these.
UNREADABLE_COUNT, UNREADABLE_SHARE = 5, 0.1
MOST_CLASSES, LONGEST_NAME = 100_000, 500

Records = NDArray[np.void]


def digest(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest())


@dataclass(frozen=True)
class SampleIndex:
    """Every sample that could be read."""

    records: Records
    groups: NDArray[np.uint64]
    """A hash of each one's group, or 0."""
    classes: list[str]
    label_sets: list[list[int]]
    """What a record's label indexes. Without multiple labels, set i is class i alone."""

    def labels(self, row: int) -> list[str]:
        return [self.classes[place] for place in self.label_sets[self.records["label"][row]]]

    def counts(self) -> dict[str, dict[str, int]]:
        sets, counts = membership(self.label_sets, len(self.classes)), {}
        for place, split in enumerate(SPLITS):
            if len(labels := self.records["label"][self.records["split"] == place]):
                totals = np.bincount(labels, minlength=len(self.label_sets)) @ sets
                counts[split] = dict(zip(self.classes, totals[:-1].tolist(), strict=True))
        return {str(split): row for split, row in counts.items()}

    def fingerprint(self, details: NDArray[np.uint64] | int = 0) -> str:
        """A hash of the dataset's content. `details` hashes each sample's other labels."""
        names = (sorted(self.classes[place] for place in places) for places in self.label_sets)
        labels = np.array([digest(json.dumps(each).encode()) for each in names], np.uint64)
        records = self.records
        labelled = labels[records["label"]] ^ details
        facts = np.stack([records["hash"], labelled, records["split"], self.groups])
        return sha256(facts[:, np.lexsort(facts)].astype("<u8").tobytes()).hexdigest()

    def group_keys(self, copy_of: Rows) -> NDArray[np.uint64]:
        """One key for all the samples that copies and groups tie together: their lowest hash."""
        rows, grouped = np.arange(len(copy_of)), np.flatnonzero(self.groups)
        _, first, group_of = np.unique(self.groups[grouped], True, True)
        ends = np.r_[rows, grouped], np.r_[copy_of, grouped[first][group_of]]
        ties = sparse.coo_array((np.ones(len(ends[0]), bool), ends), (len(rows), len(rows)))
        count, component = connected_components(ties, directed=False)
        keys = np.full(count, np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(keys, component, self.records["hash"])
        shared: NDArray[np.uint64] = keys[component]
        return shared


class SampleIndexBuilder:
    """Collects an import's samples chunk by chunk, and checks them at the end."""

    def __init__(self, classes: Sequence[str], multilabel: bool) -> None:
        _check_limits(classes)
        self.classes, self.multilabel = list(classes), multilabel
        self.places = {label: place for place, label in enumerate(classes)}
        self._spelt: dict[str, list[int]] = {}
        """The classes that differ only in letter case."""
        for place, label in enumerate(classes):
            self._spelt.setdefault(label.casefold(), []).append(place)
        self.label_sets: dict[tuple[str, ...], int] = {}
        self.records = [np.zeros(0, SAMPLE)]
        self.groups = [np.zeros(0, np.uint64)]
        self.unreadable: dict[str, str] = {}

    def add(
        self, samples: list[Sample], records: Records, errors: Mapping[int, str]
    ) -> list[Sample]:
        """Count a chunk, and return the samples of it that could be read."""
        self.unreadable |= {samples[row].name: error for row, error in errors.items()}
        kept = [sample for row, sample in enumerate(samples) if row not in errors]
        records["split"] = [SPLITS.index(sample.split) for sample in kept]
        records["label"] = [self._label(sample) for sample in kept]
        groups = [digest(ascii(sample.group).encode()) if sample.group else 0 for sample in kept]
        self.records.append(records)
        self.groups.append(np.array(groups, np.uint64))
        return kept

    def finish(self, medium: Medium, min_classes: int) -> SampleIndex:
        records = np.concatenate(self.records)
        bad, good = len(self.unreadable), len(records)
        if bad > max(UNREADABLE_COUNT, UNREADABLE_SHARE * (bad + good)) or bad > good:
            name, error = next(iter(self.unreadable.items()))
            raise DataError(
                f"{bad} of {bad + good} {medium.plural} cannot be read, such as {name} ({error})."
            )
        sets = [[self.places[label] for label in labels] for labels in self.label_sets]
        in_split = {
            split: {
                self.classes[place]
                for label in np.unique(records["label"][records["split"] == number])
                for place in sets[label]
            }
            for number, split in enumerate(SPLITS)
        }
        if len(trained := in_split.pop("train")) < min_classes:
            found = f"only {min(trained)!r} has any" if trained else "there are none"
            needed = "with labels" if min_classes == 1 else "of at least two classes"
            raise DataError(
                f"Training needs {medium.plural} {needed}, but {found}. The formats that "
                f"are read: {', '.join(medium.formats)}."
            )
        for split, own in in_split.items():
            _check_held_out(split, own, trained)
        used = trained.union(*in_split.values())
        classes = [name for name in self.classes if name in used]
        _check_limits(classes)
        kept = {name: new for new, name in enumerate(classes)}
        index = {place: kept[name] for place, name in enumerate(self.classes) if name in kept}
        sets = [sorted(index[place] for place in places) for places in sets]
        if not self.multilabel:
            records["label"] = np.array(sets)[records["label"], 0]
            sets = [[place] for place in range(len(classes))]
        records["offset"] = records["length"].cumsum() - records["length"]
        return SampleIndex(records, np.concatenate(self.groups), classes, sets)

    def _label(self, sample: Sample) -> int:
        if sample.labels not in self.label_sets:
            for label in sorted(set(sample.labels) - self.places.keys()):
                alike = self._spelt.setdefault(label.casefold(), [])
                if len(alike) != 1:
                    alike.append(len(self.classes))
                    self.classes.append(label)
                self.places[label] = alike[-1]
            self.label_sets[sample.labels] = len(self.label_sets)
        return self.label_sets[sample.labels]


def _check_limits(classes: Sequence[str]) -> None:
    advice = "If that is a column of ids or of text, name the right one with `columns`."
    if len(classes) > MOST_CLASSES:
        raise DataError(
            f"There are {len(classes):,} classes, over the limit of {MOST_CLASSES:,}. {advice}"
        )
    if len(longest := max(classes, key=len, default="")) > LONGEST_NAME:
        raise DataError(
            f"The class {longest[:40]!r}... has a name of {len(longest):,} characters, over the "
            f"limit of {LONGEST_NAME}. {advice}"
        )


def _check_held_out(split: str, classes: set[str], trained: set[str]) -> None:
    """A class that training lacks is allowed, unless it looks like a slip."""
    strays, absent = sorted(classes - trained), sorted(trained - classes)
    for stray in strays[:NAMED]:
        hint = suggest(stray, absent[:1000]) if not any(map(str.isdigit, stray)) else ""
        if hint or classes.isdisjoint(trained):
            raise DataError(
                f"The class {stray!r} is in the {split} split but has no training samples."
                f"{hint or ' Nor has any other of its classes.'} Name the classes alike or, if "
                "those files have no labels, leave them out."
            )
