"""Reading the card of a `model.safetensors`, which needs no torch."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from mixcore.errors import StorageError
from mixcore.runtime.storage import check_version
from mixcore.schemas.model_card import VERSION, ModelCard

KEY = "mixcore"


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
