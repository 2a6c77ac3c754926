import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from mixcore.data.decode import decode
from mixcore.data.importer import import_dataset
from mixcore.data.photos import shrink, store_side, unpack
from mixcore.training.ranks import Ranks
from mixcore.training.task import Position, Shard
from support.images import photo, saved, write_files
from support.ranks import task_of


def grainy(seed, size):
    grain = np.random.default_rng(seed).normal(0, 12, (*size[::-1], 1))
    return Image.fromarray((np.asarray(photo(seed, size)) + grain).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize(
    ("size", "stored"),
    [
        ((500, 375), (500, 375)),
        ((1200, 900), (512, 384)),
        ((900, 1600), (333, 591)),
        ((4032, 3024), (504, 378)),
        ((8192, 80), (1024, 10)),
    ],
)
def test_a_photo_keeps_its_shape_within_a_bounded_size(size, stored):
    record, _, side = shrink(saved(photo(0, size), "JPEG", quality=98), 512)
    assert (unpack(record, 512).shape[1::-1], side) == (stored, max(size))


def test_a_small_plain_jpeg_is_not_compressed_again():
    data = saved(photo(0, (320, 240)), "JPEG")
    assert shrink(data, 512)[0] == data


def test_a_lossless_image_stays_lossless():
    image = grainy(0, (300, 200))
    np.testing.assert_array_equal(unpack(shrink(saved(image), 512)[0], 300), image)


@pytest.mark.parametrize("kind", ["turned", "cmyk", "grey", "transparent", "webp"])
def test_the_stored_photo_shows_what_a_prediction_sees(kind):
    image, exif = photo(0, (320, 240)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = {
        "turned": saved(image, "JPEG", exif=exif),
        "cmyk": saved(image.convert("CMYK"), "JPEG"),
        "grey": saved(image.convert("L"), "JPEG"),
        "transparent": saved(Image.merge("LA", image.split()[:2])),
        "webp": saved(image, "WEBP"),
    }[kind]
    stored = Image.fromarray(unpack(shrink(data, 512)[0], 240)).resize((200, 200))
    assert np.abs(np.asarray(stored, float) - decode(data, 200)[0]).mean() < 2


@pytest.mark.parametrize(
    ("needed", "original", "side"),
    [(100, 4000, 512), (490, 4000, 512), (2000, 500, 512), (700, 4000, 1024), (3000, 640, 1024)],
)
def test_one_store_serves_every_size_that_the_originals_have_no_more_for(needed, original, side):
    assert store_side(needed, original) == side


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    files = {
        f"{i % 2}/{i}.jpg": saved(grainy(i, (500, 375)), "JPEG", quality=95) for i in range(12)
    }
    import_dataset("test", write_files(folder / "images", files), [folder], folder / "store")
    return folder / "store"


@pytest.mark.parametrize("size", [96, 224, 448])
def test_the_import_leaves_nothing_to_prepare(store, size):
    task = task_of(Ranks(torch.device("cpu")), store, {"image_size": size})
    assert (store / task.cache.name).exists()


def test_a_training_crop_is_as_sharp_as_a_validation_image(store):
    spec = {"mix_method": "none", "start_size": 224, "val_fraction": 0.5}
    task = task_of(Ranks(torch.device("cpu")), store, spec)
    crops, _ = task.batch(Shard.whole(task.rows["train"]), Position(0, 1, 0))
    assert crops.diff().square().mean() >= task.plain(task.rows["val"]).diff().square().mean()


def test_held_out_photos_are_scored_on_the_pixels_that_predictions_get(store):
    task = task_of(Ranks(torch.device("cpu")), store, {})
    expected = [decode(task.store.originals[row], 224)[0] for row in task.rows["val"]]
    np.testing.assert_array_equal(task.pictures(task.rows["val"]), expected)
