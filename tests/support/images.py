"""Small datasets, made on the spot."""

from io import BytesIO

import numpy as np
from PIL import Image

from mixcore.data.caches import squares
from mixcore.data.importer import import_dataset


def picture(label, rng, side=12):
    """Noise, with a bright band whose place gives the label away."""
    pixels = rng.integers(0, 120, (side, side, 3), dtype=np.uint8)
    band = side // 4
    pixels[label * band : (label + 1) * band] += 130
    return pixels


def photo(seed, size=(96, 72)):
    """Smooth shapes, which unlike noise survive compression and resizing."""
    coarse = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size)


def saved(image, format="PNG", **options):
    image.save(buffer := BytesIO(), format, **options)
    return buffer.getvalue()


def write_files(folder, files):
    """`files` maps each path to its text or bytes, or to None for a small image of its own."""
    for seed, (name, content) in enumerate(files.items()):
        content = saved(photo(seed, (12, 12))) if content is None else content
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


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


def pixels_of(store, size):
    """Every image of a `Store`, through the cache that training reads."""
    cache = squares(size, store.manifest.decoding)
    cache.build(store.originals)
    return cache.array(store.folder)
