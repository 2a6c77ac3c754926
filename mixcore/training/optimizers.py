"""One optimiser for any model, from one learning rate and one weight decay."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from timm.models import group_parameters
from torch import Tensor, nn

from mixcore.errors import TrainingError
from mixcore.training.muon import Muon

# Muon moves a whole filter by about `lr` in a step, and Adam moves each number by that much.
_ADAM_SHARE_OF_MUON_RATE = 0.15


def build_optimizer(
    model: nn.Module,
    classifier: nn.Module,
    name: Literal["sgd", "adamw", "muon"],
    lr: float,
    weight_decay: float,
    muon_dtype: torch.dtype = torch.float32,
    layer_decay: float = 1,
) -> torch.optim.Optimizer:
    """Optimise the parameters that require grad.

    Each group's `lr` is its peak, so a schedule must scale them all by one factor.
    """
    hidden, outer, undecayed = _split(model, classifier)
    groups: list[dict[str, Any]]
    if name == "muon":
        adam = {"orthogonal": False, "lr": lr * _ADAM_SHARE_OF_MUON_RATE}
        groups = [
            {"params": hidden},
            {"params": outer, **adam},
            {"params": undecayed, "weight_decay": 0.0, **adam},
        ]
    else:
        groups = [{"params": hidden + outer}, {"params": undecayed, "weight_decay": 0.0}]
    if layer_decay != 1:
        depths = _depths(model)
        groups = [
            group | {"params": params, "lr": group.get("lr", lr) * layer_decay**depth}
            for group in groups
            for depth in sorted(set(depths.values()))
            for params in [[p for p in group["params"] if depths[p] == depth]]
        ]
    groups = [group for group in groups if group["params"]]

    # One kernel for each weight. A fused step also spares fp16's loss scaler its wait for the GPU.
    fused = not any(p.is_meta for p in model.parameters())
    optimizer: torch.optim.Optimizer
    if name == "muon":
        return Muon(groups, lr, weight_decay, muon_dtype)
    if name == "adamw":
        optimizer = torch.optim.AdamW(groups, lr, weight_decay=weight_decay, fused=fused)
    else:
        optimizer = torch.optim.SGD(
            groups, lr, momentum=0.9, nesterov=True, weight_decay=weight_decay, fused=fused
        )
        # The fused kernel would leave these unset if the loss scaler skipped the first step.
        for p in (*hidden, *outer, *undecayed):
            optimizer.state[p]["momentum_buffer"] = torch.zeros_like(p)
    _step_filters_in_place(optimizer, hidden + outer)
    return optimizer


def _depths(model: Any) -> dict[nn.Parameter, int]:
    """The number of blocks that come after each parameter's own."""
    if not hasattr(model, "group_matcher"):
        raise TrainingError("layer_decay needs a classifier from timm. Leave it out.")
    places: Any = group_parameters(model, model.group_matcher(coarse=False), reverse=True)
    last = max(places.values())
    return {p: last - places.get(name, last) for name, p in model.named_parameters()}


def _step_filters_in_place(optimizer: torch.optim.Optimizer, weights: list[nn.Parameter]) -> None:
    """Spare a CPU's fused step from copying channels-last filters, at thrice its own cost.

    For the step, each filter is seen with its channels as the last axis, where it is contiguous.
    """
    filters = [p for p in weights if p.is_cpu and p.ndim == 4 and not p.is_contiguous()]

    def move_axis(source: int, destination: int) -> None:
        for p in filters:
            for tensor in (p, p.grad, *optimizer.state.get(p, {}).values()):
                if isinstance(tensor, Tensor) and tensor.ndim == 4:
                    tensor.data = tensor.data.movedim(source, destination)

    optimizer.register_step_pre_hook(lambda *_: move_axis(1, -1))
    optimizer.register_step_post_hook(lambda *_: move_axis(-1, 1))


@contextmanager
def scaled_rates(
    optimizer: torch.optim.Optimizer, peaks: list[float], share: float | Tensor
) -> Iterator[None]:
    """Set the rates for one step. None stays a tensor, so that any device can resume the run."""
    groups = list(zip(optimizer.param_groups, peaks, strict=True))
    for group, peak in groups:
        group.update(lr=peak * share, capturable=isinstance(share, Tensor))
    yield
    for group, peak in groups:
        group.update(lr=peak, capturable=False)


def _split(model: nn.Module, classifier: nn.Module) -> tuple[list[nn.Parameter], ...]:
    """The hidden weight matrices, the other weights, and the biases, norms and embeddings."""
    in_head = set(classifier.parameters())
    exempt: set[str] = getattr(model, "no_weight_decay", set)()

    hidden, outer, undecayed = [], [], []
    for name, p in model.named_parameters():
        if not p.requires_grad:
            continue
        if p.ndim < 2 or name in exempt or name.endswith("bias"):
            undecayed.append(p)
        elif p in in_head or 1 in p.shape[:2]:
            # The rows of a classifier or of a depthwise filter have no reason to be orthogonal.
            outer.append(p)
        else:
            hidden.append(p)
    return hidden, outer, undecayed
