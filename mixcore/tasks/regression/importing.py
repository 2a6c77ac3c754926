"""Importing images that are labelled with a number."""

import numpy as np
from numpy.typing import NDArray

from mixcore.data.decode import Pixels
from mixcore.data.importer.images import ImageFormat
from mixcore.data.importer.layouts.numbers import Numbers
from mixcore.data.importer.source import Source
from mixcore.data.store import Store
from mixcore.errors import DataError
from mixcore.runtime.storage import write_file
from mixcore.schemas.dataset import ImportReport
from mixcore.schemas.tasks import spell_number

TARGETS = "targets.bin"
"""Each sample's number, as a float64. The dataset's one class is the name of their column."""


def read_targets(store: Store) -> NDArray[np.float64]:
    return np.fromfile(store.folder / TARGETS, "<f8")


class MeasuredImages(ImageFormat):
    task, min_classes = "regression", 1

    @classmethod
    def accepts(cls, source: Source) -> bool:
        return isinstance(source.annotations, Numbers)

    def write_labels(self, store: Store, report: ImportReport) -> NDArray[np.uint64]:
        names = store.names(range(len(store.samples)))
        self.targets = targets = np.array([self.source.annotations[it] for it in names], "<f8")
        if targets.min() == targets.max():
            raise DataError(f"Every target is {targets[0]:g}, so there is nothing to learn.")
        write_file(store.folder / TARGETS, targets.tobytes())
        low, middle, high = map(spell_number, np.quantile(targets, [0, 0.5, 1]))
        report.notes.append(f"The targets run from {low} to {high}, and their median is {middle}.")
        return targets.view(np.uint64)

    def tile(self, store: Store, row: int, classes: str) -> tuple[Pixels, str]:
        return super().tile(store, row, spell_number(self.targets[row]))


FORMAT = MeasuredImages
