import numpy as np
import pytest
import torch

from mixcore.errors import TrainingError
from mixcore.tasks import supervised
from mixcore.tasks.linear_probe import PENALTY, choose_sample, leave_one_out
from mixcore.training import trial
from mixcore.training.candidates import Candidate
from mixcore.training.ranks import Ranks
from support.ranks import run, run_here, same_weights, task_of
from support.trunks import RESNET, VIT, publish

CPU = Ranks(torch.device("cpu"))
SPEC = {"pretrained": True, "image_size": 32, "epochs": 2}


@pytest.fixture
def candidates(monkeypatch):
    found = {"fastnet": Candidate(1), VIT: Candidate(1, 0.04), RESNET: Candidate(1)}
    for module in (trial, supervised):
        monkeypatch.setattr(module, "CANDIDATES", found)
    publish(monkeypatch)


def scoring(monkeypatch, scores):
    def trial_score(task, model, samples):
        return scores[task.recipe.model if model else "fastnet"]

    monkeypatch.setattr(supervised.SupervisedTask, "trial_score", trial_score)


def trials(done):
    return {
        it.model: it for report in done.reports if report.kind == "planned" for it in report.trials
    }


def test_the_resolved_spec_names_the_winner_and_repeats_the_run(store, candidates):
    first = run_here(store, **SPEC)
    assert trials(first)[first.spec["model"]].score > 0.6
    again = run_here(store, **{name: it for name, it in first.spec.items() if name != "dataset"})
    assert not trials(again)
    assert same_weights(first.model, again.model)


@pytest.mark.parametrize(
    ("scores", "winner", "tried"),
    [
        ({VIT: 0.7, RESNET: 0.8}, RESNET, 2),
        ({VIT: 0.8, RESNET: 0.7}, VIT, 2),
        ({VIT: 0.99}, VIT, 1),
    ],
)
def test_the_best_wins_and_a_resumed_run_keeps_it(
    store, candidates, monkeypatch, scores, winner, tried
):
    scoring(monkeypatch, scores)
    spec = SPEC | {"checkpoint_every_steps": 2}
    whole = run(CPU, store, spec)
    assert (whole.spec["model"], len(trials(whole))) == (winner, tried)
    scoring(monkeypatch, {})
    assert same_weights(whole.model, run(CPU, store, spec, checkpoints=whole.checkpoints).model)


def test_with_no_network_it_uses_what_is_there_and_says_so(store, candidates, monkeypatch):
    publish(monkeypatch, missing=[VIT])
    done = run_here(store, **SPEC)
    assert done.spec["model"] == RESNET
    assert "could not be downloaded" in trials(done)[VIT].error
    assert any(VIT in text for it in done.reports if it.kind == "warned" for text in it.warnings)
    publish(monkeypatch, missing=[VIT, RESNET])
    with pytest.raises(TrainingError, match="could not be downloaded"):
        run_here(store, **SPEC)


@pytest.mark.parametrize(
    "given", [{"lr": 0.1}, {"freeze": 0}, {"augment": {"shift": 0.1}}, {"model": RESNET}]
)
def test_a_value_that_suits_one_model_rules_out_the_trial(store, given):
    assert task_of(CPU, store, SPEC | {"augment": {"flip": True}}).candidates
    assert not task_of(CPU, store, SPEC | given).candidates


def test_leaving_one_out_equals_fitting_without_it():
    torch.manual_seed(0)
    features, targets = torch.randn(12, 5).double(), torch.randn(12, 2).double()
    unit = torch.nn.functional.normalize(features - features.mean(0))
    x = torch.cat([unit, torch.ones(12, 1)], 1)
    weights = torch.linalg.solve(x[1:].T @ x[1:] + PENALTY * torch.eye(6), x[1:].T @ targets[1:])
    torch.testing.assert_close(leave_one_out(features, targets)[0], (x[0] @ weights).float())


def test_the_sample_has_company_for_each_class_and_few_relatives():
    rows = np.arange(4000)
    assert np.unique(choose_sample(rows, rows % 2, rows // 10, 64, False) // 10).size == 64
    chosen = choose_sample(rows, rows % 200, rows, 64, False)
    assert (len(chosen), np.unique(chosen % 200).size) == (64, 8)
    rare = (rows < 40).astype(int)
    assert rare[choose_sample(rows, rare, rows, 64, True)].sum() == 32
