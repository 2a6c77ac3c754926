"""`mixcore.load`: a trained model that predicts with no service and no network."""

from pathlib import Path
from typing import TYPE_CHECKING

from mixcore.errors import InvalidInput
from mixcore.inference.model import Model
from mixcore.inference.onnx import OnnxModel

if TYPE_CHECKING:
    import torch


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
