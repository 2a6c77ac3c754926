"""A run's key against the recipes that train it."""

from itertools import combinations, product

import pytest

from mixcore.models.registry import model_entry
from mixcore.schemas.job import JobSpec
from mixcore.schemas.methods import method_names, resolve_alpha
from mixcore.schemas.tasks import TASKS, rules_of
from mixcore.training.defaults import Devices, RunFacts, network_defaults, resolve
from mixcore_api.jobs.run_key import run_key

CHOICES = {
    "mix_method": ["auto", "mixup", ["mixup"], "cutmix", ["mixup", "cutmix"]],
    "alpha": [None, 0.2, 1, 1.5],
    "prob": [None, 0.5, 1],
    "mix_after_epochs": [None, 0, 2],
}
SPECS = [
    JobSpec(dataset="d", epochs=20, **dict(zip(CHOICES, values, strict=True)))
    for values in product(*CHOICES.values())
]


def trained(spec, task, model="resnet18", side=64):
    run = RunFacts(spec, model_entry(model), 1000, side, False, Devices(1, "fp32"))
    recipe = resolve(run, rules_of(task), network_defaults(run))
    names = method_names(recipe.mix_method)
    return names, resolve_alpha(names, recipe.alpha), recipe.prob, recipe.mix_after_epochs


@pytest.mark.parametrize("task", TASKS)
def test_specs_hash_alike_exactly_when_they_train_alike(task):
    found = [
        (
            (trained(it, task), trained(it, task, "resnet50", 300)),
            run_key(it, task),
            run_key(it, None),
        )
        for it in SPECS
    ]
    for one, other in combinations(found, 2):
        recipes, hashes, hashes_while_importing = (a == b for a, b in zip(one, other, strict=True))
        assert hashes == recipes, (one, other)
        assert recipes or not hashes_while_importing, (one, other)


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("classification", (("cutmix",), {"cutmix": 1}, 0.5, 0)),
        ("speech", (("mixup",), {"mixup": 0.2}, 1, 2)),
        ("detection", (("mixup",), {"mixup": 1.5}, 1, 0)),
    ],
)
def test_each_task_has_its_own_default_mixing(task, expected):
    assert trained(JobSpec(dataset="d", epochs=20), task) == expected
