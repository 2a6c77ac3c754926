"""Copying from the host to a device, without waiting for the device."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def send(values: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`values` on `device`. A copy from the host to a GPU does not wait for the GPU."""
    if values.is_cpu and device.type == "cuda":
        # From pageable memory, CUDA is free to wait for the stream even when asked not to.
        return values.to(dtype=dtype).contiguous().pin_memory().to(device, non_blocking=True)
    return values.to(device, dtype)


def upload(values: NDArray[Any], device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    return send(torch.from_numpy(values), device, dtype)
