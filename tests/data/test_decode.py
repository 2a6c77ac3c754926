import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from mixcore.data.decode import decode, encode
from support.images import saved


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


def png(width, height, depth, colour, **chunks):
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0)
    parts = [name.encode() + data for name, data in {"IHDR": header, **chunks, "IEND": b""}.items()]
    framed = (struct.pack(f">I{len(p)}sI", len(p) - 4, p, zlib.crc32(p)) for p in parts)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(
    ("depth", "colour", "clear", "row"),
    [
        (2, 0, b"\0\1", b"\x40"),
        (4, 0, b"\0\5", b"\x50"),
        (8, 0, b"\0\5", b"\5\0"),
        (16, 0, b"\x20\0", b"\x20\0\0\0"),
        (8, 2, b"\0\5" * 3, b"\5\5\5\0\0\0"),
        (16, 2, b"\x20\0" * 3, b"\x20\0" * 3 + bytes(6)),
    ],
)
def test_a_colour_marked_transparent_shows_white(depth, colour, clear, row):
    data = png(2, 2, depth, colour, tRNS=clear, IDAT=zlib.compress((b"\0" + row) * 2))
    assert decode(data, 2)[0][0].tolist() == [[255] * 3, [0] * 3]


@pytest.mark.parametrize("side", [13_500, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(OSError, match="more than 180 million pixels"):
        decode(png(side, side, 8, 2, IDAT=b""), 8)


@pytest.mark.parametrize("white", [1, 255])
def test_floats_keep_their_range(white):
    image = Image.fromarray(np.tile(np.float32([0, 0.2 * white, white]), (3, 1)))
    assert decode(saved(image, "TIFF"), 3)[0][0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("format", ["GIF", "WEBP", "PNG", "TIFF", "MPO"])
def test_the_first_frame_is_read(format):
    first, second = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    pixels, _ = decode(saved(first, format, save_all=True, append_images=[second]), 4)
    np.testing.assert_allclose(pixels[0, 0], [255, 0, 0], atol=4)


def test_cmyk_becomes_rgb():
    pixels, _ = decode(saved(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG"), 4)
    np.testing.assert_allclose(pixels[0, 0], [0, 255, 255], atol=2)


def test_a_colour_profile_is_applied_unless_it_is_damaged():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    red = Image.new("RGB", (8, 8), "red")
    for profile, shown in ((srgb, [255, 0, 0]), (swapped, [0, 0, 255]), (b"junk", [255, 0, 0])):
        np.testing.assert_allclose(
            decode(saved(red, icc_profile=profile), 4)[0][0, 0], shown, atol=2
        )
