import numpy as np
import pytest

from mixcore.data.decode import decode
from mixcore.data.store import Store
from mixcore.errors import DataError

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 5), np.uint8)
IMAGES[:, 0, :2] = 0, 255
LABELS = np.array([3, 10, 3, 10, 3, 10])


def greys(folder):
    store = Store(folder / "store")
    decoding = store.manifest.decoding
    return np.array(
        [decode(store.originals[row], 5, decoding)[0][..., 0] for row in range(len(IMAGES))]
    )


@pytest.mark.parametrize(
    "images",
    [IMAGES, IMAGES / 255, IMAGES[:, None], IMAGES.reshape(6, -1), np.stack([IMAGES] * 3, -1)],
)
def test_arrays_of_any_usual_shape_and_type(tmp_path, top, load, images):
    np.savez_compressed(
        path := top / "set.npz",
        x_train=images[:4],
        y_train=LABELS[:4],
        x_test=images[4:],
        y_test=LABELS[4:, None],
    )
    for source in (path, top):
        found = load(source)
        assert (found["classes"], found["splits"]) == (["3", "10"], {"train": 4, "test": 2})
        assert (greys(tmp_path) == IMAGES).all()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": IMAGES, "labels": LABELS[:5]}, r"shape \(6, 5, 5\), and their labels \(5,\)"),
        ({"images": IMAGES, "labels": LABELS.astype(object)}, "labels.npy is no plain array"),
        ({"images": np.zeros((6, 5, 5, 5)), "labels": LABELS}, r"the shape \(5, 5, 5\)"),
    ],
)
def test_a_fault_is_named(top, load, arrays, message):
    np.savez(top / "set.npz", **arrays)
    with pytest.raises(DataError, match=message):
        load(top / "set.npz")


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.upper().replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"Digits\n\n{text}\n,,\n".replace(",", "\t").encode("utf-16"),
    ],
)
@pytest.mark.parametrize("gap", [",", " "])
def test_a_table_of_pixels_however_it_was_saved(tmp_path, top, load, save, gap):
    header = ",".join(f"pixel{n}" for n in range(25)) if gap == "," else "pixels"
    rows = [gap.join(map(str, image.ravel())) for image in IMAGES]
    labelled = [f"{label},{row}" for label, row in zip(LABELS, rows, strict=True)]
    (top / "train.csv").write_bytes(save("\n".join([f"label,{header}", *labelled])))
    (top / "test.csv").write_bytes(save("\n".join([header, *rows])))
    for source in (top, top / "train.csv"):
        assert load(source)["report"]["counts"] == {"train": {"3": 3, "10": 3}}
        assert (greys(tmp_path) == IMAGES).all()


def test_tables_of_bare_numbers(tmp_path, top, load):
    pixels = np.random.default_rng(1).integers(0, 256, (6, 64))
    np.savetxt(top / "digits.csv", np.c_[LABELS, pixels], "%d", ",")
    joined = load()
    np.savetxt(top / "digits.csv", np.c_[pixels, LABELS], "%d", ",")
    assert load()["fingerprint"] == joined["fingerprint"]
    (top / "digits.csv").unlink()
    np.savetxt(top / "csvTrainImages 6x64.csv", pixels, "%d", ";")
    np.savetxt(top / "csvTrainLabel 6x1.csv", LABELS)
    assert (load()["fingerprint"], joined["classes"]) == (joined["fingerprint"], ["3", "10"])


def test_a_row_without_a_label_is_left_out(top, load):
    rows = [
        f"{label},{' '.join(map(str, range(n, n + 16)))}"
        for n, label in enumerate(["1", "2.0", "", "2"])
    ]
    (top / "faces.csv").write_text("\n".join(["emotion,pixels", *rows]))
    report = load()["report"]
    assert report["counts"] == {"train": {"1": 1, "2": 2}}
    assert report["unlabelled_names"] == ["faces.csv, line 4"]


def test_the_range_of_an_array_is_kept_for_the_model(tmp_path, top, load):
    np.savez(top / "heat.npz", images=IMAGES.astype(np.uint16) + 9000, labels=LABELS)
    load()
    assert Store(tmp_path / "store").manifest.decoding.value_range == pytest.approx(
        (9000, 9255), abs=15
    )
    assert np.corrcoef(greys(tmp_path).ravel(), IMAGES.ravel())[0, 1] > 0.99


@pytest.mark.parametrize(
    ("column", "cells"), [("is_test", "01"), ("Usage", ["Training", "PrivateTest"])]
)
def test_a_table_of_pixels_may_give_splits(top, load, column, cells):
    rows = [f"{n % 2},{' '.join(map(str, range(n, n + 16)))},{cells[n > 3]}" for n in range(6)]
    (top / "faces.csv").write_text("\n".join([f"emotion,pixels,{column}", *rows]))
    assert load()["splits"] == {"train": 4, "test": 2}
