"""Images of more than 8 bits, made on the spot."""

from io import BytesIO

import numpy as np
import tifffile

from mixcore.data.importer import import_dataset
from mixcore.data.store import Store
from support.images import write_files


def tiff(values, **options):
    usual = {"photometric": "rgb" if values.ndim == 3 else "minisblack"}
    tifffile.imwrite(file := BytesIO(), values, **usual | options)
    return file.getvalue()


def scans(base=21_000, step=90, dtype=np.uint16, count=12, side=16, seed=0):
    """Noise about `base`. In the class that comes last, a square is higher by `step`."""
    rng, found = np.random.default_rng(seed), {}
    for label in ("plain", "spot"):
        for index in range(count):
            values = rng.normal(0, 0.03, (side, side))
            values[4:10, 4:10] += label == "spot"
            found[f"{label}/{index:02}.tif"] = (base + step * values).astype(dtype)
    return found


def import_images(folder, images, write=tiff):
    """The store and the report's notes, of arrays or of files' bytes by name."""
    files = {name: it if isinstance(it, bytes | str) else write(it) for name, it in images.items()}
    found = import_dataset("set", write_files(folder / "set", files), [folder], folder / "store")
    assert not found["report"]["unreadable"]
    return Store(folder / "store"), " ".join(found["report"]["notes"])
