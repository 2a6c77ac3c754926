"""Where in a network Manifold Mixup may mix."""

from collections import Counter
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from mixcore.errors import TrainingError

STAGES = 2


def early_stages(model: nn.Module, declared: list[nn.Module], size: int) -> list[nn.Module]:
    """The modules that end the first quarter and the first half of the `declared` stages.

    Mixing an output that a skip connection or another branch goes round would leave part of the
    sample unmixed under a mixed label. Such a stage gives way to the last bottleneck before it.
    """
    order, bottlenecks = _trace(model, size)
    if not bottlenecks:
        raise TrainingError("manifold_mixup found no layer to mix at in this model. Use mixup.")
    stages = [stage for stage in declared if stage in order]
    if len(stages) < STAGES:
        stages = bottlenecks
    ends = max(len(stages) // 4, 1), min(max(len(stages) // 2, 2), len(stages))
    return [
        next((m for m in reversed(bottlenecks) if order[m] <= order[stage]), bottlenecks[0])
        for stage in (stages[end - 1] for end in ends)
    ]


def _trace(model: nn.Module, size: int) -> tuple[dict[nn.Module, int], list[nn.Module]]:
    """The order in which modules return, and the bottlenecks: those that no path goes round."""
    weight = next(model.parameters())
    x = weight.new_zeros(2, 3, size, size).requires_grad_()
    calls: list[tuple[nn.Module, Node | None]] = []

    def note(module: nn.Module, inputs: Any, output: Any) -> Any:
        batched = isinstance(output, Tensor) and output.shape[:1] == x.shape[:1]
        # Replaced, as mixing would: an identity shortcut returns what its neighbour reads too.
        output = output.clone() if batched else output
        calls.append((module, output.grad_fn if batched else None))
        return output

    handles = [module.register_forward_hook(note) for module in list(model.modules())[1:]]
    training = model.training
    # Only the shape of the graph is wanted, so no activation is kept.
    forget = partial(torch.autograd.graph.saved_tensors_hooks, lambda _: None, lambda _: x)
    try:
        with torch.enable_grad(), forget():
            start = x.clone()
            source = start.grad_fn
            logits = model.eval()(start)
    finally:
        model.train(training)
        for handle in handles:
            handle.remove()
    cuts = _cuts(logits.grad_fn, source)
    counts = Counter(module for module, _ in calls)
    # Synchronised BatchNorm replaces the plain kind, and would drop its hook.
    found = [
        module
        for module, node in calls
        if node in cuts
        and counts[module] == 1
        and not isinstance(module, nn.modules.batchnorm._BatchNorm)
    ]
    return {module: turn for turn, (module, _) in enumerate(calls)}, found


def _cuts(last: Node, first: Node | None) -> set[Node | None]:
    """The nodes of an autograd graph that are on every path from `first` to `last`."""
    inputs: dict[Node, list[Node]] = {}
    pending = [last]
    while pending:
        if (node := pending.pop()) not in inputs:
            inputs[node] = [other for other, _ in node.next_functions if other is not None]
            pending += inputs[node]
    turns: dict[Node | None, int] = {first: 0}
    for node in sorted(inputs, key=lambda node: node._sequence_nr()):
        if any(other in turns for other in inputs[node]):
            turns[node] = len(turns)
    cuts, earliest = set(), len(turns)
    for later, turn in reversed(turns.items()):
        if earliest >= turn:
            cuts.add(later)
        earliest = min([earliest, *(turns[n] for n in inputs[later] if n in turns)]) if later else 0
    return cuts
