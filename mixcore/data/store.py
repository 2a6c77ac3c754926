"""An imported dataset on disk.

manifest.json     the format version, classes and pixel statistics
samples.bin       one SAMPLE record for each image
originals.bin     the image files, unchanged, one after another
names.jsonl       what each was called
pixels-224.bin    a cache: every image as 224 x 224 x 3 bytes
"""

import json
import shutil
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from pydantic import BaseModel

from mixcore.data.decode import Pixels, decode
from mixcore.data.source import SPLITS, Split
from mixcore.errors import DataError
from mixcore.processes import map_chunks
from mixcore.storage import atomic_write, check_version

VERSION = 1
MANIFEST, SAMPLES, ORIGINALS, NAMES = "manifest.json", "samples.bin", "originals.bin", "names.jsonl"
SAMPLE = np.dtype(
    [("split", "u1"), ("label", "<i4"), ("hash", "<u8"), ("offset", "<i8"), ("length", "<i8")]
)

Rows = NDArray[np.intp]


class Manifest(BaseModel):
    version: int = VERSION
    task: Literal["classification"] = "classification"
    classes: list[str]
    side: int
    """The median of the images' longer sides."""
    mean: list[float]
    std: list[float]
    flippable: bool


def cache_file(folder: Path, size: int) -> Path:
    return folder / f"pixels-{size}.bin"


def chunk_size(size: int) -> int:
    """Enough images to outweigh the cost of passing them to another process."""
    return min(max(2**20 // size**2, 1), 512)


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

    def split(self, val_fraction: float) -> dict[Split, Rows]:
        """The rows of each split. Where there is no validation split, one is held out of train.

        It takes the same share of each class. It depends on the images' content alone, so every
        job on a dataset is validated on the same samples, and copies of a file stay together.
        """
        rows = {name: np.flatnonzero(self.samples["split"] == i) for i, name in enumerate(SPLITS)}
        if len(rows["val"]) or not val_fraction:
            return rows
        train = rows["train"]
        labels, hashes = self.samples["label"][train], self.samples["hash"][train]
        order = np.lexsort((hashes, labels))
        held = []
        for members in np.split(hashes[order], np.cumsum(np.bincount(labels))[:-1]):
            wanted = members[: max(1, round(val_fraction * len(members)))]
            held.append(wanted[wanted != members[-1]])  # Each class keeps a sample to train on.
        is_held = np.isin(hashes, np.concatenate(held))
        return rows | {"train": train[~is_held], "val": train[is_held]}

    def pixels(self, size: int) -> Pixels:
        """Every image, memory-mapped as (N, size, size, 3). The first call decodes them."""
        path = cache_file(self.folder, size)
        if not path.exists():
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    self._decode_all(path, size)
        return np.asarray(np.memmap(path, np.uint8, "r")).reshape(-1, size, size, 3)

    def _decode_all(self, path: Path, size: int) -> None:
        for leftover in self.folder.glob(f".{path.name}.*"):
            leftover.unlink()
        needed, free = len(self.samples) * size * size * 3, shutil.disk_usage(self.folder).free
        if needed > free:
            raise DataError(
                f"At {size} px this dataset's cache takes {needed / 1e9:.1f} GB, and the storage "
                f"disk has {free / 1e9:.1f} GB free. Lower image_size, or free some space."
            )
        work = partial(_decode_originals, self.folder / ORIGINALS, size)
        spans = zip(self.samples["offset"], self.samples["length"], strict=True)
        with atomic_write(path) as file:
            for _, pixels in map_chunks(work, spans, chunk_size(size)):
                file.write(pixels)


def _decode_originals(path: Path, size: int, spans: list[tuple[int, int]]) -> bytes:
    with path.open("rb") as file:
        file.seek(spans[0][0])
        return b"".join(decode(file.read(length), size)[0].tobytes() for _, length in spans)
