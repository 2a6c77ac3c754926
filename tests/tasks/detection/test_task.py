import csv
import json
from functools import partial
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import mixcore
from mixcore.cli.commands.predict import run_predict
from mixcore.data.store import Store
from mixcore.errors import InvalidInput, TrainingError
from mixcore.models.file import read_card
from mixcore.runtime.storage import EVALUATION_FILE, SAMPLE_SCORES_FILE
from mixcore.schemas.evaluation import Evaluation, SampleScores
from mixcore.schemas.job import JobSpec
from mixcore.schemas.tasks import field_errors
from mixcore.tasks.detection.average_precision import Evaluator
from mixcore.tasks.detection.boxes import BOX, BoxTable
from mixcore.tasks.detection.model import check_backbone
from mixcore.training.preview import preview
from mixcore.training.ranks import Ranks
from mixcore.training.task import Position, Shard, open_task
from mixcore.training.train_step import TrainStep
from support.evaluations import check_own_test_scores, evaluate, store_of
from support.images import imported, saved, write_files
from support.ranks import gradients, on_ranks, run, run_here, same_weights
from support.shapes import coco, imported_shapes, scene, scores_of

CPU = Ranks(torch.device("cpu"))
TINY = {"model": "test_resnet", "pretrained": False, "precision": "fp32", "image_size": 64}
EVERYTHING = TINY | {
    "mix_method": ["mixup", "cutmix"],
    "mix_mode": "sample",
    "prob": 0.8,
    "micro_batches": 2,
    "ema": 0.9,
    "augment": {"flip": True, "crop_ratio": 1.2},
}


pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return imported_shapes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="module")
def trained(store):
    return run_here(store, **TINY, epochs=30, lr=5e-3, mix_off_epochs=10, keep="last")


def task_of(store, spec, ranks=CPU, init_from=None):
    return open_task(JobSpec(dataset="test", **spec), Store(store), ranks, init_from)


def test_it_learns_with_mixup_and_without_flips(trained):
    assert trained.result["val_map50"] > 0.9
    assert 0.4 < trained.result["val_map"] < trained.result["val_map50"]
    assert (trained.spec["mix_method"], trained.spec["alpha"]) == ("mixup", 1.5)
    assert not trained.spec["augment"]["flip"]


def test_evaluating_gives_the_jobs_test_scores_and_matches_classes_by_name(trained, tmp_path):
    scenes = {f"{seed}.png": scene(seed) for seed in range(2000, 2016)}
    files = {name: saved(image) for name, (image, _) in scenes.items()}
    store = store_of(write_files(tmp_path / "new", files | {"boxes.json": coco(scenes)}))
    spec = TINY | {"epochs": 1, "lr": 1e-5, "test_fraction": 0.4}
    job = run(CPU, store, spec, init_from=trained.model)
    assert 0.3 < check_own_test_scores(job, store, ["map", "map50"]).map < 1

    _, red = evaluate(trained.model, store).report.classes
    renamed = {"boxes.json": coco(scenes).replace('"blue"', '"yellow"')}
    result = evaluate(trained.model, store_of(write_files(tmp_path / "renamed", files | renamed)))
    assert result.unknown_classes == {"yellow": 16}
    assert result.map == pytest.approx(red.average_precision / 2) and red.average_precision > 0.3


def test_the_spec_that_ran_can_be_posted_again(store, trained):
    again = open_task(JobSpec(**trained.spec), Store(store), CPU, None)
    assert again.recipe.model_dump() == trained.spec


def test_the_report_and_the_tally_agree_with_the_result(trained):
    folder, score = trained.model.parent, trained.result["val_map"]
    report = Evaluation.model_validate_json((folder / EVALUATION_FILE).read_bytes()).splits["val"]
    sample_scores = SampleScores.model_validate_json((folder / SAMPLE_SCORES_FILE).read_bytes())
    assert np.mean([it.average_precision for it in report.classes]) == pytest.approx(score)
    assert sum(it.samples for it in report.classes) == 11
    assert (sample_scores.score, len(sample_scores.splits["val"].parts)) == ("map", 7)
    assert np.mean(sample_scores.splits["val"].parts) == pytest.approx(score)


def test_a_poor_detector_has_its_worst_images_drawn(store):
    folder = run_here(store, **TINY, epochs=1).model.parent
    worst = json.loads((folder / EVALUATION_FILE).read_bytes())["splits"]["val"]["mistakes"][0]
    assert (worst["label"], worst["missed"]) == ("1 blue, 1 red", 2)
    assert (folder / "mistakes.png").exists()


def test_the_evaluator_ignores_crowds_and_absent_classes():
    truth = np.array([((0, 0, 10, 10), 0, False), ((20, 0, 60, 40), 0, True)], BOX)
    found = np.array([[30, 9, 40, 19, 0.9, 0], [0, 0, 10, 7.2, 0.8, 0], [0, 50, 9, 59, 0.7, 1]])
    evaluator = Evaluator([truth, truth[:1]], [found, found[:0]], classes=2)
    first = evaluator.average_precisions(np.array([True, False]))
    assert first[:, 0] == pytest.approx([1] * 5 + [0] * 5)
    assert np.isnan(first[:, 1]).all()
    assert evaluator.average_precisions(np.ones(2, bool))[0, 0] == pytest.approx(51 / 101)
    assert [evaluator.matches(image, 0.5) for image in (0, 1)] == [([1], [2], []), ([], [], [0])]


def test_scores_are_the_same_at_any_world_size(tmp_path, trained):
    pair = imported_shapes(tmp_path, train=4, val=2)  # On three ranks, one has nothing to score.
    alone = scores_of(CPU, pair, TINY, trained.model)
    assert alone["map"] > 0
    for found in on_ranks(3, scores_of, pair, TINY, trained.model):
        assert found == pytest.approx(alone, rel=1e-5)


@pytest.mark.parametrize("samples", [5, 1])
def test_uneven_ranks_and_micro_batches_give_the_gradient_of_one_batch(store, samples):
    spec = TINY | {"mix_method": "none", "augment": "none", "freeze_bn": True, "epochs": 1}
    spec |= {"batch_size": 5, "train_limit": samples}
    split, _ = on_ranks(2, gradients, store, spec | {"micro_batches": 2})
    np.testing.assert_allclose(split, gradients(CPU, store, spec), atol=1e-4)


def test_a_resumed_run_ends_with_the_same_weights(store):
    spec = EVERYTHING | {"epochs": 2}
    straight, stopped = run(CPU, store, spec), run(CPU, store, spec, stop_after=3)
    resumed = run(CPU, store, spec, checkpoints=stopped.checkpoints)
    assert (stopped.result, resumed.result) == (None, straight.result)
    assert same_weights(straight.model, resumed.model)


@pytest.mark.parametrize("method", ["mixup", "cutmix"])
def test_fetching_a_sample_twice_leaves_its_boxes_unchanged(store, method):
    task = task_of(store, EVERYTHING | {"mix_method": method, "prob": 1})
    rows = task.rows["train"]
    before = [task.boxes[row].tobytes() for row in rows]
    first, second = (task.batch(Shard.whole(rows), Position(0, 9, 0)) for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert [task.boxes[row].tobytes() for row in rows] == before


def test_cutmix_leaves_each_box_on_its_own_colour(store):
    task = task_of(store, TINY | {"mix_method": "cutmix", "mix_mode": "sample", "prob": 1})
    x, scenes = task.mixed(Shard.whole(task.rows["train"]), Position(0, 9, 0))
    for image, boxes in zip(task.normalise.undo(x).numpy(), scenes, strict=True):
        for box in boxes:
            left, top, right, bottom = box["corners"].round().astype(int)
            assert (image[top:bottom, left:right, [2, 0][box["label"]]] > 170).mean() > 0.35


def test_corners_stay_exact_in_bfloat16(store):
    task = task_of(store, TINY | {"image_size": 640})
    model = task.build_model(initialise=True).eval()
    torch.nn.init.zeros_(model.head.regression_head.bbox_reg.weight)
    with torch.no_grad(), CPU.autocast("bf16"):
        corners = model(torch.zeros(1, 3, 640, 640))[0, :80, :4]
    assert corners[:, 0].tolist() == [8 * cell + 4 - 16 for cell in range(80)]


@pytest.mark.parametrize("model", ["test_resnet", "test_convnext"])
def test_a_classifier_lends_its_backbone(store, tmp_path, model):
    classes = imported(tmp_path, {"a": 4, "b": 4}, side=32)
    earlier = run_here(classes, model=model, epochs=1, precision="fp32").model
    task = task_of(store, {}, init_from=earlier)
    backbone = task.build_model(initialise=True).backbone.state_dict()
    lent = {name.replace(".", "_"): value for name, value in load_file(earlier).items()}
    assert all(value.equal(lent[name.replace(".", "_")]) for name, value in backbone.items())
    assert (task.card.model, task.card.mean) == (model, read_card(earlier).mean)


def test_a_classifier_cannot_start_from_a_detector(tmp_path, trained):
    with pytest.raises(TrainingError, match="init_from holds a detection model"):
        task_of(imported(tmp_path, {"a": 2, "b": 2}), {}, init_from=trained.model)


def test_a_detector_lends_all_but_its_classes(store, trained):
    task, lent = (
        task_of(store, {"image_size": 96}, init_from=trained.model),
        load_file(trained.model),
    )
    task.card.classes = ["a", "b", "c"]
    own = task.build_model(initialise=True).state_dict()
    assert {name.split(".")[-2] for name in own if not own[name].equal(lent[name])} == {
        "cls_logits"
    }


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"mix_method": ["mixup", "cutout"]}, "cutout cannot move boxes"),
        ({"model": "fastnet"}, "fastnet cannot be a detector's backbone"),
        ({"model": "test_vit"}, "test_vit cannot be a detector's backbone"),
        ({"model": "test_mambaout"}, "test_mambaout cannot be a detector's backbone"),
        ({"probes": "all"}, "probes does not apply"),
        ({"label_noise": 0.1}, "label_noise does not apply"),
        ({"augment": {"erase": 0.1}}, "augment.erase does not apply"),
    ],
)
def test_what_detection_cannot_do_is_refused(store, spec, message):
    with pytest.raises(TrainingError, match=message):
        run_here(store, **TINY | spec)


def test_a_preview_shows_the_weights_of_the_boxes(store):
    shown = preview(JobSpec(dataset="test", batch_size=32, augment="none", **TINY), store)
    assert Image.open(BytesIO(shown.png())).width > 500
    totals = [sum(tile.values()) for tile in shown.weights]
    task = task_of(store, {}, Ranks(torch.device("cpu")))
    boxes = sum(len(task.boxes[row]) for row in task.rows["train"])
    assert sum(totals) == pytest.approx(boxes, abs=0.01)  # Each box is in two images.
    assert any(0.1 < total % 1 < 0.9 for total in totals)


def steps_on(device, store, spec, graphed=True):
    ranks = Ranks(torch.device(device))
    train_step = TrainStep(task_of(store, EVERYTHING | spec, ranks), ranks)
    if not graphed:
        train_step.graphed[0].obstacle = "the test says so"
    measures = []
    for step in range(1 if device == "meta" else 8):
        rows = train_step.task.rows["train"][step : step + 8]
        batch = train_step.task.batch(Shard.whole(rows), Position(step, 8, 0))
        measures.append(train_step.step(batch, len(rows), 1, step, 1))
    return train_step, torch.stack(measures)


def test_a_step_leaves_no_tensor_behind_and_reads_none(store):
    assert steps_on("meta", store, {})[1].is_meta


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_one_graph_replays_batches_with_any_number_of_boxes(store, precision):
    spec = {"precision": precision, "lr": 1e-4}
    replayed, measures = steps_on("cuda:0", store, spec)
    assert (replayed.graphed[0].obstacle, len(replayed.graphed[0].graphs)) == (None, 1)
    launched = steps_on("cuda:0", store, spec, graphed=False)[1]
    torch.testing.assert_close(measures, launched, rtol=0.02, atol=0.01)
    assert np.isfinite(list(replayed.evaluate("val").measures.values())).all()


@pytest.mark.gpu
def test_a_gpu_predicts_the_same_boxes(trained):
    [here], [there] = (
        mixcore.load(trained.model, it).predict(scene(5)[0]) for it in ("cpu", "cuda")
    )
    np.testing.assert_allclose(here.boxes[0].box, there.boxes[0].box, atol=1)


def check_boxes(row, truth, scale=1):
    found = sorted(row.boxes[: len(truth)], key=lambda box: box.box)
    assert [box.label for box in found] == [label for label, *_ in truth]
    corners = np.array([box.box for box in found]) / scale
    np.testing.assert_allclose(corners, [it[1:] for it in truth], atol=8)


def test_predictions_are_in_the_pixels_of_the_upright_original(trained):
    (image, truth), exif = scene(5), Image.Exif()
    exif[0x0112] = 6
    turned = saved(image.resize((960, 640)).transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)
    small, large, broken = mixcore.load(trained.model).predict([image, turned, b"no image"])
    check_boxes(small, truth)
    check_boxes(large, truth, scale=10)
    assert small.scores[small.label] == small.boxes[0].score
    assert large.draw(turned).size == (960, 640)
    assert (np.asarray(small.draw(image, min_score=0.3)) != np.asarray(image)).any()
    assert "boxes" not in broken.model_dump()
    with pytest.raises(InvalidInput, match="no boxes to draw"):
        broken.draw(image)


def test_predictions_give_the_score_that_training_reported(store, trained):
    dataset, model = Store(store), mixcore.load(trained.model)
    rows = dataset.split(0)["val"]
    found = [
        np.reshape(
            [[*it.box, it.score, model.classes.index(it.label)] for it in row.boxes], (-1, 6)
        )
        for row in model.predict(dataset.originals.read(rows.tolist()))
    ]
    evaluator = Evaluator([BoxTable(dataset.folder)[row] for row in rows], found, classes=2)
    score = evaluator.average_precisions(rows >= 0).mean()
    assert score == pytest.approx(trained.result["val_map"], abs=0.005)


def test_the_command_writes_a_line_for_each_box_and_draws(trained, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    scene(5)[0].save(photos / "two.png")
    scene(6, count=0)[0].save(photos / "none.png")
    run_predict(photos, trained.model, None, None, tmp_path / "out.csv", tmp_path / "drawn")
    lines = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    found = sorted((line["file"], line["label"]) for line in lines)
    assert found == [("none.png", ""), ("two.png", "blue"), ("two.png", "red")]
    assert Image.open(tmp_path / "drawn/two.png.boxes.jpg").size == (96, 64)


def test_onnx_gives_the_same_boxes(trained, tmp_path):
    image, truth = scene(5)
    exported = mixcore.load(trained.model).export_onnx(tmp_path / "model.onnx")
    check_boxes(mixcore.load(exported).predict(image)[0], truth)


def test_no_deadline_for_a_hang_runs_while_boxes_are_matched_or_reported(store, monkeypatch):
    signs, during = [], []
    calls = {
        name: partial(signs.append, name)
        for name in ("heartbeat", "extend_deadline", "suspend_deadline")
    }
    real = Evaluator.average_precisions
    monkeypatch.setattr(
        Evaluator, "average_precisions", lambda *given: during.append(signs[-1]) or real(*given)
    )
    run(Ranks(torch.device("cpu"), **calls), store, TINY | {"epochs": 2})
    assert len(during) > 2
    assert set(during) == {"suspend_deadline"}


@pytest.mark.parametrize(
    "name", ["vit_tiny_patch16_224", "xcit_nano_12_p16_224", "swin_tiny_patch4_window7_224"]
)
def test_the_families_that_are_refused_at_submission_cannot_be_backbones(name):
    assert next(field_errors(JobSpec(dataset="d", model=name), "detection", None))[0] == "model"
    with pytest.raises(TrainingError, match="cannot be a detector's backbone"):
        check_backbone(name)
