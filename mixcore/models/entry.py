"""What a job needs to know about a model. Built-in models and timm's are described alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from mixcore.schemas.recipe import Recipe


@dataclass(frozen=True)
class ModelEntry:
    name: str
    build: Callable[[Recipe, int, bool], nn.Module]
    """Takes a recipe, the number of outputs, and whether to load the published weights."""
    classifier: Callable[[Any], nn.Module]
    """A network's last layer, or a list of them."""
    stages: Callable[[Any], list[nn.Module]]
    """The modules that end each of a network's stages, in order, as far as they are known."""
    size: int
    """The side that it was designed or trained for."""
    min_size: int = 4
    fixed_size: bool = False
    """Whether it takes only the side that it was built with."""
    weights: str | None = None
    """The tag of its published weights, if it has any."""
    statistics: tuple[list[float], list[float]] | None = None
    """The mean and the deviation that those weights expect."""
    family: str | None = None
    """Its key in `blocks.FAMILIES`, if its frozen trunk can be run apart from the rest."""
    calibrate: Callable[[Any, Tensor], None] | None = None
    """Fits a new network's fixed layers to a batch of normalised training images."""
