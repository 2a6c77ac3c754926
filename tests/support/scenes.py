"""Separate pictures that look alike."""

import numpy as np
from PIL import Image, ImageDraw

from support.images import photo


def _noisy(pixels, rng, level=3):
    pixels = np.asarray(pixels, float)
    return Image.fromarray((pixels + rng.normal(0, level, pixels.shape)).clip(0, 255).astype("u1"))


def frame(rng):
    return _noisy(np.asarray(photo(0, (160, 160))) * rng.uniform(0.98, 1.02), rng)


def shaken_frame(rng):
    left, top = rng.integers(3, size=2)
    return _noisy(photo(0, (200, 200)).crop((left, top, left + 192, top + 192)), rng)


def form(rng):
    draw = ImageDraw.Draw(image := Image.new("L", (240, 320), 250))
    for top in range(20, 300, 40):
        draw.rectangle((15, top, 225, top + 28), outline=0)
    draw.text((120, 108), str(rng.integers(10**7)), 110)
    return image


def radiograph(rng):
    tissue = Image.fromarray(rng.normal(0, 2, (9, 9)).astype("f4")).resize((160, 160))
    return _noisy(np.asarray(photo(1, (160, 160)).convert("L")) + np.asarray(tissue), rng, 4)


def blank(rng):
    return _noisy(np.full((96, 96), 240), rng, 2)
