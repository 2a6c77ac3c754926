import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import metrics

import mixcore
from mixcore.data.importer import import_dataset
from mixcore.data.store import Store
from mixcore.schemas.evaluation import Evaluation
from mixcore.tasks.classification.head import fit_head
from mixcore.tasks.statistics import calibration, calibration_error
from support.images import imported, picture
from support.ranks import on_ranks, run, run_here


def evaluation(done):
    return Evaluation.model_validate_json(done.model.with_name("evaluation.json").read_bytes())


def predictions(done, store, split):
    """Made apart from the trainer, from the original files."""
    data = Store(store)
    rows = data.split(done.spec["val_fraction"])[split]
    answers = mixcore.load(done.model).predict([data.originals[row] for row in rows])
    scores = [[answer.scores[name] for name in data.manifest.classes] for answer in answers]
    return np.array(scores), data.labels()[rows], data.names(rows)


def faint(label, rng, side):
    return picture(label if rng.random() < 0.7 else rng.integers(3), rng, side)


def test_the_report_agrees_with_scikit_learn(tmp_path):
    counts = {f"{split}/{name}": 40 for split in ("train", "test") for name in "abc"}
    store = imported(tmp_path, counts, draw=faint)
    done = run_here(store, epochs=4)
    scores, labels, names = predictions(done, store, "test")
    report, guesses = evaluation(done).splits["test"], scores.argmax(1)
    assert 0.5 < done.result["test_accuracy"] == (guesses == labels).mean() < 1
    assert report.confusion_matrix == metrics.confusion_matrix(labels, guesses).tolist()
    precision, recall, _, samples = metrics.precision_recall_fscore_support(labels, guesses)
    found = [(row.precision, row.recall, row.samples) for row in report.classes]
    np.testing.assert_allclose(found, np.column_stack([precision, recall, samples]))
    assert report.mistakes[0].file == names[(scores.max(1) * (guesses != labels)).argmax()]
    assert sum(pair.samples for pair in report.confusions) == (guesses != labels).sum()
    assert Image.open(done.model.with_name("mistakes.png")).width > 100


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.4, 1, 50_000)
    for gap in (0, 0.2):
        right = rng.random(len(confidence)) < confidence - gap
        assert calibration_error(calibration(confidence, right)) == pytest.approx(gap, abs=0.01)


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """Each label lights one channel of a band."""
    folder, rng = tmp_path_factory.mktemp("tagged"), np.random.default_rng(0)
    (folder / "in").mkdir()
    lines = ["file,red,green,blue"]
    for index in range(240):
        present = rng.random(3) < 0.4
        pixels = rng.integers(0, 150, (12, 12, 3), dtype=np.uint8)
        pixels[4:8, :, present] += 60
        Image.fromarray(pixels).save(folder / "in" / f"{index}.png")
        lines.append(",".join([f"{index}.png", *map(str, present.astype(int))]))
    (folder / "in" / "labels.csv").write_text("\n".join(lines))
    import_dataset("tagged", folder / "in", [folder], folder / "store")
    return folder / "store"


@pytest.mark.parametrize(("ranks", "method"), [(1, "mixup"), (2, "cutmix")])
def test_several_labels_are_learned_from_mixed_targets_and_scored_by_map(tagged, ranks, method):
    spec = {"mix_method": method, "epochs": 10, "val_fraction": 0.3}
    done = on_ranks(ranks, run, tagged, spec)[0]
    scores, labels, _ = predictions(done, tagged, "val")
    assert done.result["val_map"] > 0.9
    measured = done.result["val_map"] + done.result["val_map_optimism"]
    assert measured == pytest.approx(metrics.average_precision_score(labels, scores))
    assert all(row.average_precision > 0.8 for row in evaluation(done).splits["val"].classes)


def test_a_fitted_head_separates_labels_that_occur_together():
    torch.manual_seed(0)
    labels = torch.rand(600, 4) < torch.tensor([0.5, 0.3, 0.1, 0])
    features = labels.float() @ torch.randn(4, 32) + torch.randn(600, 32) + 3
    head = torch.nn.Linear(32, 4)
    fit_head(head, features[:400], labels[:400])
    assert ((head(features[400:]) > 0) == labels[400:]).float().mean() > 0.97
