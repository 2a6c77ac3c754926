"""A closed-form start for the new classifier of a pretrained network."""

import torch
from torch import Tensor, nn

# Features are not Gaussian, so the exact logits are too confident to fine-tune from.
_SOFTEN = 0.5
_UNSEEN_COUNT = 1e-3


@torch.no_grad()
def fit_head(classifier: nn.Linear, features: Tensor, labels: Tensor) -> None:
    """Set `classifier` by linear discriminant analysis of (N, inputs) features and (N,) labels.

    The features must be those that training will see: the same image size, and BatchNorm in the
    same mode.
    """
    features, labels = features.cpu().double(), labels.cpu().long()
    centre = features.mean(0)
    features = features - centre
    counts = torch.bincount(labels, minlength=classifier.out_features)
    means = features.new_zeros(classifier.weight.shape).index_add_(0, labels, features)
    means /= counts.clamp(min=1)[:, None]
    residuals = features - means[labels]
    covariance = residuals.T @ residuals / len(features)
    # Shrinking by the mean variance lets there be fewer samples than features.
    covariance.diagonal().add_(features.square().mean() + 1e-12)
    weight = torch.linalg.solve(covariance, means.T).T * _SOFTEN
    classifier.weight.copy_(weight)
    if classifier.bias is not None:
        prior = (counts.clamp(min=_UNSEEN_COUNT) / counts.max()).log()
        classifier.bias.copy_(prior * _SOFTEN - (weight * (centre + means / 2)).sum(1))
