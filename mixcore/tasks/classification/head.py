"""A closed-form start for the new classifier of a pretrained network."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

# Features are not Gaussian, so the exact logits are too confident to fine-tune from.
_SOFTEN = 0.5
_UNSEEN_COUNT = 1e-3


@torch.no_grad()
def fit_head(
    classifier: nn.Linear | nn.Conv2d, features: Tensor, labels: Tensor, balance: bool = False
) -> None:
    """Set `classifier` by linear discriminant analysis of (N, inputs) features.

    `labels` is (N,), or multi-hot. The features must be those that training will see: the same
    image size, and BatchNorm in the same mode. With `balance`, common classes get no head start.
    """
    features, labels = features.cpu().double(), labels.cpu()
    centre = features.mean(0)
    if labels.ndim == 1:
        weight, bias = _one_of_many(
            features - centre, labels.long(), len(classifier.weight), balance
        )
    else:
        weight, bias = _each_against_the_rest(features - centre, labels.double())
    classifier.weight.copy_((weight * _SOFTEN).view_as(classifier.weight))
    if classifier.bias is not None:
        classifier.bias.copy_((bias - weight @ centre) * _SOFTEN)


@torch.no_grad()
def start_at_priors(classifier: nn.Module, frequencies: NDArray[np.float64]) -> None:
    """Set a multi-label head's biases to the labels' log-odds, so no steps go on learning them."""
    for name, bias in classifier.named_parameters():
        if name.endswith("bias") and bias.shape == frequencies.shape:
            bias.copy_(torch.from_numpy(frequencies).logit(_UNSEEN_COUNT))


def _one_of_many(
    features: Tensor, labels: Tensor, classes: int, balance: bool
) -> tuple[Tensor, Tensor]:
    counts = torch.bincount(labels, minlength=classes)
    means = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features)
    means /= counts.clamp(min=1)[:, None]
    weight = _directions(features - means[labels], features, means)
    shares = counts / counts.max()
    prior = (shares.sign() if balance else shares).clamp(min=_UNSEEN_COUNT / counts.max()).log()
    bias, unseen = -(weight * means / 2).sum(1), counts == 0
    # A class with no sample would claim the centre. As the others' mean, it never beats them all.
    weight[unseen], bias[unseen] = weight[~unseen].mean(0), bias[~unseen].mean()
    return weight, prior + bias


def _each_against_the_rest(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    present, absent = (
        y.T @ features / y.sum(0).clamp(min=1)[:, None] for y in (labels, 1 - labels)
    )
    gap, share = present - absent, labels.mean(0)
    weight = _directions(features, features, gap)
    # Sherman and Morrison's formula takes a class's own gap out of the shared covariance.
    weight /= (1 - share * (1 - share) * (weight * gap).sum(1))[:, None]
    return weight, share.logit(_UNSEEN_COUNT) - (weight * (present + absent) / 2).sum(1)


def _directions(residuals: Tensor, features: Tensor, means: Tensor) -> Tensor:
    covariance = residuals.T @ residuals / len(residuals)
    # Shrinking by the mean variance lets there be fewer samples than features.
    covariance.diagonal().add_(features.square().mean() + 1e-12)
    directions: Tensor = torch.linalg.solve(covariance, means.T).T
    return directions
