import runpy
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from mixcore import JobSpec
from mixcore.schemas.study import StudySpec

EXAMPLES = Path(__file__).parents[1] / "examples"
STUDIES = EXAMPLES / "studies"


@pytest.mark.parametrize("name", ["decision_boundary", "gan_ring"])
def test_an_example_draws_its_figure(name, tmp_path, monkeypatch, capsys):
    out = tmp_path / "figure.png"
    monkeypatch.setattr(sys, "argv", [name, "--steps", "5", "--seeds", "1", "--out", str(out)])
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert [line[:4] for line in capsys.readouterr().out.splitlines()] == ["none", "mixu"]
    with Image.open(out) as figure:
        assert len(figure.convert("L").getcolors()) > 10


@pytest.mark.parametrize("path", sorted(STUDIES.glob("*.json")), ids=lambda path: path.stem)
def test_each_arm_of_a_committed_study_is_a_valid_job(path):
    study = StudySpec.model_validate_json(path.read_text())
    base = study.base.model_dump(exclude_unset=True)
    methods = [JobSpec(**base | arm).mix_method for arm in study.arms]
    assert "mixup" in methods
