"""From labels to the dense targets that a loss takes."""

import numpy as np
import torch
from torch import Tensor

from mixcore.errors import InvalidInput
from mixcore.mixing.plan import Plan
from mixcore.mixing.tensors import send, upload


def dense_targets(y: Tensor, num_classes: int, smoothing: float, device: torch.device) -> Tensor:
    """A new (N, classes) float32 tensor, smoothed the way `F.cross_entropy` smooths."""
    hard = y.ndim == 1 and not y.is_floating_point()
    if not hard and (y.ndim != 2 or y.shape[1] != num_classes):
        raise InvalidInput(
            f"Expected integer labels of shape (N,) or soft labels of shape (N, {num_classes}), "
            f"got {y.dtype} of shape {tuple(y.shape)}."
        )
    if hard and y.is_cpu:
        # On another device, reading the labels would stall every step.
        _check_range(y, num_classes)
    y = send(y, device, torch.int64 if hard else torch.float32)
    floor = smoothing / num_classes
    if not hard:
        return y.mul(1 - smoothing).add_(floor)
    targets = torch.full((y.shape[0], num_classes), floor, dtype=torch.float32, device=device)
    return targets.scatter_(1, y.unsqueeze(1), 1 - smoothing + floor)


def mix_targets(targets: Tensor, y: Tensor, smoothing: float, plan: Plan) -> Tensor:
    """Move each of `y`'s `targets` towards its partner's, by the partner's share."""
    if y.ndim == 1 and y.is_cpu and targets.is_cpu:
        # Only two numbers of a row change, however many classes there are.
        labels, values, rows = y.long().numpy(), targets.numpy(), np.arange(len(y))
        theirs = labels[plan.partners]
        moved = plan.shares() * (1 - smoothing) * (labels != theirs)
        values[rows, labels] = (values[rows, labels] - moved).clip(0)
        values[rows, theirs] += moved
        return targets
    partners = targets.index_select(0, upload(plan.partners, targets.device))
    return targets.lerp(partners, upload(plan.shares()[:, None], targets.device, targets.dtype))


def _check_range(y: Tensor, num_classes: int) -> None:
    labels = y.numpy()
    wrong = labels[(labels < 0) | (labels >= num_classes)]
    if wrong.size:
        raise InvalidInput(
            f"Expected labels from 0 to {num_classes - 1} (num_classes is {num_classes}), "
            f"got {wrong[0]}."
        )
