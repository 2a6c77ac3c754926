"""The run key: a hash that is equal for specs of the same run, however they are written."""

import json
from hashlib import sha256
from typing import Any

from mixcore.errors import InvalidInput
from mixcore.schemas.job import TOP_METHOD, JobSpec
from mixcore.schemas.messages import RELEASE
from mixcore.schemas.methods import method_names, resolve_alpha
from mixcore.schemas.tasks import TASKS, TaskRules, rules_of

MIXING = ("mix_method", "alpha", "prob", "mix_mode", "mix_after_epochs", "mix_off_epochs")
_IGNORED = {"name", "tags", "priority", "checkpoint_every_steps", "dataset", "dataset_id"}


def run_key(spec: JobSpec, task: str | None) -> str:
    """A hash of all that decides the result, but for the data and the hardware.

    `task` is None while the dataset is importing. Specs then hash alike only if they are the same
    run whatever the task turns out to be.
    """
    values = spec.model_dump(mode="json", exclude={*_IGNORED, *MIXING})
    values["devices"] = 1 if spec.devices == "auto" else spec.devices
    # Another release may fill in other defaults.
    values |= {"release": RELEASE, "probes": sorted(set(spec.probes))}
    values["mixing"] = mixings(spec, task)
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def mixings(spec: JobSpec, task: str | None) -> list[dict[str, Any]]:
    """The mixing that `spec` trains with in `task`, or in each task if that is not known.

    One that leaves samples unmixed is empty.
    """
    return [_mixing(spec, rules_of(it)) for it in ([task] if task else TASKS)]


def _mixing(spec: JobSpec, rules: TaskRules) -> dict[str, Any]:
    if spec.alpha == 0 or spec.prob == 0:
        return {}
    given = spec.model_dump(mode="json", include=set(MIXING))
    if spec.leaves_mixing_open and rules.method != TOP_METHOD:  # The model will decide.
        either = (spec.model_copy(update={"mix_method": it}) for it in (rules.method, TOP_METHOD))
        return {"either": [_mixing(it, rules) for it in either]}
    try:
        filled = given | rules.mixing(given | {"epochs": spec.epochs})
    except InvalidInput:  # Its alpha names a method that `auto` does not stand for in this task.
        return given
    names = method_names(filled["mix_method"])
    alphas = resolve_alpha(names, filled["alpha"])
    if all(name == "none" or alphas.get(name) == 0 for name in names):
        return {}
    return filled | {"mix_method": names, "alpha": alphas}
