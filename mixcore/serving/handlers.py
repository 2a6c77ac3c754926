"""The calls that the API, which has no torch, makes to its inference processes."""

import math
import os
from functools import lru_cache, partial
from pathlib import Path

import torch

from mixcore.data.inputs import File
from mixcore.inference.torch_model import TorchModel
from mixcore.runtime.free_cores import FreeCores
from mixcore.runtime.resources import cores
from mixcore.schemas.evaluation import Preview
from mixcore.schemas.job import JobSpec
from mixcore.schemas.new_data import EvaluationResult, Selection
from mixcore.schemas.predictions import FormFile
from mixcore.schemas.responses import ImportProgress
from mixcore.serving.evaluations import Turns
from mixcore.training import preview as previews

WARM_MODELS = 4
SIZE_FOR_A_THREAD = 3 * 64**2
"""With fewer input values than this, waking another thread costs more than it saves."""

# A job's model never changes, so its path is a good key.
_warm = lru_cache(WARM_MODELS)(TorchModel)
_free_cores = FreeCores(window_seconds=0.1, windows=1, pids=[os.getpid()])
_turns = Turns()


def predict(
    model: Path, form: Path, files: list[FormFile], top: int | None, answer: Path, offset: int
) -> int:
    """Write a line of JSON for each file to `answer`, from `offset` on. Returns where they end.

    Files and rows stay on disk, so neither process ever holds a request or an answer whole.
    """
    loaded = _warm(model)
    useful = math.ceil(len(files) * loaded.predictor.size / SIZE_FOR_A_THREAD)
    torch.set_num_threads(min(useful, _free_cores.count([os.getpid()]) or 1, cores()))
    with form.open("rb") as given, answer.open("ab") as out:
        out.truncate(offset)  # A call is made again if its process dies.
        read = partial(os.pread, given.fileno())
        named = (File(file.name, partial(read, file.size, file.offset)) for file in files)
        for row in loaded.rows(named, top):
            offset += out.write(row.model_dump_json().encode() + b"\n")
    return offset


def evaluate(
    model: Path, dataset: Path, selection: Selection, first: bool
) -> ImportProgress | EvaluationResult:
    """Work on an evaluation for a moment. The call is repeated until it gives the result."""
    torch.set_num_threads(min(_free_cores.count([os.getpid()]) or 1, cores()))
    return _turns.take(model, dataset, selection, first)


def export(model: Path, to: Path) -> None:
    if not to.exists():  # Several requests can be waiting for the same one.
        torch.set_num_threads(1)
        TorchModel(model).export_onnx(to)


def preview(spec: JobSpec, dataset: Path, step: int, init_from: Path | None) -> Preview:
    torch.set_num_threads(1)
    return previews.preview(spec, dataset, step, init_from)
