"""Importing 12-megapixel photos, against one pass of torchvision's ImageFolder over them."""

import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.harness import Comparison, Contender, Inputs, Sample
from mixcore.data.importer import import_dataset
from mixcore.runtime.resources import cores

WIDTH, HEIGHT, PER_CLASS = 4032, 3024, 24
PEER_SIZE = 224


def importing(inputs: Inputs) -> Iterator[Comparison]:
    photos, store = inputs.scratch / "photos", inputs.scratch / "store"
    sizes = _write(inputs["flowers"], photos)

    def peer() -> None:
        resize = transforms.Resize((PEER_SIZE,) * 2, transforms.InterpolationMode.BICUBIC)
        images = datasets.ImageFolder(
            photos, transforms.Compose([resize, transforms.PILToTensor()])
        )
        for _ in DataLoader(images, batch_size=4, num_workers=cores()):
            pass

    def contender(work: Callable[[], object]) -> Contender:
        def run() -> Sample:
            began = time.perf_counter()
            work()
            seconds = time.perf_counter() - began
            shutil.rmtree(store, ignore_errors=True)
            return {"images/s": len(sizes) / seconds}

        return run

    yield Comparison(
        f"{len(sizes)} JPEGs of 12 megapixels and {np.mean(sizes) / 1e6:.1f} MB",
        {
            "ImageFolder": contender(peer),
            "mixcore": contender(lambda: import_dataset("photos", photos, [photos], store)),
        },
    )


def _write(flowers: Path, photos: Path) -> list[int]:
    """Enlarged photos are smooth and quick to decode, so they get a sensor's grain."""
    grain = np.random.default_rng(0).normal(0, 4, (HEIGHT, WIDTH, 1)).round().astype(np.int16)
    sizes = []
    for folder in sorted(filter(Path.is_dir, flowers.iterdir())):
        (photos / folder.name).mkdir(parents=True)
        for path in sorted(folder.glob("*.jpg"))[:PER_CLASS]:
            large = np.asarray(Image.open(path).convert("RGB").resize((WIDTH, HEIGHT)))
            photo = photos / folder.name / path.name
            Image.fromarray((large + grain).clip(0, 255).astype(np.uint8)).save(photo, quality=92)
            sizes.append(photo.stat().st_size)
    return sizes
