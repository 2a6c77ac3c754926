"""The models that `auto` chooses among, and the ways to spend more time on each."""

from dataclasses import dataclass, field

from mixcore.models.entry import ModelEntry
from mixcore.schemas.recipe import SMALL_SIDE
from mixcore.training.defaults import PHOTO_MODEL, Defaults

DINOV2_SMALL, DINOV2_BASE = "vit_small_patch14_dinov2.lvd142m", "vit_base_patch14_dinov2.lvd142m"


@dataclass(frozen=True)
class Candidate:
    error_weight: float
    """Multiplies its trial's error. It is lower for a model that is quick or learns much more."""
    settling_error: float = 0
    """With no more error than this, a later candidate is too unlikely to win to be tried."""
    settings: Defaults = field(default_factory=dict)
    """What it is tried with."""


CANDIDATES = {
    "fastnet": Candidate(0.8, settling_error=0.04),
    DINOV2_SMALL: Candidate(1, settling_error=0.15),
    PHOTO_MODEL: Candidate(1.7, settings={"freeze": 1, "cache_trunk": True}),
}
"""In the order in which they are tried. fastnet has no features yet, so its pixels stand in."""


@dataclass(frozen=True)
class Rung:
    """One way to train a model, on a ladder from the quickest to the most accurate."""

    epochs: float
    """It is better than the rung below only if there is time for so many."""
    settings: Defaults = field(default_factory=dict)
    arithmetic: float = 1
    """Of its `model`, if it names another, relative to the ladder's own at the same size."""


WHOLE: Defaults = {
    "freeze": 0,
    "layer_decay": 0.75,
    "augment": {"crop_scale": 0.5, "crop_ratio": 1.33},
}
BASE: Defaults = {"model": DINOV2_BASE, "optimizer": "muon", "lr": 0.015}
BASE_ARITHMETIC = 3.9
LADDERS = {
    "fastnet": [
        Rung(epochs, {"width": it}) for epochs, it in ((1, 1), (12, 1.5), (20, 2), (30, 4))
    ],
    DINOV2_SMALL: [
        Rung(1, {"image_size": 112}),
        Rung(2),
        Rung(4, {"image_size": 224}),
        Rung(6, BASE, BASE_ARITHMETIC),
        Rung(12, BASE | {"image_size": 224}, BASE_ARITHMETIC),
        Rung(20, BASE | {"image_size": 336}, BASE_ARITHMETIC),
        Rung(8, {"model": DINOV2_BASE, "image_size": 336} | WHOLE, BASE_ARITHMETIC),
    ],
    PHOTO_MODEL: [Rung(1, {"image_size": 128}), Rung(2), Rung(12, {"freeze": 0})],
}


def ladder(model: ModelEntry, size: int, fine_tuning: bool) -> list[Rung]:
    """The rungs for a classifier whose default `size` is this."""
    if model.name == "fastnet" or (model.name in LADDERS and fine_tuning):
        return LADDERS[model.name]
    smaller = [Rung(1, {"image_size": size * 4 // 7})] if size > 2 * SMALL_SIDE else []
    whole = [Rung(8, WHOLE)] if model.family and fine_tuning else []
    return [*smaller, Rung(2), *whole]
