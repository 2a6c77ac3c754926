from functools import partial

import numpy as np
import pytest
from imagecodecs import png_encode
from PIL import Image

from mixcore.data.decode import decode
from mixcore.data.importer.survey import own_decoding
from mixcore.schemas.decoding import Decoding
from support.deep import import_images, scans, tiff
from support.images import photo, pixels_of, saved


def contrast(store):
    """How much brighter the square is in the last image than in the first, in the cache."""
    pixels = pixels_of(store, 16)[:, 5:9, 5:9].astype(float)
    return pixels[-1].mean() - pixels[0].mean()


@pytest.mark.parametrize(
    ("base", "step", "dtype"),
    [
        (21_000, 90, "u2"),
        (21_000, 90, ">u2"),
        (-900, 120, "i2"),
        (-90, 60, "i1"),
        (100, 800, "u2"),
        (3 * 10**9, 200, "u4"),
        (-(10**9), 200, "i4"),
        (290, 4, "f2"),
        (291.5, 0.2, "f4"),
        (0, 1e-12, "f4"),
        (1e9, 1e-3, "f8"),
    ],
)
def test_a_narrow_range_keeps_its_contrast(tmp_path, base, step, dtype):
    store, notes = import_images(tmp_path, scans(base, step, dtype, count=40))
    assert contrast(store) > 150
    assert "are read as black to white" in notes
    assert len(list(store.folder.glob("pixels-*.bin"))) == 1
    np.testing.assert_array_equal(store.picture(79, 16), pixels_of(store, 16)[79])
    assert store.manifest.std[0] > 0.1


@pytest.mark.parametrize("base", [300, 21_000])
@pytest.mark.parametrize(
    "write",
    [
        png_encode,
        partial(tiff, compression="lzw"),
        lambda it: tiff(np.moveaxis(it, 2, 0), planarconfig="separate"),
        lambda it: tiff(it.astype("f4")),
        lambda it: tiff(np.dstack([it] * 4), photometric="minisblack", planarconfig="contig"),
        lambda it: tiff(np.dstack([it, it[..., 0]]), extrasamples=["assocalpha"]),
        lambda it: b"P6 16 16 65535\n" + it.astype(">u2").tobytes(),
    ],
)
def test_deep_colour_keeps_its_low_byte_and_its_order(tmp_path, write, base):
    images = {
        name: np.dstack([it, np.full_like(it, base), np.full_like(it, base + 45)])
        for name, it in scans(base).items()
    }
    red, green, blue = pixels_of(import_images(tmp_path, images, write)[0], 16)[-1, 6, 6]
    assert red > 200 > blue > 80 > green


@pytest.mark.parametrize(
    ("mark", "dtype"),
    [
        (0, "u2"),
        (65535, "u2"),
        (-1, "i2"),
        (-9999, "f4"),
        (np.nan, "f4"),
        (np.inf, "f4"),
        (-3.4e38, "f4"),
    ],
)
def test_no_data_over_much_of_each_image_is_no_part_of_the_range(tmp_path, mark, dtype):
    images = scans(dtype=dtype)
    for values in images.values():
        values[11:] = mark
    store, notes = import_images(tmp_path, images)
    assert contrast(store) > 150
    assert ": 24, such as plain/00.tif" in notes


def test_a_tagged_no_data_value_is_black(tmp_path):
    images = scans()
    for values in images.values():
        values[11:] = 55_555
    write = partial(tiff, extratags=[(42113, "s", 0, "55555")])
    store, _ = import_images(tmp_path, images, write)
    assert contrast(store) > 150
    assert not pixels_of(store, 16)[:, 11:].any()


@pytest.mark.parametrize("seed", range(5))
def test_hot_pixels_and_one_wild_image_are_clipped_and_counted(tmp_path, seed):
    rng = np.random.default_rng(seed)
    base, step = rng.integers(2000, 30_000), rng.integers(40, 400)
    images = scans(base, step, seed=seed)
    for values in list(images.values())[:7]:
        values[12, rng.integers(16, size=3)] = rng.integers(50_000, 65_000, 3)
    images["spot/03.tif"] = rng.integers(65_000, size=(16, 16), dtype=np.uint16)
    store, notes = import_images(tmp_path, images)
    assert contrast(store) > 120
    assert "which are clipped: 8," in notes


def test_a_small_spot_in_a_rare_class_sets_the_range(tmp_path):
    images = {name: it for name, it in scans(count=60, side=96).items() if "plain" in name}
    images["spot/0.tif"] = spot = images["plain/00.tif"].copy()
    spot[40:42, 50:52] = 24_000
    store, notes = import_images(tmp_path, images)
    assert store.manifest.decoding.value_range[1] == 24_000
    assert "clipped" not in notes


def test_validation_images_do_not_move_the_range(tmp_path):
    splits = {"train": scans(), "val": scans(40_000, count=2)}
    images = {f"{split}/{name}": it for split in splits for name, it in splits[split].items()}
    store, notes = import_images(tmp_path, images)
    assert store.manifest.decoding.value_range[1] < 21_200
    assert "which are clipped: 4," in notes


@pytest.mark.parametrize(("white", "dtype"), [(65535, "u2"), (4095, "u2"), (255, "u2"), (1, "f4")])
def test_one_picture_looks_the_same_at_eight_bits_and_at_more(tmp_path, white, dtype):
    grey = np.asarray(photo(0, (16, 16)).convert("L"))
    images = {"a/0.tif": grey, "b/0.tif": (grey / 255 * white).astype(dtype)}
    store, notes = import_images(tmp_path, images)
    np.testing.assert_allclose(pixels_of(store, 16)[1, ..., 0], grey, atol=1)
    np.testing.assert_array_equal(pixels_of(store, 16)[0, ..., 0], grey)
    assert "more than 8 bits: 1 of 2" in notes


def test_floats_and_integers_on_different_scales_each_get_a_range(tmp_path):
    grey = np.asarray(photo(0, (16, 16)).convert("L")) / 255
    images = {"a/0.tif": grey.astype("f4"), "b/0.tif": (grey * 65535).astype("u2")}
    floats, integers = pixels_of(import_images(tmp_path, images)[0], 16)
    np.testing.assert_allclose(floats, integers, atol=1)
    assert floats.std() > 20


@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_images_of_one_value_import(tmp_path, value):
    images = dict.fromkeys(["a/0.tif", "b/0.tif"], np.full((8, 8), value, "f4"))
    low, high = import_images(tmp_path, images)[0].manifest.decoding.value_range
    assert low < high


@pytest.mark.parametrize("infrared", [(0, 1), (10, 90), (60, 256)])
@pytest.mark.parametrize(
    "write", [tiff, partial(tiff, extrasamples=["assocalpha"]), lambda it: png_encode(it)]
)
def test_a_fourth_band_that_is_no_transparency_leaves_the_colours(tmp_path, write, infrared):
    colour = np.asarray(photo(1, (16, 16)))
    band = np.random.default_rng(0).integers(*infrared, (16, 16), dtype=np.uint8)
    images = dict.fromkeys(["a/0.tif", "b/0.tif"], np.dstack([colour, band]))
    store, notes = import_images(tmp_path, images, write)
    np.testing.assert_array_equal(pixels_of(store, 16)[0], colour)
    assert "alpha band is dropped" in notes


@pytest.mark.parametrize(("colour", "inside", "outside"), [(None, 255, 0), (0, 200, 20)])
def test_cut_outs_and_drawings_in_alpha_stay_on_white(tmp_path, colour, inside, outside):
    pixels = np.array(photo(1, (16, 16)).convert("RGBA"))
    if colour is not None:
        pixels[:] = colour
    pixels[..., 3] = outside
    pixels[6:9, 6:9, 3] = inside
    store, _ = import_images(tmp_path, dict.fromkeys(["a/0.png", "b/0.png"], pixels), png_encode)
    assert pixels_of(store, 16)[0, 0].min() == 255 - outside
    assert b"decoding" not in (store.folder / "manifest.json").read_bytes()


def test_dropped_bands_and_frames_are_counted(tmp_path):
    first, second = photo(0, (16, 16)), photo(1, (16, 16))
    five = np.dstack([first, second])[..., :5]
    images = {
        "a/bands.tif": tiff(five, photometric="minisblack", planarconfig="contig"),
        "b/film.gif": saved(first, "GIF", save_all=True, append_images=[second]),
        "b/pages.tif": saved(first, "TIFF", save_all=True, append_images=[second]),
    }
    store, notes = import_images(tmp_path, images)
    np.testing.assert_array_equal(pixels_of(store, 16)[0], first)
    assert "the first of two: 1, such as a/bands.tif" in notes
    assert "only the first is used: 2, such as b/film.gif" in notes


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_scaled_image_is_turned_upright(format):
    values = np.full((8, 8), 5000, np.uint16)
    values[:, :4] = 5100
    exif = Image.Exif()
    exif[0x0112] = 6
    data = saved(Image.fromarray(values), format, exif=exif)
    assert decode(data, 8, own_decoding(data))[0][:, 0, 0].tolist() == [255] * 4 + [0] * 4


def test_a_scaled_png_keeps_its_transparent_value():
    data = saved(Image.fromarray(np.uint16([[9, 5000]] * 2)), transparency=9)
    assert decode(data, 2, Decoding(value_range=(5000, 5100)))[0][0, :, 0].tolist() == [255, 0]
