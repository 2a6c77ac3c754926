"""What the API, which has no torch, asks of its helper processes."""

from functools import lru_cache, partial
from pathlib import Path

from mixcore.evaluation import Preview
from mixcore.inference.inputs import File
from mixcore.inference.model import load
from mixcore.predictions import Prediction
from mixcore.spec import JobSpec
from mixcore.tasks import preview as previews

WARM_MODELS = 4

# A job's model never changes, so its path is a good key.
_warm = lru_cache(WARM_MODELS)(load)


def predict(model: Path, files: list[tuple[str, bytes]]) -> list[Prediction]:
    return list(_warm(model).rows(File(name, partial(bytes, data)) for name, data in files))


def export(model: Path, to: Path) -> None:
    if not to.exists():  # Several requests can be waiting for the same one.
        load(model).export_onnx(to)


def preview(spec: JobSpec, dataset: Path, step: int, init_from: Path | None) -> Preview:
    return previews.preview(spec, dataset, step, init_from)
