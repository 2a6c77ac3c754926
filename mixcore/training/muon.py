"""Muon for the hidden weights of a network, with AdamW for whatever else it has.

Muon is by Keller Jordan, Yuchen Jin, Vlado Boza, Jiacheng You, Franz Cesista, Laker Newhouse and
Jeremy Bernstein: "Muon: An optimizer for hidden layers in neural networks" (2024). The quintic's
coefficients are theirs.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.optimizer import ParamsT

from mixcore.training.all_reduce import all_reduce_buffer
from mixcore.training.ranks import Ranks

# An odd quintic whose iterates lift every singular value towards 1, and do so steeply near 0.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
_ITERATIONS = 3
_TINY = 1e-20
_LARGE_ROWS = 256
_FLOP_PER_BYTE = {"cpu": 20, "cuda": 3000}
"""The arithmetic that a device does in the time that it takes to exchange a byte."""
_EXCHANGE_BYTES = 2**20
"""What the latency of an exchange is worth."""


class Muon(torch.optim.Optimizer):
    """Steps along the orthogonalised Nesterov momentum of each weight matrix.

    A group with `orthogonal=False` gets AdamW instead. Unlike `torch.optim.Muon`, this takes
    convolution filters, and multiplies in `dtype`, since a CPU may only emulate bfloat16.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        weight_decay: float = 0.0,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.dtype = dtype
        self._shared: _SharedWork | None = None
        defaults = {"lr": lr, "weight_decay": weight_decay, "orthogonal": True}
        super().__init__(params, defaults | {"momentum": 0.6, "betas": (0.8, 0.95)})

    def share_work(self, ranks: Ranks) -> bool:
        """Deal the matrices out to the ranks, if that saves more than exchanging the results costs.

        Every rank keeps all the momentum, so a checkpoint suits any number of ranks.
        """
        matrices = [p for it in self.param_groups if it["orthogonal"] for p in it["params"]]
        saved = sum(map(_flop, matrices)) * (1 - 1 / ranks.size)
        sent = _EXCHANGE_BYTES + sum(p.numel() for p in matrices) * self.dtype.itemsize
        if ranks.one_machine and saved > sent * _FLOP_PER_BYTE[ranks.device.type]:
            self._shared = _SharedWork(matrices, self.dtype, ranks)
        return self._shared is not None

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if params := [p for p in group["params"] if p.grad is not None]:
                update = self._muon if group["orthogonal"] else self._adamw
                update(group, params, [p.grad for p in params])

    def _muon(self, group: dict[str, Any], params: list[Tensor], grads: list[Tensor]) -> None:
        for p in params:
            if not self.state[p]:
                self.state[p]["momentum_buffer"] = torch.zeros_like(p)
        momenta = [self.state[p]["momentum_buffer"] for p in params]
        torch._foreach_lerp_(momenta, grads, 1 - group["momentum"])
        directions = torch._foreach_lerp(grads, momenta, group["momentum"])
        torch._foreach_mul_(params, 1 - group["lr"] * group["weight_decay"])

        pairs, shared = dict(zip(params, directions, strict=True)), self._shared
        if shared:
            pairs = {p: direction for p, direction in pairs.items() if p in shared.mine}
        updates = dict(self._updates(pairs, group["lr"]))
        if shared:
            updates = shared.exchange(updates)
        torch._foreach_sub_(list(updates), list(updates.values()))

    def _updates(
        self, directions: dict[Tensor, Tensor], lr: float | Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        # Deep networks repeat a few shapes, so batching them saves most kernel launches.
        by_shape = defaultdict(list)
        for p in directions:
            by_shape[p.shape].append(p)
        for alike in by_shape.values():
            # With channels last, a channels-last filter flattens without a copy.
            filters = [directions[p].movedim(1, -1) for p in alike]
            stack = orthogonalize(torch.stack([it.flatten(1).to(self.dtype) for it in filters]))
            # A GPU subtracts a whole list in one kernel only if the types are the same.
            stack = (stack if stack.is_cpu else stack.float()).mul_(lr)
            updates = stack.unflatten(2, filters[0].shape[1:]).movedim(-1, 2)
            yield from zip(alike, updates, strict=True)

    def _adamw(self, group: dict[str, Any], params: list[Tensor], grads: list[Tensor]) -> None:
        states = [self.state[p] for p in params]
        for p, state in zip(params, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), device="cpu")
                state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(p), torch.zeros_like(p)
            # Only the fused kernel can read the count where the weights are.
            state["step"] = state["step"].to(p.device if p.is_cuda else "cpu")
        adamw(
            params,
            grads,
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            foreach=not params[0].is_cuda,
            fused=params[0].is_cuda,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )


class _SharedWork:
    """Which matrices this rank orthogonalises, and the way that it gets the others' updates."""

    def __init__(self, matrices: list[Tensor], dtype: torch.dtype, ranks: Ranks) -> None:
        self.mine: set[Tensor] = set()
        loads = [0] * ranks.size
        for p in sorted(matrices, key=_flop, reverse=True):
            rank = loads.index(min(loads))
            loads[rank] += _flop(p)
            if rank == ranks.rank:
                self.mine.add(p)
        self._buffer, views = all_reduce_buffer(matrices, dtype, ranks)
        self._views = dict(zip(matrices, views, strict=True))

    def exchange(self, updates: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        self._buffer.values.zero_()
        for p, update in updates.items():
            self._views[p].copy_(update)
        self._buffer.start(slice(None))
        self._buffer.wait()
        return self._views


def _flop(matrix: Tensor) -> int:
    """Of `orthogonalize`."""
    short, long = sorted((len(matrix), matrix[0].numel()))
    return 2 * short**2 * (2 * long + (4 * _ITERATIONS - 3) * short)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of each of (N, rows, columns) matrices close to 1.

    This is the Newton-Schulz iteration X <- p(X X^T) X, run on the small Gram matrix alone. The
    wide X is then multiplied twice in all, where the usual form does so twice an iteration.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    # Scaling first keeps the fourth powers in the Gram matrix's norm within float32's range.
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + _TINY)
    gram = _times(x, x.mT)
    # A tighter bound on the top singular value than X's own norm, which saves an iteration.
    bound = torch.linalg.matrix_norm(gram, keepdim=True) + _TINY
    gram = gram / bound
    product = factor = _polynomial(gram)
    for _ in range(_ITERATIONS - 1):
        gram = _times(_times(factor, gram), factor)
        factor = _polynomial(gram)
        product = _times(factor, product)
    return _times(product * bound.rsqrt(), x)


def _polynomial(gram: Tensor) -> Tensor:
    if _is_large(gram):
        result = _times(gram, gram).mul_(_QUINTIC).add_(gram, alpha=_CUBIC)
    else:
        result = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
    result.diagonal(dim1=1, dim2=2).add_(_LINEAR)
    return result


def _is_large(matrices: Tensor) -> bool:
    return matrices.is_cpu and matrices.dtype == torch.float32 and matrices.shape[1] >= _LARGE_ROWS


def _times(left: Tensor, right: Tensor) -> Tensor:
    if not _is_large(left):
        return left @ right
    # As a 1 x 1 convolution this goes to oneDNN, which on AMD's CPUs is twice as fast as MKL.
    pairs = zip(left, right, strict=True)
    return torch.cat([F.conv2d(b[None, :, None], a[..., None, None])[:, :, 0] for a, b in pairs])
