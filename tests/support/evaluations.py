"""Evaluations with no service."""

import tempfile
from pathlib import Path

import pytest

import mixcore
from mixcore.data.importer import import_dataset
from mixcore.evaluation.run import EvaluationRun
from mixcore.schemas.new_data import Selection


def store_of(files):
    folder = Path(tempfile.mkdtemp(dir=files.parent))
    import_dataset("test", files, [files], folder)
    return folder


def evaluate(model, store, original=None, **selection):
    run = EvaluationRun(mixcore.load(model), store, Selection(**selection), original or model)
    assert list(run.steps())[-1] == run.total
    return run.result()


def check_own_test_scores(job, store, names):
    """Evaluating a job's test split gives what the job reported, with the scores `names`."""
    result = evaluate(job.model, store)
    assert (result.split, result.samples) == ("test", job.result["test_samples"])
    assert result.scores.keys() >= {*names, f"{result.metric}_low", f"{result.metric}_high"}
    expected = {name: job.result[f"test_{name}"] for name in result.scores}
    assert result.scores == pytest.approx(expected, abs=1e-4, rel=1e-5)
    return result
