"""BatchNorm for a batch that ranks and micro-batches have cut into parts too small to normalise.

Every part is normalised by the statistics of all the parts together, so the forward pass is that
of the whole batch. Between ranks, the backward pass is too. A micro-batch cannot know how later
ones will pull on the statistics, so its gradient allows for its own pull and for the earlier ones'.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mixcore.training.ranks import Ranks

_ARGUMENTS = signature(F.batch_norm)
_EPSILON = 1e-8


@dataclass
class _Statistics:
    """The statistics of one layer's input, by channel."""

    mean: Tensor
    variance: Tensor
    count: Tensor
    pull: Tensor | float = 0.0
    """The sums so far of the output's gradient, and of its product with the normalised input."""


class SharedBatchNorm(TorchFunctionMode):
    """Shares BatchNorm's statistics. The first forward pass measures; later ones reuse that.

    It takes over `F.batch_norm`, which serves timm's many subclasses of the layer alike.
    """

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self.ranks = ranks
        self._measured: list[_Statistics] = []
        self._layer = 0

    def __enter__(self) -> Self:
        self._layer = 0
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        arguments: Sequence[Any] = (),
        options: dict[str, Any] | None = None,
    ) -> Any:
        if function is F.batch_norm:
            given = _ARGUMENTS.bind(*arguments, **options or {})
            given.apply_defaults()
            if given.arguments.pop("training"):
                return self._normalise(**given.arguments)
        return function(*arguments, **options or {})

    def _normalise(
        self,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        momentum: float,
        eps: float,
    ) -> Tensor:
        if self._layer == len(self._measured):
            self._measured.append(found := self._measure(input.detach()))
            if running_mean is not None and running_var is not None:
                running_mean.lerp_(found.mean, momentum)
                unbiased = found.variance * found.count / (found.count - 1).clamp(min=1)
                running_var.lerp_(unbiased, momentum)
        found, self._layer = self._measured[self._layer], self._layer + 1
        weight = torch.ones_like(found.mean) if weight is None else weight
        output: Tensor = _Normalise.apply(input, weight, bias, eps, found, self.ranks)
        return output

    def _measure(self, x: Tensor) -> _Statistics:
        variance, mean = _moments(x)
        # In double precision, since a variance is a small difference between two of these.
        mean, variance = mean.double(), variance.double()
        sums = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * x[:, 0].numel()
        count, total, squares = self.ranks.sum(sums)
        mean = total / count
        variance = (squares / count - mean**2).clamp(min=0)
        return _Statistics(mean.float(), variance.float(), count.float())


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's variance and mean. BatchNorm's own kernel is far quicker than `var_mean`."""
    ones = torch.ones(x.shape[1], device=x.device)
    _, mean, scale = torch.native_batch_norm(x, ones, None, None, None, True, 0, _EPSILON)
    return scale**-2 - _EPSILON, mean


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        eps: float,
        statistics: _Statistics,
        ranks: Ranks,
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.rest = eps, statistics, ranks
        return F.batch_norm(x, statistics.mean, statistics.variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (eps, statistics, ranks) = ctx.saved_tensors, ctx.rest
        mean, scale = statistics.mean, (statistics.variance + eps).rsqrt()
        direct, of_weight, of_bias = torch.ops.aten.native_batch_norm_backward(
            gradient, x, weight, mean, statistics.variance, mean, scale, False, eps, [True] * 3
        )
        of_x = None
        if ctx.needs_input_grad[0]:
            statistics.pull = statistics.pull + ranks.sum(torch.stack([of_bias, of_weight]))
            shift, stretch = statistics.pull * (weight * scale / statistics.count)
            of_x = direct.sub_(F.batch_norm(x, mean, statistics.variance, stretch, shift, eps=eps))
        return of_x, of_weight, of_bias if ctx.needs_input_grad[2] else None, None, None, None
