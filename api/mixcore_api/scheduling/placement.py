"""Which jobs start, and on which devices: a pure function of the queue and the workers."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mixcore.records import DeviceKind

MAX_OVERTAKES = 3
SAMPLES_PER_GPU = 64
KINDS: tuple[DeviceKind, ...] = ("cuda", "cpu")
"""In order of preference."""

Shares = dict[str, list[int]]
"""Devices by worker, in the order of the ranks."""


@dataclass(frozen=True)
class Node:
    id: str
    kind: DeviceKind
    devices: int
    free: list[int]


@dataclass(frozen=True)
class Request:
    id: str
    devices: int
    """The fewest that will do."""
    gpus: int
    """The most that it takes, where one worker has them free."""
    overtaken: int = 0
    kind: DeviceKind | None = None
    """The only kind that will do."""


@dataclass(frozen=True)
class Plan:
    starts: dict[str, Shares] = field(default_factory=dict)
    overtakes: Counter[str] = field(default_factory=Counter)
    """How many of those jobs pass each one that is left waiting."""


def useful_gpus(spec: Mapping[str, Any]) -> int:
    if spec["devices"] != "auto":
        return int(spec["devices"])
    # Default batches are too small to share between GPUs.
    return max(1, int(spec.get("batch_size") or 0) // SAMPLES_PER_GPU)


def capacity(nodes: Sequence[Node]) -> int:
    """The largest job that these workers could hold."""
    return max(_pool_sizes(nodes).values())


def kind_for(
    devices: int, nodes: Sequence[Node], only: DeviceKind | None = None
) -> DeviceKind | None:
    """Where a job belongs. Waiting for a busy GPU ends sooner than starting on a CPU."""
    sizes = _pool_sizes(nodes)
    return next((it for it in KINDS if sizes[it] >= devices and only in (None, it)), None)


def _pool_sizes(nodes: Sequence[Node]) -> dict[DeviceKind, int]:
    return {kind: sum(node.devices for node in nodes if node.kind == kind) for kind in KINDS}


def place(queue: Iterable[Request], nodes: Sequence[Node]) -> Plan:
    """Start what fits, from a `queue` that is in order of priority, then age."""
    plan = Plan()
    pools = {kind: {node.id: node.free for node in nodes if node.kind == kind} for kind in KINDS}
    waiting: dict[DeviceKind, list[Request]] = {kind: [] for kind in KINDS}
    for request in queue:
        kind = kind_for(request.devices, nodes, request.kind)
        if kind is None:
            continue
        free, passed = pools[kind], waiting[kind]
        if not (shares := _fit(request, kind, free)):
            passed.append(request)
            continue
        if any(ahead.overtaken + plan.overtakes[ahead.id] >= MAX_OVERTAKES for ahead in passed):
            continue
        plan.starts[request.id] = shares
        plan.overtakes.update(ahead.id for ahead in passed)
        free.update({id: free[id][len(taken) :] for id, taken in shares.items()})
    return plan


def _fit(request: Request, kind: DeviceKind, free: Shares) -> Shares:
    """The fewest workers that hold the job, the last of them as tightly as possible."""
    room = {id: len(devices) for id, devices in free.items()}
    if sum(room.values()) < request.devices:
        return {}
    needed = request.devices
    if kind == "cuda":
        needed = max(needed, min(request.gpus, max(room.values())))
    shares: Shares = {}
    while needed:
        enough = min(needed, max(room.values()))
        id = min((id for id in room if room[id] >= enough), key=room.__getitem__)
        shares[id] = free[id][:enough]
        needed -= enough
        del room[id]
    return shares
