"""Small datasets, made on the spot."""

import numpy as np
from PIL import Image

from mixcore.data.importer import import_dataset


def picture(label, rng, side=12):
    """Noise, with a bright band whose place gives the label away."""
    pixels = rng.integers(0, 120, (side, side, 3), dtype=np.uint8)
    band = side // 4
    pixels[label * band : (label + 1) * band] += 130
    return pixels


def write_classes(folder, counts, seed=0, side=12, draw=picture):
    """`counts` maps each class's folder, such as "train/cat", to its number of images."""
    rng = np.random.default_rng(seed)
    labels = sorted({name.rpartition("/")[2].lower() for name in counts})
    for name, count in counts.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        label = labels.index(name.rpartition("/")[2].lower())
        for index in range(count):
            Image.fromarray(draw(label, rng, side)).save(folder / name / f"{index}.png")
    return folder


def imported(folder, counts, **options):
    """The store of a dataset made by `write_classes`."""
    write_classes(folder / "images", counts, **options)
    import_dataset("test", folder / "images", [folder], folder / "store")
    return folder / "store"
