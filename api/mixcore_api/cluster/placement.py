"""Which jobs start, and on which devices: a pure function of the queue and the workers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from mixcore.schemas.responses import DeviceKind

MAX_OVERTAKES = 3
KINDS: tuple[DeviceKind, ...] = ("cuda", "cpu")
"""In order of preference."""

Shares = dict[str, list[int]]
"""Devices by worker, in the order of the ranks."""


@dataclass(frozen=True)
class Node:
    """One worker's devices of one model. A worker with two models of card is two nodes."""

    id: str
    kind: DeviceKind
    devices: int
    free: list[int]
    card: str = ""


@dataclass(frozen=True)
class DeviceRequest:
    id: str
    devices: int
    overtaken: int = 0
    kind: DeviceKind | None = None
    """The only kind that will do."""


@dataclass(frozen=True)
class Placement:
    starts: dict[str, Shares] = field(default_factory=dict)
    overtakes: Counter[str] = field(default_factory=Counter)
    """How many of those jobs pass each one that is left waiting."""


def capacity(nodes: Sequence[Node]) -> int:
    """The largest job that these workers could hold."""
    return max((sum(node.devices for node in pool) for pool in _pools(nodes)), default=0)


def largest_machine(nodes: Sequence[Node], kind: DeviceKind) -> int:
    """The largest job that one worker could hold."""
    return max((node.devices for node in nodes if node.kind == kind), default=0)


def kind_for(
    devices: int, nodes: Sequence[Node], only: DeviceKind | None = None
) -> DeviceKind | None:
    """The kind of device for a job. Waiting for a busy GPU ends sooner than starting on a CPU."""
    sizes = {kind: capacity([node for node in nodes if node.kind == kind]) for kind in KINDS}
    return next((it for it in KINDS if sizes[it] >= devices and only in (None, it)), None)


def quickest(estimates: Sequence[float], nodes: Sequence[Node]) -> int:
    """How many of one machine's GPUs finish soonest, given the seconds on one, two and so on.

    What is free has no part in it, so that one spec gives one run on one cluster.
    """
    possible = list(estimates[: largest_machine(nodes, "cuda")])
    return possible.index(min(possible)) + 1 if possible else 1


def place(queue: Iterable[DeviceRequest], nodes: Sequence[Node]) -> Placement:
    """Start what fits, from a `queue` that is in order of priority, then age."""
    plan = Placement()
    waiting: dict[DeviceKind, list[DeviceRequest]] = {kind: [] for kind in KINDS}
    for request in queue:
        kind = kind_for(request.devices, nodes, request.kind)
        if kind is None:
            continue
        passed = waiting[kind]
        if not (shares := fit(request.devices, kind, nodes)):
            passed.append(request)
            continue
        if any(ahead.overtaken + plan.overtakes[ahead.id] >= MAX_OVERTAKES for ahead in passed):
            continue
        plan.starts[request.id] = shares
        plan.overtakes.update(ahead.id for ahead in passed)
        nodes = [_without(node, shares[node.id]) if node.id in shares else node for node in nodes]
    return plan


def fit(devices: int, kind: DeviceKind, nodes: Sequence[Node]) -> Shares:
    """Free devices of one model, if there are enough: on one worker, unless none has so many."""
    nodes = [node for node in nodes if node.kind == kind]
    if devices <= largest_machine(nodes, kind):
        return _fill(devices, [node for node in nodes if len(node.free) >= devices])
    return min(filter(None, (_fill(devices, it) for it in _pools(nodes))), key=len, default={})


def _fill(needed: int, nodes: list[Node]) -> Shares:
    """The fewest of `nodes` that hold the job, the last of them as tightly as possible."""
    if sum(len(node.free) for node in nodes) < needed:
        return {}
    shares: Shares = {}
    left = sorted(nodes, key=lambda node: len(node.free))
    while needed:
        enough = min(needed, len(left[-1].free))
        left.remove(node := next(node for node in left if len(node.free) >= enough))
        shares[node.id] = node.free[:enough]
        needed -= enough
    return shares


def _pools(nodes: Sequence[Node]) -> list[list[Node]]:
    """The groups of nodes that can share a job. A slower card would hold up the others."""
    pools = defaultdict(list)
    for node in nodes:
        pools[node.kind, node.card].append(node)
    return list(pools.values())


def _without(node: Node, taken: list[int]) -> Node:
    return replace(node, free=[index for index in node.free if index not in taken])
