import numpy as np
import pytest
from PIL import Image, ImageDraw

from mixcore.data.importer import import_dataset
from mixcore.data.importer.duplicates import find_copies, sketch
from mixcore.data.importer.lookalikes import Images
from mixcore.data.store import Store
from support.images import photo, saved, write_files


def clusters(images):
    pixels = np.array([np.asarray(image.convert("RGB")) for image in images])
    # Every file has a size of its own, so that only the pixels can tell them apart.
    files = Images(pixels.__getitem__, lambda row: saved(Image.new("L", (row + 1, 1))))
    return find_copies(np.arange(len(pixels)), sketch(pixels), files, lambda *progress: None)


def test_the_worst_duplicates_come_first(top, load):
    files = {f"train/{'ab'[n % 2]}/{n}.png": saved(photo(n)) for n in range(8)}
    files["train/a/again.png"] = files["train/a/0.png"]
    files["train/a/relabelled.jpg"] = saved(photo(1), "JPEG", quality=60)
    files["test/a/leaked.webp"] = saved(photo(2).resize((64, 48)), "WEBP")
    write_files(top, files)
    found = load()["report"]["duplicates"]
    sets = [sorted(file["name"] for file in each["files"]) for each in found.pop("sets")]
    assert sets == [
        ["test/a/leaked.webp", "train/a/2.png"],
        ["train/a/relabelled.jpg", "train/b/1.png"],
        ["train/a/0.png", "train/a/again.png"],
    ]
    assert found == {
        "exact": 1,
        "near": 2,
        "total_sets": 3,
        "across_splits": 1,
        "conflicting_labels": 1,
    }


def test_near_duplicates_stay_on_one_side(tmp_path, top, load):
    files = {
        f"{'ab'[n % 2]}/{n}-{width}.jpg": saved(photo(n).resize((width, width * 3 // 4)), "JPEG")
        for n in range(20)
        for width in (80, 96, 160)
    }
    write_files(top, files)
    load()
    store = Store(tmp_path / "store")
    held = [name.partition("-")[0] for name in store.names(store.split(0.2)["val"])]
    assert (len(held), len(set(held))) == (12, 4)


def test_handwritten_digits_are_not_copies(tmp_path):
    assert import_dataset("digits", None, [], tmp_path)["report"]["duplicates"]["total_sets"] == 0


@pytest.mark.parametrize("kind", ["grain", "specks", "marks on one photo"])
def test_images_that_are_only_alike_are_not_copies(kind):
    rng, images = np.random.default_rng(0), []
    for n in range(25):
        image = Image.fromarray(rng.integers(250, 254, (128, 128), dtype=np.uint8))
        left, top = 10 + n % 5 * 22, 10 + n // 5 * 22
        if kind != "grain":
            image = (
                image if kind == "specks" else photo(0, (128, 128)).point(lambda v: v // 2 + 120)
            )
            ImageDraw.Draw(image).rectangle((left, top, left + 4, top + 4), "black")
        images.append(image)
    assert len(set(clusters(images))) == 25


def test_small_changes_do_not_chain():
    frames = [Image.blend(photo(0, (64, 64)), photo(1, (64, 64)), n / 300) for n in range(60)]
    others = [photo(seed, (64, 64)) for seed in range(2, 200)]
    assert 1 < np.bincount(clusters(frames + others)).max() < 50
