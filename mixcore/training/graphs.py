"""Replays a training step as one CUDA graph.

A small model's kernels finish sooner than Python can launch them. A graph launches them all at
once, but repeats only what the GPU did: whatever the host decided is fixed at capture.
"""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from mixcore.errors import TrainingError, first_line

WARMUP_CALLS = 2
"""Warm-up calls. The first makes the optimiser's state and picks kernels; the second is checked."""
MEMORY_SHARE = 0.3
"""A step that needs more of the memory is not captured: a graph would hold it, for no gain."""
MOST_GRAPHS = 32

log = logging.getLogger(__name__)


class GraphedFunction:
    """`function`, with a graph for each shape of its tensors and value of its other arguments."""

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self.function, self.device = function, device
        self.obstacle: str | None = None
        """Why the function runs without a graph, if it does."""
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}
        self._calls: Counter[Hashable] = Counter()
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, *arguments: Any) -> Tensor:
        if self.obstacle:
            return self.function(*arguments)
        leaves = tree_leaves(arguments)
        key = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        if key not in self.graphs:
            self._calls[key] += 1
            if self._calls[key] <= WARMUP_CALLS:
                return self._warm_up(arguments, watch=self._calls[key] == WARMUP_CALLS)
            self._capture(key, tree_map_only(Tensor, torch.clone, arguments))
        graph, inputs, output = self.graphs[key]
        for fixed, given in zip(inputs, _tensors(leaves), strict=True):
            fixed.copy_(given)
        graph.replay()
        return output.clone()

    def _warm_up(self, arguments: tuple[Any, ...], watch: bool) -> Tensor:
        host_random = torch.get_rng_state()
        torch.cuda.reset_peak_memory_stats(self.device)
        with self._side_stream(), _recording_syncs() as waits:
            result = self.function(*arguments)
        memory = torch.cuda.max_memory_allocated(self.device)
        total = torch.cuda.get_device_properties(self.device).total_memory
        obstacles = {
            "it waits for the GPU": any("synchronizing" in str(w.message) for w in waits),
            "it draws random numbers on the host": not host_random.equal(torch.get_rng_state()),
            "it fills the GPU": memory > MEMORY_SHARE * total,
            "its shapes keep changing": len(self._calls) > MOST_GRAPHS,
        }
        if watch and any(obstacles.values()):
            self.obstacle = max(obstacles, key=obstacles.__getitem__)
            self.graphs.clear()
            log.info("The step runs without a CUDA graph, since %s.", self.obstacle)
        return result

    def _capture(self, key: Hashable, arguments: tuple[Any, ...]) -> None:
        graph = torch.cuda.CUDAGraph()
        # The thread that reads ahead may pin memory meanwhile, which the default mode forbids.
        try:
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                output = self.function(*arguments)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # The context may now be unusable, so there is no going on.
            raise TrainingError(
                f"The step cannot be a CUDA graph ({first_line(error)}). Set cuda_graphs to false."
            ) from error
        self.graphs[key] = graph, _tensors(tree_leaves(arguments)), output

    @contextmanager
    def _side_stream(self) -> Iterator[None]:
        """Run on the stream that will be captured, where libraries then set up their workspaces."""
        main = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            yield
        main.wait_stream(self._stream)


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


@contextmanager
def _recording_syncs() -> Iterator[list[warnings.WarningMessage]]:
    previous = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as noted:
        torch.cuda.set_sync_debug_mode("warn")
        noted.clear()  # The mode announces itself.
        try:
            yield noted
        finally:
            torch.cuda.set_sync_debug_mode(previous)
