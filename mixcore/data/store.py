"""An imported dataset on disk.

manifest.json     the format version, classes and pixel statistics
samples.bin       one SAMPLE record for each image
originals.bin     the image files, unchanged, one after another
names.jsonl       what each was called
kin.bin           a key for each, shared by copies and by a group's members (not in format 1)
label-sets.json   multi-label and detection: the lists of classes that a record's label indexes
boxes.bin         detection only: every box, image by image
extents.bin       detection only: each image's size and number of boxes
pixels-224.bin    a cache: every image as 224 x 224 x 3 bytes
waves-R-N.bin     a cache: every sound as N int16 values at R Hz
"""

import json
import math
import shutil
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy import sparse

from mixcore.data.boxes.table import BoxTable
from mixcore.data.decode import Pixels, decode
from mixcore.data.holdout import hold_out, hold_out_format_1
from mixcore.data.sound import Clip, Wave, decode_sound
from mixcore.data.source import SPLITS, Split
from mixcore.errors import DataError
from mixcore.processes import map_chunks
from mixcore.storage import atomic_write, check_version

VERSION = 2
MANIFEST, SAMPLES, ORIGINALS, NAMES = "manifest.json", "samples.bin", "originals.bin", "names.jsonl"
KIN, LABEL_SETS = "kin.bin", "label-sets.json"
SAMPLE = np.dtype(
    [("split", "u1"), ("label", "<i4"), ("hash", "<u8"), ("offset", "<i8"), ("length", "<i8")]
)

Rows = NDArray[np.intp]


class Manifest(BaseModel):
    version: int = VERSION
    task: Literal["classification", "multilabel", "speech", "detection"] = "classification"
    multilabel: bool = False
    classes: list[str]
    side: int
    """The median of the images' longer sides, or the side that suits the sounds' spectrograms."""
    mean: list[float]
    std: list[float]
    flippable: bool
    clip: Clip | None = None
    """For sounds: the rate and the length that suit them."""


def pixel_cache(size: int) -> str:
    return f"pixels-{size}.bin"


def chunk_size(bytes_each: int) -> int:
    """Enough samples to outweigh the cost of passing them to another process."""
    return min(max(3 * 2**20 // bytes_each, 1), 512)


def membership(label_sets: Sequence[Sequence[int]], classes: int) -> sparse.csr_array:
    """A row for each set, and a column for each class. One more column marks the empty set."""
    filled = [members or [classes] for members in label_sets]
    starts = np.cumsum([0, *map(len, filled)])
    parts = np.ones(starts[-1], np.int64), np.fromiter(chain(*filled), np.int64), starts
    return sparse.csr_array(parts, (len(filled), classes + 1))


def read_names(folder: Path, rows: Iterable[int]) -> list[str]:
    order = [int(row) for row in rows]
    wanted = set(order)
    with (folder / NAMES).open("rb") as file:
        found = {row: json.loads(line) for row, line in enumerate(file) if row in wanted}
    return [found[row] for row in order]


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
        check_version("The dataset", manifest["version"], VERSION)
        self.manifest = Manifest.model_validate(manifest)
        self.samples = np.memmap(folder / SAMPLES, SAMPLE, "r")

    def labels(self) -> NDArray[Any]:
        """Class indices as (N,) int64 or, for a multi-label dataset, (N, classes) booleans."""
        labels = np.array(self.samples["label"], np.int64)
        if not self.manifest.multilabel:
            return labels
        table: NDArray[np.bool_] = self._label_sets.astype(bool)[labels, :-1].toarray()
        return table

    @cached_property
    def boxes(self) -> BoxTable:
        return BoxTable(self.folder)

    def kin(self) -> NDArray[np.uint64]:
        """A key for each sample, shared by its copies and its group."""
        if self.manifest.version == 1:
            return np.asarray(self.samples["hash"])
        return np.fromfile(self.folder / KIN, "<u8")

    def names(self, rows: Iterable[int]) -> list[str]:
        return read_names(self.folder, rows)

    def original(self, row: int) -> bytes:
        with (self.folder / ORIGINALS).open("rb") as file:
            file.seek(self.samples["offset"][row])
            return file.read(self.samples["length"][row])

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
                held = self._hold_out(name, train, fraction * (whole / len(train)))
                rows |= {"train": train[~held], name: train[held]}
        return rows

    def _hold_out(self, split: Split, train: Rows, fraction: float) -> NDArray[np.bool_]:
        labels, keys = self.samples["label"][train], self.kin()[train]
        if self.manifest.version == 1 and split == "val":
            return hold_out_format_1(keys, labels, fraction)
        return hold_out(keys, self._label_sets[labels], fraction)

    @cached_property
    def _label_sets(self) -> sparse.csr_array:
        classes = len(self.manifest.classes)
        if not self.manifest.multilabel:
            return membership([[place] for place in range(classes)], classes)
        return membership(json.loads((self.folder / LABEL_SETS).read_bytes()), classes)

    def picture(self, row: int, size: int) -> Pixels:
        """A sample as it is shown to a person."""
        if not self.manifest.clip:
            return decode(self.original(row), size)[0]
        from mixcore.data.spectrogram import picture  # Images need no torch.

        return picture(self.original(row), self.manifest.clip, size)

    def pixels(self, size: int) -> Pixels:
        """Every image, memory-mapped as (N, size, size, 3). The first call decodes them."""
        return self.cached(pixel_cache(size), partial(_pixels, size), (size, size, 3), np.uint8)

    def waves(self, clip: Clip) -> Wave:
        name = f"waves-{clip.rate}-{clip.length}.bin"
        return self.cached(name, partial(decode_sound, clip=clip), (clip.length,), np.int16)

    def cached(
        self, name: str, read: Callable[[bytes], NDArray[Any]], shape: tuple[int, ...], dtype: type
    ) -> NDArray[Any]:
        """What `read` gives for every sample's file, kept on disk and memory-mapped."""
        path = self.folder / name
        if not path.exists():
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    self._decode_all(path, read, math.prod(shape) * np.dtype(dtype).itemsize)
        return np.asarray(np.memmap(path, dtype, "r")).reshape(-1, *shape)

    def _decode_all(self, path: Path, read: Callable[[bytes], NDArray[Any]], each: int) -> None:
        for leftover in self.folder.glob(f".{path.name}.*"):
            leftover.unlink()
        needed, free = len(self.samples) * each, shutil.disk_usage(self.folder).free
        if needed > free:
            raise DataError(
                f"This dataset's cache takes {needed / 1e9:.1f} GB, and the storage disk has "
                f"{free / 1e9:.1f} GB free. Lower image_size or clip_seconds, or free some space."
            )
        work = partial(_decode_originals, self.folder / ORIGINALS, read)
        spans = zip(self.samples["offset"], self.samples["length"], strict=True)
        with atomic_write(path) as file:
            for _, decoded in map_chunks(work, spans, chunk_size(each)):
                file.write(decoded)


def _pixels(size: int, data: bytes) -> Pixels:
    return decode(data, size)[0]


def _decode_originals(
    path: Path, read: Callable[[bytes], NDArray[Any]], spans: list[tuple[int, int]]
) -> bytes:
    with path.open("rb") as file:
        file.seek(spans[0][0])
        return b"".join(read(file.read(length)).tobytes() for _, length in spans)
