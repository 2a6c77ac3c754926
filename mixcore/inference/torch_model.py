"""A model that runs in torch, from its `model.safetensors`."""

from copy import deepcopy
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors.torch import load_file
from torch import nn

from mixcore.errors import InvalidInput, StorageError, TrainingError, first_line
from mixcore.inference.export import write_onnx
from mixcore.inference.model import Model
from mixcore.inference.packing import packed
from mixcore.inference.predictor import Array, Predictor
from mixcore.models.file import read_card
from mixcore.schemas.job import JobSpec
from mixcore.schemas.recipe import Recipe


class TorchModel(Model):
    def __init__(self, path: Path, device: str | torch.device = "cpu") -> None:
        self.device = device = _usable(device)
        super().__init__(read_card(path))
        self.network = _network(path, self.predictor)
        """From a normalised batch to logits."""
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        quickest = packed(self.network) if device.type == "cpu" else self.network
        self._graph = self.predictor.graph(quickest, device)

    @torch.inference_mode()
    def run(self, batch: Array) -> Array:
        outputs: Array = self._graph(torch.from_numpy(batch).to(self.device)).cpu().numpy()
        return outputs

    def export_onnx(self, path: str | Path) -> Path:
        graph = self.predictor.graph(deepcopy(self.network).cpu(), torch.device("cpu"))
        write_onnx(Path(path), graph.eval(), self.predictor)
        return Path(path)


def _network(path: Path, predictor: Predictor) -> nn.Module:
    card = predictor.card
    shape = {name: card.spec[name] for name in ("width", "dropout") if name in card.spec}
    size = card.image_size
    try:
        # The card is held to a job's rules, so it cannot name a hub or a folder. The rest of its
        # spec is left out: it may come from another release, and does not shape the network.
        spec = JobSpec(dataset="any", model=card.model, image_size=size, start_size=size, **shape)
        with torch.random.fork_rng(devices=[]):
            network = predictor.network(Recipe.model_construct(**dict(spec)))
        network.load_state_dict(load_file(path))
    except (ValidationError, TrainingError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:300]
        raise StorageError(f"The model in {path} cannot be built: {reason}") from error
    return network.eval()


def _usable(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError) as error:
        reason = first_line(error)
        raise InvalidInput(f"The device {str(device)!r} cannot be used: {reason}") from error
