"""Data-parallel training: the ranks' gradients are summed, and their running statistics averaged.

DistributedDataParallel decides on the host what to send and when, so its step cannot be replayed.
Here the backward pass only copies gradients to one flat buffer and marks each bucket of it as
ready, which a CUDA graph can repeat. The collectives stay outside the graph. They are the same
whether a rank replays its step or not, so the ranks need not agree on when to capture.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from mixcore.training.all_reduce import all_reduce_buffer
from mixcore.training.ranks import Ranks

BUCKET_BYTES = 25 * 2**20
"""Gradients are sent in buckets of this size, while the backward pass goes on."""


@dataclass
class _Bucket:
    start: int
    ready: torch.cuda.Event | None
    views: dict[Tensor, Tensor] = field(default_factory=dict)
    """Each parameter's place in the buffer."""
    missing: int = 0


class GradientSync:
    def __init__(
        self, parameters: Sequence[Tensor], statistics: Sequence[Tensor], ranks: Ranks
    ) -> None:
        self._ranks, self._statistics = ranks, list(statistics)
        parameters = parameters[::-1]  # About the order in which their gradients are finished.
        self._buffer, views = all_reduce_buffer([*parameters, *statistics], torch.float32, ranks)
        self._views = dict(zip(parameters, views, strict=False))
        self._statistics_views = views[len(parameters) :]
        on_gpu = ranks.device.type == "cuda"
        self._stream = torch.cuda.Stream(ranks.device) if on_gpu else None
        self._buckets: list[_Bucket] = []
        for parameter, view in self._views.items():
            start = int(view.storage_offset() - self._buffer.values.storage_offset())
            if not self._buckets or (start - self._buckets[-1].start) * 4 >= BUCKET_BYTES:
                # An external event is recorded again by each replay of a graph that holds it.
                ready = torch.cuda.Event(external=True) if on_gpu else None
                self._buckets.append(_Bucket(start, ready))
            self._buckets[-1].views[parameter] = view
            parameter.register_post_accumulate_grad_hook(partial(self._mark, self._buckets[-1]))
        self._overlapping = False
        self._filled = self._sent = 0

    @contextmanager
    def collecting(self, overlap: bool) -> Iterator[None]:
        """Wraps a step's last backward pass, and moves the gradients to the buffer."""
        for bucket in self._buckets:
            bucket.missing = len(bucket.views)
        self._filled, self._overlapping = 0, overlap
        if self._statistics:
            torch._foreach_copy_(self._statistics_views, self._statistics)
        yield
        self._overlapping = False
        while self._filled < len(self._buckets):
            self._fill_next()

    def reduce(self) -> None:
        """Sum the buffer over the ranks. This is the part that no graph holds."""
        self._send(len(self._buckets))
        self._buffer.wait()
        self._sent = 0

    def hand_over(self) -> None:
        """Give the model the summed gradients and the averaged running statistics."""
        for parameter, view in self._views.items():
            parameter.grad = view
        if self._statistics:
            torch._foreach_div_(self._statistics_views, self._ranks.size)
            torch._foreach_copy_(self._statistics, self._statistics_views)

    def _mark(self, bucket: _Bucket, parameter: Tensor) -> None:
        if not self._overlapping:
            return
        bucket.missing -= 1
        while self._filled < len(self._buckets) and not self._buckets[self._filled].missing:
            self._fill_next()
            if not (self._stream and torch.cuda.is_current_stream_capturing()):
                self._send(self._filled)

    @torch.no_grad()
    def _fill_next(self) -> None:
        bucket = self._buckets[self._filled]
        gradients = [torch.zeros_like(it) if it.grad is None else it.grad for it in bucket.views]
        torch._foreach_copy_(list(bucket.views.values()), gradients)
        for parameter in bucket.views:
            parameter.grad = None
        if bucket.ready:
            bucket.ready.record()
        self._filled += 1

    def _send(self, count: int) -> None:
        """Start on the first `count` buckets. The last one takes the statistics along."""
        stops = [*(bucket.start for bucket in self._buckets[1:]), None]
        for bucket, stop in zip(
            self._buckets[self._sent : count], stops[self._sent :], strict=False
        ):
            part = slice(bucket.start, stop)
            if self._stream and bucket.ready:
                # A collective waits for all the work on its caller's stream, so it gets its own.
                self._stream.wait_event(bucket.ready)
                with torch.cuda.stream(self._stream):
                    self._buffer.start(part)
            else:
                self._buffer.start(part)
        self._sent = count
