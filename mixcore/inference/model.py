"""`mixcore.load`: a trained model that predicts with no service and no network."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from safetensors.torch import load_file
from torch import nn

from mixcore.errors import InvalidInput, StorageError, TrainingError
from mixcore.inference.catalogue import task_of
from mixcore.inference.inputs import File, Inputs, files
from mixcore.inference.onnx_file import open_onnx, write_onnx
from mixcore.inference.packing import packed
from mixcore.inference.tasks import Array, Classification
from mixcore.models.file import ModelCard, read_card
from mixcore.predictions import Prediction
from mixcore.processes import cores
from mixcore.recipe import Recipe
from mixcore.spec import JobSpec

BATCH_VALUES = 16 * 3 * 224**2


def load(path: str | Path, device: str | torch.device = "cpu") -> "Model":
    """The model in a job's `model.safetensors`, or in an `.onnx` file exported from one.

    for row in mixcore.load("model.safetensors").predict("photos"):
        print(row.file, row.label)
    """
    path, device = Path(path), _usable(device)
    if path.suffix.lower() != ".onnx":
        return TorchModel(path, device)
    if device.type != "cpu":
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

    def predict(self, inputs: Inputs) -> list[Prediction]:
        """A row for each path, file's bytes or PIL image, and for each image in a folder."""
        return list(self.stream(inputs))

    def stream(self, inputs: Inputs) -> Iterator[Prediction]:
        """The rows of `predict`, with one batch in memory at a time."""
        return self.rows(files(inputs, self.task.suffixes))

    def rows(self, files: Iterable[File]) -> Iterator[Prediction]:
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
                        yield self.task.row(file.name, next(outputs), it)

    def _read(self, file: File) -> Any:
        """The decoded input, or else the row that says why there is none."""
        try:
            return self.task.read(file.read())
        except Exception as error:  # Decoders raise many types on damaged files.
            return Prediction.unreadable(file.name, error)


class TorchModel(Model):
    def __init__(self, path: Path, device: torch.device) -> None:
        super().__init__(read_card(path))
        self.device = device
        self.network = _network(path, self.task)
        """From a normalised batch to logits."""
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        quickest = packed(self.network) if device.type == "cpu" else self.network
        self._graph = self.task.graph(quickest, device)

    @torch.inference_mode()
    def run(self, batch: Array) -> Array:
        outputs: Array = self._graph(torch.from_numpy(batch).to(self.device)).cpu().numpy()
        return outputs

    def export_onnx(self, path: str | Path) -> Path:
        graph = self.task.graph(deepcopy(self.network).cpu(), torch.device("cpu"))
        write_onnx(Path(path), graph.eval(), self.task)
        return Path(path)


class OnnxModel(Model):
    def __init__(self, path: Path) -> None:
        self.session, card = open_onnx(path)
        super().__init__(card)

    def run(self, batch: Array) -> Array:
        outputs: Array = self.session.run(None, {self.task.input_name: batch})[0]
        return outputs

    def export_onnx(self, path: str | Path) -> Path:
        raise InvalidInput("This model is ONNX already. Export from its model.safetensors.")


def _network(path: Path, task: Classification) -> nn.Module:
    card = task.card
    shape = {name: card.spec[name] for name in ("width", "dropout") if name in card.spec}
    size = card.image_size
    try:
        # The card is held to a job's rules, so it cannot name a hub or a folder. The rest of its
        # spec is left out: it may come from another release, and does not shape the network.
        spec = JobSpec(dataset="any", model=card.model, image_size=size, start_size=size, **shape)
        with torch.random.fork_rng(devices=[]):
            network = task.network(Recipe.model_construct(**dict(spec)))
        network.load_state_dict(load_file(path))
    except (ValidationError, TrainingError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:300]
        raise StorageError(f"The model in {path} cannot be built: {reason}") from error
    return network.eval()


def _usable(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise InvalidInput(f"The device {str(device)!r} cannot be used: {reason}") from error
