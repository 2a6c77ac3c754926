"""Every random choice of a run is a function of its seed and of where the run stands.

No generator carries state from one step to the next, so a checkpoint has none to save.
"""

from enum import IntEnum, auto

import numpy as np


class Stream(IntEnum):
    """Streams are independent: changing how a run mixes leaves its data order alone."""

    ORDER = auto()
    AUGMENT = auto()
    FLIP = auto()
    DROPOUT = auto()
    LABEL_NOISE = auto()
    SUBSET = auto()
    CALIBRATION = auto()
    PROBE = auto()


def generator(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *position)))
