"""The datasets that rows train on: imported, drawn from a larger one, or made up."""

import random
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Inputs
from mixcore.data import caches
from mixcore.data.importer import import_dataset
from mixcore.data.photos import USUAL_SIDE
from mixcore.data.store import GROUP_KEYS, MANIFEST, NAMES, ORIGINALS, SAMPLES, Store
from mixcore.schemas.recipe import SMALL_SIDE

STAND_INS = {"cifar": ((32, 32), 10, 2000, "png"), "flowers": ((500, 375), 5, 640, "jpg")}
"""The size, the classes, the training images of each, and the format."""


def imported(inputs: Inputs, name: str) -> Path:
    if not (inputs.scratch / name).exists():
        import_dataset(name, inputs[name], [inputs[name]], inputs.scratch / name)
    return inputs.scratch / name


def repeated(store: Path, copies: int) -> Path:
    """A store with every sample so many times over, and as many copies of it in its cache."""
    small, folder = Store(store), store.with_name(f"{store.name}-repeated")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    np.tile(small.samples, copies).tofile(folder / SAMPLES)
    for name in (GROUP_KEYS, NAMES):
        (folder / name).write_bytes((store / name).read_bytes() * copies)
    for name in (MANIFEST, ORIGINALS):
        (folder / name).symlink_to(store / name)
    side = small.manifest.side
    cache = caches.photos(USUAL_SIDE) if side > SMALL_SIDE else caches.squares(side)
    files = cache.files(store, len(small.samples))
    with cache.writing(folder) as append:
        for _ in range(copies):
            append([files[row] for row in range(len(files))])
    return folder


def stand_in(name: str, target: Path) -> Path:
    """Grainy shapes, which cost about as much to read as the real images and teach nothing."""
    size, classes, count, suffix = STAND_INS[name]
    rng = np.random.default_rng(0)
    grain = rng.normal(0, 6, (*size[::-1], 1)).astype(np.int16)
    for split, files in {"train": count, "test": count // 20}.items():
        for label in range(classes):
            (folder := target / split / f"class-{label}").mkdir(parents=True)
            for index in range(files):
                shapes = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)).resize(size)
                pixels = (np.asarray(shapes) + grain).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(folder / f"{index}.{suffix}", quality=90)
    return target


def sample(source: Path, target: Path, splits: dict[str, int]) -> Path:
    """For each split, so many files from each of the class folders in `source`."""
    for folder in filter(Path.is_dir, source.iterdir()):
        chosen = iter(random.Random(0).sample(sorted(folder.iterdir()), sum(splits.values())))
        for split, count in splits.items():
            (target / split / folder.name).mkdir(parents=True)
            for photo in islice(chosen, count):
                shutil.copy(photo, target / split / folder.name)
    return target
