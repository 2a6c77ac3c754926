"""A rank gives up threads for the cores that other programs take, unless its job gave a number."""

import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from mixcore.runtime import free_cores
from mixcore.runtime.free_cores import FreeCores
from mixcore_worker.usage import WINDOW_SECONDS


@pytest.mark.parametrize(
    ("idle", "ours", "free"),
    [(0, 1.85, 2), (1.9, 0, 2), (0, 1.5, 1), (0, 1, 1), (0.9, 0, 1), (0, 0.5, 0), (9, 6, 15)],
)
def test_a_core_is_free_if_it_is_idle_or_runs_our_rank(monkeypatch, idle, ours, free):
    clock = SimpleNamespace(monotonic=lambda: now)
    now = 0
    monkeypatch.setattr(free_cores, "time", clock)
    monkeypatch.setattr(free_cores, "_idle_seconds", lambda: idle * now)
    monkeypatch.setattr(free_cores, "cpu_seconds", lambda pid: ours * now)
    meter = FreeCores(WINDOW_SECONDS, windows=2)
    assert meter.count([1]) is None
    for now in (1, 2):  # noqa: B007
        assert meter.count([1]) == free


def test_a_real_busy_program_takes_a_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as program:
        try:
            meter = FreeCores(WINDOW_SECONDS, windows=2)
            time.sleep(1)
            assert meter.count([]) < len(os.sched_getaffinity(0))
        finally:
            program.kill()


RANK = """
import multiprocessing, sys, torch
from pathlib import Path
from mixcore.data.importer import import_dataset
from mixcore.schemas.messages import Assignment, Training
from mixcore.runtime.settings import Settings
from mixcore.schemas.job import JobSpec
from mixcore.training.train_step import TrainStep
from mixcore_worker.channel import ChildControl
from mixcore_worker.entry_points import run_rank

settings, given = Settings(home=Path(sys.argv[1])), int(sys.argv[2]) or None
import_dataset("digits", None, [], settings.storage / "digits")
spec = JobSpec(dataset="digits", epochs=1, train_limit=64, batch_size=16, width=0.25, threads=given)
place = {"world_size": 1, "first_rank": 0, "devices": [0]}
work = Training(spec=spec, dataset="digits", init_from=None, checkpoints=[], **place)
assignment = Assignment(id="job", attempt=1, work=work)
step, seen = TrainStep.step, (settings.home / "threads").open("w", buffering=1)
TrainStep.step = lambda *given: (print(torch.get_num_threads(), file=seen), step(*given))[1]
ours, theirs = multiprocessing.Pipe()
run_rank(theirs, ChildControl(threads=3, spare=1), assignment, settings, 0, "cpu")
"""


@pytest.mark.parametrize(("given", "used"), [(0, {"1"}), (2, {"2"})])
def test_a_rank_keeps_to_the_spare_cores_and_a_given_number_is_exact(tmp_path, given, used):
    subprocess.run([sys.executable, "-c", RANK, tmp_path, str(given)], check=True)
    first, *later = (tmp_path / "threads").read_text().split()
    assert first == str(given or 3)
    assert set(later) == used
