import json
import shutil
from hashlib import blake2b

import numpy as np
import pytest
from PIL import Image

from mixcore.data.decode import decode, encode
from mixcore.data.importer import import_dataset
from mixcore.data.store import SAMPLE, Store
from mixcore.errors import StorageError
from support.images import imported, photo, pixels_of, saved, write_classes, write_files


def test_a_new_size_is_decoded_once_and_from_the_originals(tmp_path):
    store = Store(imported(tmp_path, {"a": 2, "b": 2}, side=300))
    original = np.asarray(Image.open(tmp_path / "images/b/1.png"))
    shutil.rmtree(tmp_path / "images")
    np.testing.assert_array_equal(pixels_of(store, 300)[3], original)
    (store.folder / "originals.bin").unlink()
    assert pixels_of(store, 300).shape == (4, 300, 300, 3)


def test_statistics_come_from_train(tmp_path):
    store = Store(imported(tmp_path, {"train/a": 5, "train/b": 5, "test/a": 5}))
    pixels = pixels_of(store, 12)[:10] / 255
    assert store.manifest.mean == pytest.approx(pixels.mean((0, 1, 2)), abs=1e-3)
    assert store.manifest.std == pytest.approx(pixels.std((0, 1, 2)), abs=1e-3)


def test_validation_takes_a_share_of_each_class_and_leaves_each_something(tmp_path):
    store = Store(imported(tmp_path, {"a": 50, "b": 20, "c": 2, "d": 1}))
    rows = store.split(0.1)
    assert np.bincount(store.samples["label"][rows["val"]], minlength=4).tolist() == [5, 2, 1, 0]
    assert sorted([*rows["train"], *rows["val"]]) == list(range(73))


def test_copies_of_a_file_stay_on_one_side(tmp_path):
    images = write_classes(tmp_path / "images", {"a": 15, "b": 15})
    for path in list(images.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    import_dataset("test", images, [tmp_path], tmp_path / "store")
    store = Store(tmp_path / "store")
    train, val = (store.samples["hash"][store.split(0.1)[name]] for name in ("train", "val"))
    assert len(val) == 8
    assert not set(train) & set(val)


def test_a_newer_format_is_refused(tmp_path):
    manifest = imported(tmp_path, {"a": 1, "b": 1}) / "manifest.json"
    manifest.write_text(json.dumps({"version": 99}))
    with pytest.raises(StorageError, match="Upgrade mixcore"):
        Store(manifest.parent)


def test_a_test_split_is_held_out_without_moving_validation(tmp_path):
    store = Store(imported(tmp_path, {"a": 50, "b": 20}))
    rows = store.split(0.1, 0.2)
    np.testing.assert_array_equal(rows["val"], store.split(0.1)["val"])
    assert np.bincount(store.labels()[rows["test"]]).tolist() == [10, 4]
    assert sorted(np.concatenate(list(rows.values()))) == list(range(70))


def test_a_store_in_format_1_opens_whole_with_the_split_it_had(tmp_path):
    shades = [*range(40), 3, 3, 24, 25, 26]
    files = [encode(np.full((4, 4), shade, np.uint8)) for shade in shades]
    records = np.zeros(45, SAMPLE)
    assert records.itemsize == 29
    records["label"] = np.arange(45) % 3
    records["hash"] = [int.from_bytes(blake2b(file, digest_size=8).digest()) for file in files]
    records["length"], records["offset"] = len(files[0]), np.arange(45) * len(files[0])
    records.tofile(tmp_path / "samples.bin")
    (tmp_path / "originals.bin").write_bytes(b"".join(files))
    (tmp_path / "names.jsonl").write_text("".join(f'"{row}.pgm"\n' for row in range(45)))
    (tmp_path / "manifest.json").write_text(
        '{"version":1,"task":"classification","classes":["a","b","c"],"side":4,'
        '"mean":[0.1,0.1,0.1],"std":[0.2,0.2,0.2],"flippable":false}'
    )
    store = Store(tmp_path)
    # These rows are what the release that wrote format 1 held out.
    held = [0, 4, 5, 7, 8, 11, 21, 22, 27, 29, 33, 34]
    assert store.split(0.3)["val"].tolist() == store.split(0.3, 0.2)["val"].tolist() == held
    assert store.labels().tolist() == [0, 1, 2] * 15
    assert (store.names([44, 2]), store.originals[7]) == (["44.pgm", "2.pgm"], files[7])
    assert pixels_of(store, 4)[:, 0, 0, 0].tolist() == shades


def test_an_import_stores_only_the_files_that_earlier_ones_lack(tmp_path):
    images, stores = write_classes(tmp_path / "images", {"a": 20, "b": 20}), []

    def import_again():
        folder = tmp_path / f"store-{len(stores)}"
        import_dataset("x", images, [tmp_path], folder, earlier=[tmp_path / "gone", *stores[::-1]])
        stores.append(folder)
        return (folder / "originals.bin").stat().st_size

    def add(name, seed):
        return (images / name).write_bytes(saved(photo(seed, (12, 12))))

    import_again()
    (images / "b" / "3.png").unlink()
    assert add("a/10-new.png", 1) == import_again()
    assert add("b/0-new.png", 2) == import_again()
    assert import_again() == 0
    for folder in stores[:-1]:
        shutil.rmtree(folder)
    store = Store(stores[-1])
    files = [(images / name).read_bytes() for name in store.names(range(41))]
    assert [store.originals[row] for row in range(41)] == files
    assert (pixels_of(store, 8) == [decode(file, 8)[0] for file in files]).all()


def test_a_small_part_of_an_earlier_import_does_not_keep_all_of_it_on_disk(tmp_path):
    whole = imported(tmp_path, {"a": 20, "b": 20})
    for file in [*(tmp_path / "images").glob("*/*")]:
        if int(file.stem) > 4:
            file.unlink()
    import_dataset("x", tmp_path / "images", [tmp_path], tmp_path / "part", earlier=[whole])
    assert (whole / "originals.bin").stat().st_nlink == 1


def test_a_store_in_format_2_still_holds_out_a_sample_of_every_class(tmp_path):
    folder = write_files(tmp_path / "files", {f"c{n // 3}/{n}.png": None for n in range(60)})
    import_dataset("set", folder, [tmp_path], tmp_path / "store")
    store = Store(tmp_path / "store")
    assert len(store.split(0.1)["val"]) < 9
    manifest = json.loads((store.folder / "manifest.json").read_text())
    (store.folder / "manifest.json").write_text(json.dumps(manifest | {"version": 2}))
    lowest = store.samples["hash"].reshape(20, 3).argmin(1) + np.arange(0, 60, 3)
    assert Store(store.folder).split(0.1)["val"].tolist() == lowest.tolist()
