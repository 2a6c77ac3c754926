"""No mixing: the baseline that the other methods are compared with."""

import numpy as np

AXES = 0


def draw(rng: np.random.Generator, shape: tuple[int, ...], draws: int, alpha: float) -> None:
    return None
