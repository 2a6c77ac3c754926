"""An imported dataset on disk.

manifest.json     the format version, classes and pixel statistics
samples.bin       one SAMPLE record for each image
originals.bin     the image files, unchanged, one after another
originals-N.bin   hard links to other imports' originals, for the files that they share (format 3)
names.jsonl       what each was called
kin.bin           a key for each, shared by copies and by a group's members (not in format 1)
sketches.bin      each image as 8 x 8 grey levels, by which its copies are found (format 3)
label-sets.json   where a sample has several classes: the lists that a record's label indexes

`caches.py` describes the files that are made from these. A task may add files of its own.
"""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mixcore.data.decode import Pixels
from mixcore.data.holdout import hold_out, hold_out_format_1
from mixcore.data.packed import PackedFiles
from mixcore.errors import DataError
from mixcore.runtime.storage import check_version
from mixcore.schemas.dataset import FORMAT_VERSION, SPLITS, Manifest, Split
from mixcore.schemas.tasks import task_module

MANIFEST, SAMPLES, ORIGINALS, NAMES = "manifest.json", "samples.bin", "originals.bin", "names.jsonl"
GROUP_KEYS, LABEL_SETS = "kin.bin", "label-sets.json"
SKETCHES = "sketches.bin"
SAMPLE = np.dtype(
    [("split", "u1"), ("label", "<i4"), ("hash", "<u8"), ("offset", "<i8"), ("length", "<i8")]
)

Rows = NDArray[np.intp]


def membership(label_sets: Sequence[Sequence[int]], classes: int) -> sparse.csr_array:
    """A row for each set, and a column for each class. One more column marks the empty set."""
    filled = [members or [classes] for members in label_sets]
    starts = np.cumsum([0, *map(len, filled)])
    parts = np.ones(starts[-1], np.int64), np.fromiter(chain(*filled), np.int64), starts
    return sparse.csr_array(parts, (len(filled), classes + 1))


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
        except FileNotFoundError:
            raise DataError(
                f"The dataset's files are not in {folder}. The API and its workers must share "
                "one storage folder, MIXCORE_STORAGE."
            ) from None
        check_version("The dataset", manifest["version"], FORMAT_VERSION)
        self.manifest = Manifest.model_validate(manifest)
        self.samples = np.memmap(folder / SAMPLES, SAMPLE, "r")

    def labels(self) -> NDArray[Any]:
        """Class indices as (N,) int64 or, for a multi-label dataset, (N, classes) booleans."""
        labels = np.array(self.samples["label"], np.int64)
        if not self.manifest.multilabel:
            return labels
        table: NDArray[np.bool_] = self._label_sets.astype(bool)[labels, :-1].toarray()
        return table

    def group_keys(self) -> NDArray[np.uint64]:
        """A key for each sample, shared by its copies and its group."""
        if self.manifest.version == 1:
            return np.asarray(self.samples["hash"])
        return np.fromfile(self.folder / GROUP_KEYS, "<u8")

    def names(self, rows: Iterable[int]) -> list[str]:
        order = [int(row) for row in rows]
        wanted = set(order)
        with (self.folder / NAMES).open("rb") as file:
            found = {row: json.loads(line) for row, line in enumerate(file) if row in wanted}
        return [found[row] for row in order]

    @cached_property
    def originals(self) -> PackedFiles:
        samples = np.asarray(self.samples)
        return PackedFiles(self.folder / ORIGINALS, samples["offset"], samples["length"])

    def split(self, val_fraction: float, test_fraction: float = 0.0) -> dict[Split, Rows]:
        """The rows of each split. One that the dataset lacks is held out of train.

        It takes the same share of each class. It depends on the images' content alone, so every
        job on a dataset is validated on the same samples, and copies and groups stay together.
        """
        rows = {name: np.flatnonzero(self.samples["split"] == i) for i, name in enumerate(SPLITS)}
        whole = len(rows["train"])
        fractions: dict[Split, float] = {"val": val_fraction, "test": test_fraction}
        for name, fraction in fractions.items():
            if fraction and not len(rows[name]):
                train = rows["train"]
                held = self.hold_out(name, train, fraction * (whole / len(train)))
                rows |= {"train": train[~held], name: train[held]}
        return rows

    def hold_out(self, split: Split, train: Rows, fraction: float) -> NDArray[np.bool_]:
        """Which of the rows `train` go to `split`."""
        labels, keys = self.samples["label"][train], self.group_keys()[train]
        if self.manifest.version == 1 and split == "val":
            return hold_out_format_1(keys, labels, fraction)
        return hold_out(keys, self._label_sets[labels], fraction, self.manifest.version >= 3)

    @cached_property
    def _label_sets(self) -> sparse.csr_array:
        classes = len(self.manifest.classes)
        if not self.manifest.multilabel:
            return membership([[place] for place in range(classes)], classes)
        return membership(json.loads((self.folder / LABEL_SETS).read_bytes()), classes)

    def picture(self, row: int, size: int) -> Pixels:
        """A sample as it is shown to a person."""
        sample_format = task_module(self.manifest.task, "importing").FORMAT
        pixels: Pixels = sample_format.picture(self, row, size)
        return pixels
