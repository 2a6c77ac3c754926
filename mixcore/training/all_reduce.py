"""Buffers that are summed over the ranks at every step."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from mixcore.training.ranks import Ranks
from mixcore.training.shared_memory import SharedMemoryGroup

ALIGNMENT = 16
"""Tensors start at a multiple of so many values. Fused kernels are slow on any others."""
BLOCK_BYTES = 2**19
"""So much of each rank's buffer stays in a core's cache between being summed and copied."""


class AllReduce(Protocol):
    values: Tensor

    def start(self, part: slice) -> None:
        """Begin to sum a part of `values`. Every rank starts the same parts, in the same order."""

    def wait(self) -> None:
        """Finish, once all of `values` has been started."""


def all_reduce_buffer(
    tensors: Sequence[Tensor], dtype: torch.dtype, ranks: Ranks
) -> tuple[AllReduce, list[Tensor]]:
    """One flat buffer, and a view of it with the shape and the strides of each of `tensors`."""
    starts = [0, *accumulate(-(-it.numel() // ALIGNMENT) * ALIGNMENT for it in tensors)]
    length, group = starts[-1], ranks.local
    buffer = _SharedMemory(length, dtype, group) if group else _Collective(length, dtype, ranks)
    origin = buffer.values.storage_offset()
    return buffer, [
        buffer.values.as_strided(it.shape, it.stride(), origin + start)
        for it, start in zip(tensors, starts, strict=False)
    ]


class _Collective:
    """An all-reduce through NCCL or gloo, in the background."""

    def __init__(self, length: int, dtype: torch.dtype, ranks: Ranks) -> None:
        self.values = torch.zeros(length, dtype=dtype, device=ranks.device)
        self._pending: list[dist.Work] = []

    def start(self, part: slice) -> None:
        self._pending.append(dist.all_reduce(self.values[part], async_op=True))

    def wait(self) -> None:
        while self._pending:
            self._pending.pop(0).wait()


class _SharedMemory:
    """An all-reduce in which each rank sums its part of every buffer, and copies it back."""

    def __init__(self, length: int, dtype: torch.dtype, group: SharedMemoryGroup) -> None:
        self._group = group
        all_ranks = group.allocate(length, dtype)
        self.values = all_ranks[group.rank]
        mine = all_ranks.tensor_split(group.size, 1)[group.rank]
        self._blocks = [it.unbind() for it in mine.split(BLOCK_BYTES // dtype.itemsize, 1)]

    def start(self, part: slice) -> None:
        """Do nothing yet, since no core is free to work in the background."""

    def wait(self) -> None:
        self._group.barrier()
        for total, *others in self._blocks:
            for other in others:
                total.add_(other)
            for other in others:
                other.copy_(total)
        self._group.barrier()
