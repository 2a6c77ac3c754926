"""Cheap ways to gather and copy samples that keep their memory format."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# From this size on, a sample is worth a call of its own, and a gathered batch outgrows the cache.
LARGE_SAMPLE_BYTES = 64 * 1024

# numpy asks the kernel for huge pages from this size on.
HUGE_PAGE_BYTES = 4 * 1024 * 1024

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def gather(x: Tensor, index: Tensor) -> Tensor:
    """A copy of the samples at `index`."""
    if x.ndim > 3 and x.stride(1) == 1:
        # index_select always writes row-major, which would transpose a channels-last batch.
        return x.movedim(1, -1).index_select(0, index).movedim(-1, 1)
    return x.index_select(0, index)


def pick(x: Tensor, pixels: Tensor) -> Tensor:
    """Images made of the (rows, H, W) `pixels`, which are numbered through the whole batch."""
    values = x.movedim((-2, -1), (1, 2)).flatten(0, 2)[pixels].contiguous()
    images = values.movedim((1, 2), (-2, -1))
    return images if x.ndim > 3 and x.stride(1) == 1 else images.contiguous()


def duplicate(x: Tensor) -> Tensor:
    """`x.clone()` for a CPU tensor outside autograd.

    Page faults are most of the cost of a large clone. numpy's allocator avoids nearly all of them
    by asking for huge pages, which torch's does not.
    """
    if x.nbytes < HUGE_PAGE_BYTES:
        return x.clone()
    memory = torch.from_numpy(np.empty(x.nbytes, np.uint8)).view(x.dtype)
    strides = torch.empty_like(x, device="meta").stride()
    return memory.as_strided(x.shape, strides).copy_(x)


def bits(x: Tensor) -> NDArray[Any]:
    """The memory of a CPU tensor as integers, since numpy has no bfloat16.

    Slicing it costs a tenth of slicing the tensor, which matters in a loop over small samples.
    """
    return x.view(_INTEGERS[x.element_size()]).numpy()


def cells(*batches: Tensor) -> list[NDArray[Any]]:
    """`bits`, with each pixel of channels-last batches as one element that numpy moves whole."""
    if any(x.ndim != 4 or x.stride(1) != 1 or not x.numel() for x in batches):
        return [bits(x) for x in batches]
    pixel = f"V{batches[0].shape[1] * batches[0].element_size()}"
    return [bits(x.movedim(1, -1)).view(pixel)[..., 0] for x in batches]


def even_sample(size: Sequence[int], side: int) -> list[slice]:
    """For each axis, points at even steps: from `side` to twice as many, or all that it has."""
    strides = (max(length // side, 1) for length in size)
    return [slice(stride // 2, None, stride) for stride in strides]


def can_overwrite(x: Tensor) -> bool:
    """False if autograd needs the values, or if they share memory, as after `expand`."""
    repeats = any(step == 0 and size > 1 for step, size in zip(x.stride(), x.shape, strict=True))
    return not (x.requires_grad or repeats)


def has_large_samples(x: Tensor) -> bool:
    return x.nbytes >= LARGE_SAMPLE_BYTES * len(x)
