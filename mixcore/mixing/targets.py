"""From labels to the dense targets that a loss takes."""

import numpy as np
import torch
from torch import Tensor

from mixcore.devices import send, upload
from mixcore.errors import InvalidInput
from mixcore.mixing.pairs import Indices, Pairs
from mixcore.mixing.plan import Mix, Stencil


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


def mix_targets(
    targets: Tensor, y: Tensor, smoothing: float, partners: Indices, work: list[tuple[Mix, Pairs]]
) -> Tensor:
    """Move each of `y`'s `targets` towards those of the samples that it shows, by their shares."""
    parts = [mix.weights() for mix, _ in work]
    weights = np.zeros((len(y), max(part.shape[1] for part in parts)))
    for (_, pairs), part in zip(work, parts, strict=True):
        weights[pairs.rows, : part.shape[1]] = part
    sources = [partners]
    while len(sources) < weights.shape[1]:
        sources.append(partners[sources[-1]])
    if y.ndim == 1 and y.is_cpu and targets.is_cpu:
        # Only a few numbers of a row change, however many classes there are.
        labels, values, rows = y.long().numpy(), targets.numpy(), np.arange(len(y))
        for source, share in zip(sources, weights.T, strict=True):
            theirs = labels[source]
            moved = share * (1 - smoothing) * (labels != theirs)
            values[rows, labels] = (values[rows, labels] - moved).clip(0)
            values[rows, theirs] += moved
        return targets
    if len(sources) > 1:
        weights = np.column_stack([weights, (1 - weights.sum(1)).clip(0)])
        sources.append(np.arange(len(y)))
    shares = upload(weights, targets.device, targets.dtype)
    for mix, pairs in work:
        if isinstance(mix, Stencil):
            pairs.put(shares[:, :1], mix.coverage.expand(len(pairs.rows), 1))
            if len(sources) > 1:
                pairs.put(shares[:, -1:], 1 - mix.coverage.expand(len(pairs.rows), 1))
    shown = targets.index_select(0, upload(np.concatenate(sources), targets.device))
    if len(sources) == 1:
        return targets.lerp(shown, shares)
    return (shown.view(-1, *targets.shape) * shares.T[:, :, None]).sum(0)


def _check_range(y: Tensor, num_classes: int) -> None:
    labels = y.numpy()
    wrong = labels[(labels < 0) | (labels >= num_classes)]
    if wrong.size:
        raise InvalidInput(
            f"Expected labels from 0 to {num_classes - 1} (num_classes is {num_classes}), "
            f"got {wrong[0]}."
        )
