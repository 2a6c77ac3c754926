import runpy
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("name", ["decision_boundary", "gan_ring"])
def test_an_example_draws_its_figure(name, tmp_path, monkeypatch, capsys):
    out = tmp_path / "figure.png"
    monkeypatch.setattr(sys, "argv", [name, "--steps", "5", "--seeds", "1", "--out", str(out)])
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert [line[:4] for line in capsys.readouterr().out.splitlines()] == ["none", "mixu"]
    with Image.open(out) as figure:
        assert len(figure.convert("L").getcolors()) > 10
