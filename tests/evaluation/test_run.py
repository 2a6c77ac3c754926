import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score

import mixcore
from mixcore.errors import DataError, PassingFault
from mixcore.evaluation.origin import find_original
from mixcore.models.file import read_card
from mixcore.runtime.storage import EVALUATION_FILE, Storage
from mixcore.schemas.evaluation import Evaluation
from mixcore.schemas.new_data import Selection
from mixcore.serving import evaluations
from mixcore.tasks.scorer import match_classes
from support.bars import write_bars
from support.evaluations import check_own_test_scores, evaluate, store_of
from support.images import photo, picture, write_classes
from support.ranks import run_here
from support.tones import write_tones

QUICK = {
    "model": "fastnet",
    "width": 0.25,
    "epochs": 20,
    "precision": "fp32",
    "test_fraction": 0.25,
}
CLASS_SCORES = ["loss", "accuracy", "balanced_accuracy", "macro_f1", "calibration_error"]


pytestmark = pytest.mark.usefixtures("one_thread")


def hard_picture(label, rng, side):
    """Some show another class, so that no score is perfect."""
    return picture(label if rng.random() < 0.7 else rng.integers(3), rng, side)


def write_tagged(folder, names, count, seed):
    """Images with a bright band for each of their labels."""
    folder.mkdir()
    rng, rows = np.random.default_rng(seed), ["file,labels"]
    for index in range(count):
        pixels, present = rng.integers(0, 200, (12, 12, 3), np.uint8), rng.permutation(3)
        present = present[: 1 + index % 2]
        for place in present:
            pixels[3 * place : 3 * place + 3] += 25
        Image.fromarray(pixels).save(folder / f"{index}.png")
        rows.append(f"{index}.png,{';'.join(names[place] for place in present)}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture(scope="module")
def bands(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bands") / "images"
    return write_classes(folder, dict.fromkeys("bcd", 60), draw=hard_picture)


@pytest.fixture(scope="module")
def store(bands):
    return store_of(bands)


@pytest.fixture(scope="module")
def job(store):
    return run_here(store, **QUICK)


@pytest.fixture(scope="module")
def tags(tmp_path_factory):
    return store_of(write_tagged(tmp_path_factory.mktemp("tags") / "images", "bcd", 160, 0))


@pytest.fixture(scope="module")
def tagger(tags):
    return run_here(tags, **QUICK)


@pytest.fixture
def fresh(tmp_path):
    return write_classes(tmp_path / "new", dict.fromkeys("bcd", 12), seed=1, draw=hard_picture)


def right_answers(model, folder):
    rows = mixcore.load(model).predict(folder)
    return sum(row.label == row.file.partition("/")[0].lower() for row in rows)


def test_a_classifier_gets_its_own_test_scores_and_report(job, store):
    result = check_own_test_scores(job, store, CLASS_SCORES)
    own = Evaluation.model_validate_json(job.model.with_name(EVALUATION_FILE).read_bytes())
    assert 0.4 < result.accuracy < 1 and read_card(job.model).temperature != 1
    assert result.report.confusion_matrix == own.splits["test"].confusion_matrix
    assert {it.image for it in result.report.mistakes} == {
        it.image for it in own.splits["test"].mistakes
    }


def test_a_multilabel_model_gets_its_own_test_scores(tagger, tags):
    assert check_own_test_scores(tagger, tags, ["map", *CLASS_SCORES]).task == "multilabel"
    assert set(read_card(tagger.model).thresholds) != {0.5}


def test_a_regression_model_gets_its_own_test_scores(tmp_path):
    store = store_of(write_bars(tmp_path / "bars", 80))
    check_own_test_scores(run_here(store, **QUICK), store, ["loss", "r2", "mae"])


def test_a_model_of_sounds_gets_its_own_test_scores(tmp_path):
    store = store_of(write_tones(tmp_path / "tones", 16))
    job = run_here(store, **QUICK | {"epochs": 4, "metric": "auroc"})
    assert check_own_test_scores(job, store, CLASS_SCORES).metric == "auroc"


def test_a_subset_of_the_classes_is_matched_by_name(job, fresh):
    shutil.rmtree(fresh / "b")
    (fresh / "d").rename(fresh / "D")
    result = evaluate(job.model, store_of(fresh))
    assert (result.split, result.samples, result.unknown_classes) == ("all", 24, {})
    assert result.accuracy == right_answers(job.model, fresh) / 24 > 0.4
    counts = [(it.label, it.samples) for it in result.report.classes]
    assert counts == [("b", 0), ("c", 12), ("d", 12)]


def test_a_name_that_could_be_either_of_two_classes_is_neither():
    classes, places = match_classes(["ab", "AB", "c"], ["C", "AB", "Ab"])
    assert (classes, places.tolist()) == (["ab", "AB", "c", "Ab"], [2, 1, 3])


def test_unknown_classes_count_as_errors_and_are_named(job, fresh):
    (fresh / "c").rename(fresh / "a")
    result = evaluate(job.model, store_of(fresh))
    assert result.unknown_classes == {"a": 12}
    assert result.accuracy == right_answers(job.model, fresh) / 36
    assert np.isfinite(result.loss)
    assert any("does not know 'a'" in text for text in result.warnings)


def test_an_unknown_label_among_several_has_no_precision(tagger, tmp_path):
    folder = write_tagged(tmp_path / "new", "bad", 30, 1)
    result = evaluate(tagger.model, store_of(folder))
    truth = dict(line.split(",") for line in (folder / "labels.csv").read_text().split())
    rows = mixcore.load(tagger.model).predict(folder)
    known = [
        average_precision_score([it in truth[r.file] for r in rows], [r.scores[it] for r in rows])
        for it in "bd"
    ]
    assert result.map == pytest.approx(sum(known) / 3)
    assert list(result.unknown_classes) == ["a"]
    exact = [set(row.labels) == set(truth[row.file].split(";")) for row in rows]
    assert result.accuracy == pytest.approx(np.mean(exact))


def test_another_task_other_classes_and_a_missing_split_are_refused(job, tags, fresh, tmp_path):
    with pytest.raises(DataError, match="task is classification, but the data was read as multi"):
        evaluate(job.model, tags)
    strangers = store_of(write_classes(tmp_path / "other", {"x": 2, "y": 2}, seed=2))
    with pytest.raises(DataError, match=r"no class in common.*'x', 'y'.*'b', 'c', 'd'"):
        evaluate(job.model, strangers)
    with pytest.raises(DataError, match=r"no val split. Choose train or all"):
        evaluate(job.model, store_of(fresh), split="val")


def test_samples_that_were_trained_on_are_left_out_unless_asked_for(job, bands, store, fresh):
    trained = job.result["train_samples"]
    shutil.copytree(bands, both := fresh.with_name("both"))
    for file in fresh.glob("*/*"):
        file.rename(both / file.parent.name / f"new-{file.name}")
    result = evaluate(job.model, mixed := store_of(both))
    assert (result.samples, result.trained_on, result.left_out) == (216 - trained, trained, trained)
    assert f"leave out {trained} of 216" in result.warnings[0]
    result = evaluate(job.model, mixed, include_trained=True)
    assert (result.samples, result.trained_on, result.left_out) == (216, trained, 0)
    assert "too high" in result.warnings[0]
    with pytest.raises(DataError, match=f"trained on all {trained} samples"):
        evaluate(job.model, store, split="train")


def test_resized_copies_of_training_images_are_left_out(tmp_path):
    for seed in range(24):
        image, name = photo(seed, (48, 48)), f"{'ab'[seed % 2]}/{seed}.png"
        for folder, size in [("old", 48)] * (seed < 16) + [("new", 64)] * (seed >= 10):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            image.resize((size, size)).save(tmp_path / folder / name)
    files, id = Storage(tmp_path), "0" * 16
    files.folder(id).mkdir(parents=True)
    old = store_of(tmp_path / "old").rename(files.attempt(id, 1))
    spec = {"epochs": 1, "image_size": 12, "val_fraction": 0, "test_fraction": 0, "dataset_id": id}
    done = run_here(old, **QUICK | spec)
    result = evaluate(done.model, store_of(tmp_path / "new"))
    assert (result.samples, result.trained_on) == (8, 6)


def test_a_file_is_traced_only_to_a_job_with_its_own_card(job, tagger, tmp_path):
    nowhere, card = Storage(tmp_path), read_card(job.model)
    assert find_original(job.model, card, nowhere) == job.model
    assert find_original(tagger.model.with_name("model-2.safetensors"), card, nowhere) is None
    assert find_original(tmp_path / "model.safetensors", card, nowhere) is None


def test_turns_report_progress_and_a_new_process_does_not_start_over(job, store, monkeypatch):
    monkeypatch.setattr(evaluations, "TURN_SECONDS", 0)
    turns, request, count = evaluations.Turns(), (job.model, store, Selection()), 45
    answers = [turns.take(*request, first=not turn) for turn in range(count + 1)]
    assert [it.done for it in answers[:-1]] == list(range(1, count + 1))
    assert answers[-1].accuracy == pytest.approx(job.result["test_accuracy"])
    with pytest.raises(PassingFault, match="died or hung"):
        evaluations.Turns().take(*request, first=False)
