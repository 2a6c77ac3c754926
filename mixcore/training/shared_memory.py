"""Communication between CPU ranks on one machine.

gloo copies everything through sockets, on the cores that the models need, and takes a millisecond
for the smallest message. These ranks open each other's pipes and anonymous files instead, through
/proc. Such memory does not count against the size of /dev/shm, and goes with the last rank.
"""

import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor
from torch.distributed import DistError

MOST_RANKS = 128
"""The largest group, since each rank holds two descriptors for each other one."""
SMALL_BYTES = 2**16

Collect = Callable[..., list[tuple[int, ...]]]
"""An all-gather of integers by other means, with which the group is set up."""


class SharedMemoryGroup:
    def __init__(self, rank: int, size: int, collect: Collect) -> None:
        self.rank, self.size, self._collect = rank, size, collect
        pipes = [os.pipe() for _ in range(size)]
        all_ranks = collect(os.getpid(), *(write for _, write in pipes))
        self._outgoing = [_open(it[0], it[1 + rank], os.O_WRONLY) for it in all_ranks]
        collect(0)
        # With the peer as its only writer, a pipe ends when the peer does.
        for _, write in pipes:
            os.close(write)
        self._incoming = [read for read, _ in pipes]
        # Two, so that a rank can fill in the next sum while a slower one still reads the last.
        self._slots = [self.allocate(SMALL_BYTES, torch.uint8) for _ in range(2)]

    def allocate(self, length: int, dtype: torch.dtype) -> Tensor:
        """Zeros of shape (ranks, length), which are the same memory on every rank."""
        size = self.size * length * dtype.itemsize
        with os.fdopen(os.memfd_create("mixcore"), "r+b") as own:
            own.truncate(size)
            process, descriptor = self._collect(os.getpid(), own.fileno())[0]
            with os.fdopen(_open(process, descriptor, os.O_RDWR), "r+b") as shared:
                memory = mmap.mmap(shared.fileno(), size)
            self.barrier()
        return torch.frombuffer(memory, dtype=dtype).view(self.size, length)

    def barrier(self) -> None:
        with suppress(BrokenPipeError):
            for pipe in self._outgoing:
                os.write(pipe, b"!")
            if all(os.read(pipe, 1) for pipe in self._incoming):
                return
        raise DistError("A rank on the same machine has ended.")

    def sum(self, values: Tensor) -> None:
        """Add up to `SMALL_BYTES` of `values` over all ranks, in place."""
        self._slots.reverse()
        slots = self._slots[0][:, : values.nbytes].view(values.dtype)
        slots[self.rank] = values.flatten()
        self.barrier()
        values.copy_(slots.sum(0).view_as(values))


def machine() -> tuple[int, int]:
    """An id that is the same for processes that share a kernel and a namespace of process ids."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return int(boot[:8], 16), Path("/proc/self/ns/pid").stat().st_ino


def _open(process: int, descriptor: int, mode: int) -> int:
    return os.open(f"/proc/{process}/fd/{descriptor}", mode)
