"""How well features predict labels: kernel ridge regression, scored by leaving each sample out."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixcore.data.store import Rows

PENALTY = 0.3
"""Relative to a kernel whose diagonal is 1."""
SAMPLES_PER_CLASS = 8


def choose_sample(
    rows: Rows, labels: NDArray[Any], groups: NDArray[np.uint64], count: int, balance: bool
) -> Rows:
    """Up to `count` of `rows`, the same for every seed. `balance` takes the classes in turn.

    Relatives would predict each other by their looks alone, so they come last. Of very many
    classes only some are taken, since a sample needs others of its class.
    """
    rng = np.random.default_rng(0)
    rows = rng.permutation(rows)
    is_repeat = np.ones(len(rows), bool)
    is_repeat[np.unique(groups[rows], return_index=True)[1]] = False
    rows = rows[np.argsort(is_repeat, kind="stable")]
    if labels.ndim > 1:
        return rows[:count]
    classes = rng.permutation(np.unique(labels[rows]))
    members = [np.flatnonzero(labels[rows] == it) for it in classes[:count]]
    enough = int(np.searchsorted(np.cumsum([*map(len, members)]), count)) + 1
    members = members[: max(enough, count // SAMPLES_PER_CLASS)]
    places = np.concatenate(members)
    turns = np.concatenate([np.arange(len(it)) for it in members]) if balance else places
    return rows[places[np.argsort(turns, kind="stable")[:count]]]


def leave_one_out(features: Tensor, targets: Tensor) -> Tensor:
    """What a fit to all the other samples predicts for each one, in closed form."""
    features, targets = features.cpu().double(), targets.cpu().double()
    features = torch.nn.functional.normalize(features - features.mean(0))
    # The constant term stands for an intercept.
    kernel = features @ features.T + 1
    inverse = torch.linalg.inv(kernel + PENALTY * torch.eye(len(kernel)))
    predictions: Tensor = targets - inverse @ targets / inverse.diagonal()[:, None]
    return predictions.float()
