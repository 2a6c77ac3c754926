"""`mixcore.load`: a trained model that predicts with no service and no network."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from heapq import nlargest
from itertools import islice
from numbers import Integral
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mixcore.errors import InvalidInput, StorageError
from mixcore.inference.catalogue import task_of
from mixcore.inference.inputs import File, Inputs, files
from mixcore.inference.onnx_session import open_session
from mixcore.inference.tasks import Array
from mixcore.models.file import ModelCard, parse_card
from mixcore.predictions import Prediction
from mixcore.processes import cores

if TYPE_CHECKING:
    import torch

BATCH_VALUES = 16 * 3 * 224**2
_ONE_HUGE_FILE = threading.Lock()
"""Decoding one on each core would take memory in proportion to the cores."""


def load(path: str | Path, device: "str | torch.device" = "cpu") -> "Model":
    """The model in a job's `model.safetensors`, or in an `.onnx` file exported from one.

    for row in mixcore.load("model.safetensors").predict("photos"):
        print(row.file, row.label)
    """
    path = Path(path)
    if path.suffix.lower() != ".onnx":
        from mixcore.inference.torch_model import TorchModel  # ONNX starts seconds sooner without.

        return TorchModel(path, device)
    if str(device).partition(":")[0] != "cpu":
        raise InvalidInput(f"An ONNX file runs on the CPU. For {device}, load model.safetensors.")
    return OnnxModel(path)


class Model(ABC):
    def __init__(self, card: ModelCard) -> None:
        self.card, self.classes, self.task = card, card.classes, task_of(card)
        self.batch_size = min(max(1, BATCH_VALUES // self.task.size), 256)

    @abstractmethod
    def run(self, batch: Array) -> Array:
        """The outputs for a batch of decoded inputs."""

    @abstractmethod
    def export_onnx(self, path: str | Path) -> Path:
        """Write one ONNX file, once onnxruntime has given the same scores with it."""

    def predict(self, inputs: Inputs, top: int | None = None) -> list[Prediction]:
        """A row for each path, file's bytes or PIL image, and for each image in a folder.

        With `top`, a row's `scores` has only that many classes, the likeliest first.
        """
        return list(self.stream(inputs, top))

    def stream(self, inputs: Inputs, top: int | None = None) -> Iterator[Prediction]:
        """The rows of `predict`, with one batch in memory at a time."""
        if top is not None and not (isinstance(top, Integral) and top >= 1):
            raise InvalidInput(f"top must be a whole number of at least 1, got {top!r}.")
        return self.rows(files(inputs, self.task.suffixes), top)

    def rows(self, files: Iterable[File], top: int | None = None) -> Iterator[Prediction]:
        remaining = iter(files)
        # Pillow releases the GIL while it decodes, and a fork is not safe once torch has run.
        with ThreadPoolExecutor(cores()) as pool:
            while batch := list(islice(remaining, self.batch_size)):
                read = list((pool.map if len(batch) > 1 else map)(self._read, batch))
                decoded = [it for it in read if not isinstance(it, Prediction)]
                outputs = iter(self.run(self.task.batch(decoded)) if decoded else ())
                for file, it in zip(batch, read, strict=True):
                    if isinstance(it, Prediction):
                        yield it
                    else:
                        row = self.task.row(file.name, next(outputs), it)
                        if top:
                            row.scores = dict(nlargest(top, row.scores.items(), itemgetter(1)))
                        yield row

    def _read(self, file: File) -> Any:
        """The decoded input, or else the row that says why there is none."""
        try:
            data = file.read()
            with _ONE_HUGE_FILE if self.task.is_huge(data) else nullcontext():
                return self.task.read(data)
        except Exception as error:  # Decoders raise many types on damaged files.
            return Prediction.unreadable(file.name, error)


class OnnxModel(Model):
    def __init__(self, path: Path) -> None:
        threads = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or cores())
        try:
            self.session = open_session(path.read_bytes(), threads)
        except Exception as error:  # onnxruntime's errors share no type.
            raise StorageError(f"{path} is missing, or is not an ONNX file.") from error
        super().__init__(parse_card(self.session.get_modelmeta().custom_metadata_map, path))

    def run(self, batch: Array) -> Array:
        outputs: Array = self.session.run(None, {self.task.input_name: batch})[0]
        return outputs

    def export_onnx(self, path: str | Path) -> Path:
        raise InvalidInput("This model is ONNX already. Export from its model.safetensors.")
