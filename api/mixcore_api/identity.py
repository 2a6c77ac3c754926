"""Which specs ask for the same run, however they are written."""

import json
from hashlib import sha256
from importlib.metadata import version
from typing import Any

from mixcore.methods import METHODS, default_prob, resolve_alpha
from mixcore.spec import JobSpec

MIXING = ("mix_method", "alpha", "prob", "mix_mode", "mix_after_epochs", "mix_off_epochs")
_IGNORED = {"name", "tags", "priority", "checkpoint_every_steps", "dataset", "dataset_id"}
_RELEASE = version("mixcore")


def identity(spec: JobSpec) -> str:
    """A hash of all that decides the result, but for the data and the hardware."""
    values = spec.model_dump(mode="json", exclude={*_IGNORED, *MIXING}) | mixing(spec)
    values["devices"] = 1 if spec.devices == "auto" else spec.devices
    # Another release may fill in other defaults.
    values |= {"release": _RELEASE, "probes": sorted(set(spec.probes))}
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def mixing(spec: JobSpec) -> dict[str, Any]:
    """The mixing with its usual values filled in. Empty if the spec leaves samples unmixed."""
    given = spec.model_dump(mode="json", include=set(MIXING))
    names = [spec.mix_method] if isinstance(spec.mix_method, str) else spec.mix_method
    if spec.alpha == 0 or spec.prob == 0:
        return {}
    if not set(names) <= set(METHODS):  # The data will decide the method.
        return given
    alphas = resolve_alpha(names, spec.alpha)
    if all(name == "none" or alphas.get(name) == 0 for name in names):
        return {}
    return given | {"mix_method": names, "alpha": alphas, "prob": spec.prob or default_prob(names)}
