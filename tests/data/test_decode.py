from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from mixcore.data.decode import decode, encode


def saved(image, format="PNG", **options):
    image.save(buffer := BytesIO(), format, **options)
    return buffer.getvalue()


def test_exif_orientation_is_applied():
    stored = np.zeros((16, 16, 3), np.uint8)
    stored[:, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels, _ = decode(saved(Image.fromarray(stored), "JPEG", exif=exif), 16)
    assert pixels[:7].min() > 240
    assert pixels[9:].max() < 15


def test_sixteen_bit_grey_keeps_its_range():
    image = Image.fromarray(np.tile(np.array([0, 32768, 65535], np.uint16), (3, 1)))
    assert decode(saved(image), 3)[0][0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_transparency_shows_white(mode):
    assert (decode(saved(Image.new(mode, (4, 4))), 4)[0] == 255).all()


@pytest.mark.parametrize("shape", [(5, 5), (5, 5, 3)])
def test_arrays_survive_encoding(shape):
    array = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    assert (decode(encode(array), 5)[0] == array.reshape(5, 5, -1)).all()


def test_the_side_is_that_of_the_original():
    pixels, side = decode(saved(Image.new("RGB", (640, 480)), "JPEG"), 32)
    assert (pixels.shape, side) == ((32, 32, 3), 640)
