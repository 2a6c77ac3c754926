"""Training with mixed-sample augmentation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mixcore.client.client import Client
    from mixcore.errors import MixcoreError
    from mixcore.inference.loading import load
    from mixcore.mixing.mixer import Mixer
    from mixcore.schemas.job import JobSpec
    from mixcore.schemas.study import StudySpec

__all__ = ["Client", "JobSpec", "MixcoreError", "Mixer", "StudySpec", "load"]

# Names load on first use, so that the API and the command line never pay for torch.
_MODULES = {
    "Client": "client",
    "JobSpec": "schemas.job",
    "MixcoreError": "errors",
    "Mixer": "mixing.mixer",
    "StudySpec": "schemas.study",
    "load": "inference.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mixcore' has no attribute {name!r}")
    return getattr(import_module(f"mixcore.{_MODULES[name]}"), name)
