"""`model.safetensors`: the weights, with everything that is needed to use them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from mixcore.errors import StorageError
from mixcore.storage import check_version, write_file

if TYPE_CHECKING:
    from torch import Tensor

VERSION = 1
KEY = "mixcore"


class ModelCard(BaseModel):
    """Stored as JSON in the file's metadata. Inputs are RGB in 0 to 1, resized to a square."""

    version: int = VERSION
    task: str = "classification"
    """Or `multilabel`, whose scores are sigmoids; `speech` or `speech_multilabel`."""
    model: str
    classes: list[str]
    image_size: int
    canvas: tuple[int, int] | None = None
    """For `detection`: the width and height that an image is placed on, keeping its shape."""
    mean: list[float]
    std: list[float]
    spec: dict[str, Any]


def write_model(path: Path, weights: "dict[str, Tensor]", card: ModelCard) -> None:
    from safetensors.torch import save  # A card alone needs no torch.

    packed = {name: tensor.contiguous() for name, tensor in weights.items()}
    path.parent.mkdir(exist_ok=True)
    write_file(path, save(packed, {KEY: card.model_dump_json()}))


def read_card(path: Path) -> ModelCard:
    try:
        with safe_open(path, "numpy") as file:
            return parse_card(file.metadata() or {}, path)
    except (OSError, SafetensorError) as error:
        raise StorageError(f"{path} is missing, or is not a model that mixcore wrote.") from error


def parse_card(metadata: dict[str, str], path: Path) -> ModelCard:
    try:
        card = ModelCard.model_validate_json(metadata.get(KEY, ""))
    except ValueError as error:
        raise StorageError(f"{path} is not a model that mixcore wrote.") from error
    check_version("The model", card.version, VERSION)
    return card
