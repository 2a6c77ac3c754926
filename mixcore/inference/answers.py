"""What the API, which has no torch, asks of its helper processes."""

import math
from functools import lru_cache, partial
from pathlib import Path

import torch

from mixcore.evaluation import Preview
from mixcore.inference.inputs import File
from mixcore.inference.spare_cores import SpareCores
from mixcore.inference.torch_model import TorchModel
from mixcore.predictions import Prediction
from mixcore.spec import JobSpec
from mixcore.tasks import preview as previews

WARM_MODELS = 4
SIZE_FOR_A_THREAD = 3 * 64**2
"""With fewer input values than this, waking another thread costs more than it saves."""

# A job's model never changes, so its path is a good key.
_warm = lru_cache(WARM_MODELS)(TorchModel)
_spare = SpareCores()


def predict(model: Path, files: list[tuple[str, bytes]], top: int | None) -> list[Prediction]:
    loaded = _warm(model)
    useful = math.ceil(len(files) * loaded.task.size / SIZE_FOR_A_THREAD)
    torch.set_num_threads(min(useful, _spare.count()))
    return list(loaded.rows((File(name, partial(bytes, data)) for name, data in files), top))


def export(model: Path, to: Path) -> None:
    if not to.exists():  # Several requests can be waiting for the same one.
        torch.set_num_threads(1)
        TorchModel(model).export_onnx(to)


def preview(spec: JobSpec, dataset: Path, step: int, init_from: Path | None) -> Preview:
    torch.set_num_threads(1)
    return previews.preview(spec, dataset, step, init_from)
