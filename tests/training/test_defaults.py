import pytest
from pydantic import ValidationError

from mixcore.errors import TrainingError
from mixcore.schemas.job import JobSpec
from mixcore.training.defaults import spread
from support.recipes import recipe


@pytest.mark.parametrize(
    ("side", "model", "expected"),
    [
        (28, "auto", ("fastnet", 28, False)),
        (500, "auto", ("resnet18.a1_in1k", 224, True)),
        (8, "resnet50", ("resnet50", 32, False)),
        (500, "efficientnet_b1", ("efficientnet_b1", 240, True)),
        (500, "fastnet", ("fastnet", 64, False)),
    ],
)
def test_the_model_and_its_size_follow_the_data(side, model, expected):
    found = recipe(side, model=model)
    assert (found.model, found.image_size, found.pretrained) == expected


@pytest.mark.parametrize(
    ("method", "alpha", "prob"),
    [
        ("cutmix", 1, 0.5),
        ("mixup", 0.2, 1),
        (["mixup", "cutmix"], {"mixup": 0.2, "cutmix": 1}, 0.5),
    ],
)
def test_methods_get_their_usual_settings(method, alpha, prob):
    found = recipe(mix_method=method)
    assert (found.alpha, found.prob) == (alpha, prob)


@pytest.mark.parametrize("side", [32, 500])
def test_given_values_are_kept_even_when_they_are_zero(side):
    given = {"weight_decay": 0, "warmup_epochs": 0, "alpha": 0, "prob": 0, "freeze": 0, "lr": 7}
    given |= {"pretrained": False, "epochs": 50, "batch_size": 3, "label_smoothing": 0}
    found = recipe(side, augment={"shift": 0, "flip": True}, **given)
    assert given.items() <= found.model_dump().items()
    assert (found.augment.shift, found.augment.flip) == (0, True)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model": "fastnet", "pretrained": True}, "no published weights"),
        ({"model": "resnett18"}, "Did you mean 'resnet18'"),
        ({"model": "resnet18.nope"}, "nope"),
        ({"model": "test_vit", "start_size": 16, "image_size": 32}, "one image size only"),
    ],
)
def test_what_a_model_cannot_do_is_named(fields, message):
    with pytest.raises(TrainingError, match=message):
        recipe(**fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"devices": 4, "batch_size": 2}, "at least devices"),
        ({"start_size": 64, "image_size": 32}, "at most image_size"),
        ({"model": "resnet18", "width": 2}, "fastnet alone"),
        ({"model": "hf-hub:someone/model"}, "pattern"),
        ({"augment": {"flips": True}}, "Did you mean 'flip'"),
    ],
)
def test_fields_that_disagree_are_refused(fields, message):
    with pytest.raises(ValidationError, match=message):
        JobSpec(dataset="d", **fields)


def test_a_gpu_gets_a_wider_network_and_more_epochs_only_where_there_is_data_for_them():
    cpu, gpu = (recipe(samples=45_000, gpu=gpu) for gpu in (False, True))
    assert gpu.model == cpu.model
    assert gpu.width > cpu.width and gpu.epochs > cpu.epochs and gpu.batch_size > cpu.batch_size
    assert recipe(samples=1000, gpu=True) == recipe(samples=1000)


@pytest.mark.parametrize(
    ("samples", "given", "growth", "rate"),
    [
        (3_000, {}, 1, 1),
        (100_000, {}, 4, 2),
        (1_281_000, {}, 8, 8**0.5),
        (1_281_000, {"optimizer": "sgd"}, 8, 8),
        (1_281_000, {"batch_size": 64}, 1, 1),
        (1_281_000, {"lr": 0.01}, 1, 1),
        (300, {"epochs": 10_000}, 1, 1),
    ],
    ids=str,
)
def test_a_default_batch_grows_with_the_devices_in_a_long_run(samples, given, growth, rate):
    given = {"model": "resnet50", "freeze": 0} | given
    one = recipe(500, samples, **given)
    eight = spread(one, JobSpec(dataset="d", **given), samples, 8)
    assert (eight.devices, eight.batch_size) == (8, one.batch_size * growth)
    assert eight.lr == pytest.approx(one.lr * rate)
