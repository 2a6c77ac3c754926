"""Recipes, resolved with no dataset."""

from mixcore.models.registry import model_entry
from mixcore.schemas.job import JobSpec
from mixcore.schemas.tasks import rules_of
from mixcore.training.defaults import Devices, RunFacts, default_model, network_defaults, resolve


def recipe(side=32, samples=1000, gpu=False, **fields):
    spec = JobSpec(dataset="d", **fields)
    model = model_entry(default_model(spec, side) if spec.model == "auto" else spec.model)
    run = RunFacts(spec, model, samples, side, False, Devices(1, "fp32", gpu))
    return resolve(run, rules_of("classification"), network_defaults(run))
