"""Images of a bar, labelled with its length."""

import numpy as np
from PIL import Image


def write_bars(folder, count):
    folder.mkdir(parents=True)
    rng, rows = np.random.default_rng(0), ["file,length"]
    for index in range(count):
        pixels, length = rng.integers(0, 30, (16, 16), np.uint8), rng.integers(1, 16)
        pixels[4:12, :length] += 200
        Image.fromarray(pixels).save(folder / f"{index}.png")
        rows.append(f"{index}.png,{50_000 + 1000.5 * length}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder
