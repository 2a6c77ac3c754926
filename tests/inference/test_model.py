import time
from collections import Counter
from io import BytesIO
from itertools import pairwise

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

import mixcore
from mixcore.data.decode import decode
from mixcore.errors import InvalidInput, StorageError
from support.images import saved


def test_paths_bytes_images_and_folders_give_the_same_scores(model_file, photos):
    model, path = mixcore.load(model_file()), photos / "b" / "1.png"
    for name in ("notes.txt", "LICENSE"):
        (photos / name).write_text("Not an image.")
    (photos / "a" / "loop").symlink_to(photos)
    rows = model.predict(photos)
    assert [row.file for row in rows] == [f"{c}/{n}.png" for c in "abc" for n in (0, 1)]
    assert sum(rows[3].scores.values()) == pytest.approx(1)
    assert set(rows[3].model_dump()) == {"file", "label", "scores"}
    with Image.open(path) as image:
        for given in (path, str(path), path.read_bytes(), image, image.copy()):
            [row] = model.predict(given)
            assert row.scores == pytest.approx(rows[3].scores, abs=1e-5)


def test_a_folders_images_need_no_suffix(model_file, photos):
    (photos / "a/0.png").rename(photos / "a/0")
    assert [row.file for row in mixcore.load(model_file()).predict(photos / "a")] == ["0", "1.png"]


def test_a_pil_image_is_turned_upright_like_its_file(model_file, photos):
    model, file, exif = mixcore.load(model_file()), BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.open(photos / "a" / "0.png").save(file, "PNG", exif=exif)
    turned, image, plain = model.predict([file.getvalue(), Image.open(file), photos / "a/0.png"])
    assert turned.scores == pytest.approx(image.scores, abs=1e-5)
    assert turned.scores != pytest.approx(plain.scores, abs=1e-5)


def test_an_unreadable_file_costs_only_its_own_row(model_file, photos):
    model = mixcore.load(model_file())
    text, good, missing = model.predict([b"text", photos / "a/0.png", photos / "gone.png"])
    assert "not an image" in text.error
    assert (good.error, good.scores) == (None, model.predict(photos / "a/0.png")[0].scores)
    assert (missing.label, missing.error) == (None, "No such file or directory")


def test_a_stream_reads_one_batch_ahead(model_file, photos):
    model = mixcore.load(model_file())
    given = iter([photos / "a/0.png"] * 1000)
    next(model.stream(given))
    assert len(list(given)) == 1000 - model.batch_size


def test_huge_images_are_decoded_one_at_a_time(model_file, monkeypatch):
    monkeypatch.setattr("mixcore.inference.model.cores", lambda: 4)
    model, spans = mixcore.load(model_file()), []
    read = model.predictor.read

    def timed(data):
        start, pixels = time.monotonic(), read(data)
        spans.append((start, time.monotonic()))
        return pixels

    model.predictor.read = timed
    assert all(row.label for row in model.predict([saved(Image.new("1", (5100, 5100)))] * 3))
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))


def test_a_multilabel_model_scores_each_class_by_itself(model_file, photos):
    rows = mixcore.load(model_file(task="multilabel")).predict(photos)
    for row in rows:
        assert set(row.labels) == {label for label, score in row.scores.items() if score >= 0.5}
    assert sum(rows[0].scores.values()) != pytest.approx(1)


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_top_keeps_the_likeliest_scores_and_changes_nothing_else(model_file, photos, task):
    model = mixcore.load(model_file(task=task))
    for top in (1, 2, 99):
        for whole, cut in zip(model.predict(photos), model.stream(photos, top), strict=True):
            assert list(cut.scores.items()) == Counter(whole.scores).most_common(top)
            assert (cut.label, cut.labels) == (whole.label, whole.labels)
    with pytest.raises(InvalidInput, match="at least 1, got 0"):
        model.stream(photos, top=0)


def test_timm_loads_the_weights_and_gives_the_same_logits(model_file, photos):
    model = mixcore.load(path := model_file("resnet18.a1_in1k", 32))
    theirs = timm.create_model("resnet18", num_classes=3).eval()
    theirs.load_state_dict(load_file(path))
    pixels = torch.tensor(decode((photos / "a/0.png").read_bytes(), 32)[0])
    x = (pixels / 255 - torch.tensor(model.card.mean)) / torch.tensor(model.card.std)
    logits = theirs(x := x.permute(2, 0, 1)[None])
    torch.testing.assert_close(model.network(x), logits, atol=1e-4, rtol=1e-4)
    [row] = model.predict(photos / "a/0.png")
    assert list(row.scores.values()) == pytest.approx(logits.softmax(1)[0].tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("card", "advice"),
    [
        ({"model": "local-dir:here"}, "cannot be built"),
        ({"model": "resnett18"}, "Unknown model"),
        ({"classes": ["a", "b"]}, "cannot be built"),
        ({"task": "telepathy"}, "Upgrade mixcore"),
        ({"version": 99}, "Upgrade mixcore"),
        ({"mean": None}, "not a model that mixcore wrote"),
    ],
)
def test_a_card_that_cannot_be_followed_is_refused(model_file, card, advice):
    with pytest.raises(StorageError, match=advice):
        mixcore.load(model_file(**card))


def test_wrong_arguments_are_named(model_file):
    with pytest.raises(InvalidInput, match="'gpu' cannot be used"):
        mixcore.load(model_file(), device="gpu")
    with pytest.raises(InvalidInput, match="got int"):
        mixcore.load(model_file()).predict(3)
