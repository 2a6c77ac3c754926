"""The process group of a job: this rank, its device, and the collectives."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from mixcore.data.store import Rows
from mixcore.schemas.job import Precision
from mixcore.schemas.responses import Hardware
from mixcore.training.shared_memory import MOST_RANKS, SMALL_BYTES, SharedMemoryGroup, machine

COLLECTIVE_TIMEOUT = timedelta(minutes=30)


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1
    backend: str | None = None
    """None for a rank that has joined no group."""
    one_machine: bool = True
    """Whether all the ranks can see each other's processes."""
    local: SharedMemoryGroup | None = None
    """Stands in for gloo wherever it is quicker."""
    heartbeat: Callable[[], None] = lambda: None
    """Called for each batch, trained on or evaluated, so that a hang can be told from work."""
    extend_deadline: Callable[[], None] = lambda: None
    """Called before work that can take many times as long as any batch."""
    suspend_deadline: Callable[[], None] = lambda: None
    """Called before work of any length that waits for neither a device nor another rank."""

    @classmethod
    def join(
        cls, meeting: Path, device: torch.device, rank: int, size: int, backend: str | None = None
    ) -> Self:
        """Join the group through a file, since a TCP store would listen on every interface."""
        backend = backend or ("nccl" if device.type == "cuda" else "gloo")
        ranks = cls(device, rank, size, backend)
        try:
            dist.init_process_group(
                backend,
                store=dist.FileStore(str(meeting), size),
                rank=rank,
                world_size=size,
                timeout=COLLECTIVE_TIMEOUT,
                device_id=device if backend == "nccl" else None,
            )
            # NCCL connects its GPUs at first use, which this is.
            ranks = replace(ranks, one_machine=len(set(ranks.all_gather(*machine()))) == 1)
            if ranks.one_machine and device.type == "cpu" and size <= MOST_RANKS:
                ranks = replace(ranks, local=SharedMemoryGroup(rank, size, ranks.all_gather))
        except RuntimeError as error:  # A FileStore's timeout has no type of its own.
            raise dist.DistError(str(error)) from error
        return ranks

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shard(self, rows: Rows) -> Rows:
        """This rank's part of `rows`. Parts differ in length by at most one, and may be empty."""
        return np.array_split(rows, self.size)[self.rank]

    def sum(self, values: Tensor) -> Tensor:
        """Add `values` up over all ranks, in place."""
        if self.local and values.nbytes <= SMALL_BYTES:
            self.local.sum(values)
        elif self.backend:
            dist.all_reduce(values)
        return values

    def mean(self, *values: float) -> list[float]:
        """The mean of each value over the ranks, from which they will all decide alike."""
        totals = self.sum(torch.tensor(values, dtype=torch.float32, device=self.device))
        return [total / self.size for total in totals.tolist()]

    def any(self, flag: bool) -> bool:
        return any(flag for (flag,) in self.all_gather(flag))

    def all_gather(self, *numbers: int) -> list[tuple[int, ...]]:
        """Every rank's `numbers`."""
        table = torch.zeros(self.size, len(numbers), dtype=torch.int64)
        table[self.rank] = torch.tensor(numbers)
        return [tuple(row) for row in self.sum(table.to(self.device)).tolist()]

    def barrier(self) -> None:
        self.sum(torch.zeros(1, device=self.device)).item()

    def final_barrier(self) -> None:
        """Wait until no rank needs another, after which any of them may end."""
        with suppress(RuntimeError):  # A peer can end before this rank has heard its last word.
            self.barrier()

    def gather(self, parts: list[Tensor], rows: int) -> Tensor:
        """All `rows` rows of a float32 table, from each rank's `shard` of them in `parts`."""
        if self.size == 1:
            return torch.cat(parts)
        # A rank with no row does not know the width. Rank 0 always has one.
        width = torch.tensor([parts[0].shape[1] if self.is_main else 0], device=self.device)
        table = torch.zeros(rows, int(self.sum(width)), device=self.device)
        if parts:
            table[self.shard(np.arange(rows))] = torch.cat(parts)
        return self.sum(table)

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` with rank 0's."""
        if self.backend and (tensors := list(tensors)):
            # DDP's own way to send buffers: one message, where there would be one for each.
            dist._broadcast_coalesced(dist.distributed_c10d._get_default_group(), tensors, 2**27, 0)

    def check_agreement(self, what: str, value: int) -> None:
        """Fail unless all ranks have one `value`. Machines can see a shared folder differently."""
        if self.backend and len(set(self.all_gather(value))) > 1:
            raise dist.DistError(f"The ranks disagree on {what}.")

    def hardware(self) -> Hardware:
        on_gpu = self.device.type == "cuda"
        return Hardware(
            device=torch.cuda.get_device_name(self.device) if on_gpu else self.device.type,
            devices=self.size,
            backend=self.backend or "none",
            threads=torch.get_num_threads(),
            torch=torch.__version__,
        )

    def autocast(self, precision: Precision) -> AbstractContextManager[object]:
        dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)
        return torch.autocast(self.device.type, dtype) if dtype else nullcontext()

    def best_precision(self) -> Precision:
        """Mixed precision where every rank's hardware gains from it."""
        if self.device.type == "cuda":
            major, _ = torch.cuda.get_device_capability(self.device)
            bf16, fp16 = major >= 8, major >= 7
        else:
            bf16, fp16 = torch.cpu._is_avx512_bf16_supported(), False
        lacking = self.sum(torch.tensor([not bf16, not fp16], device=self.device).float()).tolist()
        return "bf16" if not lacking[0] else "fp16" if not lacking[1] else "fp32"
