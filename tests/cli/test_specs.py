import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from mixcore.cli.app import app
from mixcore.cli.arguments.flags import as_flags, flag
from mixcore.cli.commands import train
from mixcore.errors import InvalidInput
from mixcore.schemas.job import Augment, JobSpec


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """What a command line would send."""
    sent = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(train, "run_train", lambda request, _: sent.append(request.job))
    monkeypatch.setattr(train, "run_study", lambda it, own, _: sent.append(own | {"base": it.job}))

    def asked(line, text=None, name="spec.yaml"):
        words = line.split() if isinstance(line, str) else line
        if text is not None:
            (tmp_path / name).write_text(text)
            words += ["--spec", name]
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return sent.pop()

    return asked


def test_every_field_is_a_flag():
    shown = CliRunner().invoke(app, ["train", "--help"]).output.split()
    names = [*JobSpec.model_fields, *(f"augment.{name}" for name in Augment.model_fields)]
    assert {flag(name) for name in names} <= set(shown)


def test_flags_take_lists_maps_and_parts(asked):
    line = "train digits --mix-method mixup,cutmix --alpha mixup=0.4 --tags 007 --probes all"
    spec = asked(f"{line} --augment none --augment.flip --no-pretrained --devices 2 --name a,b")
    assert spec["mix_method"] == ["mixup", "cutmix"] and spec["alpha"] == {"mixup": 0.4}
    assert (spec["tags"], spec["name"], spec["devices"]) == (["007"], "a,b", 2)
    assert spec["pretrained"] is False and len(spec["probes"]) == 4
    assert spec["augment"]["flip"] is True and spec["augment"]["shift"] == 0
    assert asked(["train", *as_flags(spec)]) == spec


def test_yaml_is_read_by_each_fields_type_and_flags_go_on_top(asked):
    text = "dataset: mnist\nlr: 1e-3\nname: no\nseed: 010\nepochs: 3\ncompile: no\nprob:\n"
    text += "tags: [2024-01-02, 1.10]\naugment: {shift: .1}\ndataset_id: 0123456789012345\n"
    spec = asked("train --epochs 5 --augment.flip", text)
    assert spec == {
        "dataset": "mnist",
        "lr": 0.001,
        "name": "no",
        "seed": 10,
        "epochs": 5,
        "compile": False,
        "prob": None,
        "tags": ["2024-01-02", "1.10"],
        "augment": {"shift": 0.1, "flip": True},
        "dataset_id": "0123456789012345",
    }
    assert asked("train", json.dumps(spec, indent="\t"), "spec.json") == spec
    assert "dataset_id" not in asked("train digits", text)


def test_arms_come_from_flags_or_a_file(asked):
    arms = [{"mix_method": "mixup", "alpha": 0.4}, {"dropout": 0.1}, {"dropout": 0.2}]
    study = {"base": {"dataset": "digits", "epochs": 2}, "seeds": 3, "arms": arms}
    line = "study digits --epochs 2 --seeds 3 --arm mixup,alpha=0.4 --grid dropout=0.1,0.2"
    assert asked(line) == study
    text = "base: {dataset: digits}\nseeds: 9\narms: [{mix_method: mixup, alpha: 4e-1}]\n"
    assert asked("study --seeds 3 --epochs 2", text + "grid: {dropout: [0.1, 0.2]}") == study


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        ("train", None, "Give DATA"),
        ("train ./nowhere", None, "no file or folder './nowhere'"),
        ("train digits --prob 2", None, "--prob: Must be less than or equal to 1"),
        ("train digits --augment.shift x", None, "--augment.shift: Must be a valid number"),
        ("train digits --mix-method cutmx", None, "Did you mean 'cutmix'"),
        ("train digits --alpha 0,2", None, "--alpha: Must be a valid number"),
        ("train digits --init-from m.safetensors", None, "--init-from: Must be the id of a job"),
        ("train digits --columns.label x", None, "DATA must be a path"),
        ("train digits", "epoch: 3", "Did you mean 'epochs'"),
        ("train digits", "epochs: many", "epochs in spec.yaml: Must be a valid integer"),
        ("train digits", "lr: 1\nlr: 2", "'lr' is given 2 times"),
        ("train digits", "- lr", "must hold fields"),
        ("train digits", "a: b: c", "line 1"),
        ("study digits --arm mixup --arm mixup,prob=7", None, "prob in arm 2"),
        ("study digits --arm mixup,cutmix", None, "two methods"),
        ("study digits --seeds 0", None, "--seeds: Must be greater"),
        ("study digits --grid alpha", None, "as in alpha=0.2,1"),
    ],
)
def test_a_mistake_is_named(asked, line, text, message):
    with pytest.raises(InvalidInput, match=message):
        asked(line, text)


def test_help_imports_nothing_heavy():
    code = """
import contextlib, sys
from mixcore.cli.main import app
def show(*words):
    with contextlib.suppress(SystemExit):
        app([*words, "--help"])
show()
assert "pydantic" not in sys.modules
for command in app.registered_commands:
    show(command.callback.__name__)
assert not {"torch", "httpx", "numpy", "rich", "yaml"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Usage:") == len(app.registered_commands) + 1
