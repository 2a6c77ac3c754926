"""What a model file says about its weights: all that is needed to use them."""

from typing import Any

from pydantic import BaseModel

from mixcore.schemas.decoding import DEFAULT_DECODING, StoredDecoding
from mixcore.schemas.tasks import DEFAULT_TASK

VERSION = 2
"""Only a model whose inputs an earlier release would misread is written as 2."""


class ModelCard(BaseModel, extra="allow"):
    """Stored as JSON in the file's metadata. A task may add fields of its own."""

    version: int = 1
    task: str = DEFAULT_TASK
    model: str
    classes: list[str]
    image_size: int
    canvas: tuple[int, int] | None = None
    """The width and height that an image is placed on, for a model that keeps its shape."""
    decoding: StoredDecoding = DEFAULT_DECODING
    mean: list[float]
    """With `std`, this normalises RGB values from 0 to 1."""
    std: list[float]
    spec: dict[str, Any]
