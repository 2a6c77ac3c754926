"""The cluster's devices: which are free, which job holds each, and why a job waits."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from mixcore.schemas.responses import Device, Worker
from mixcore_api.cluster import placement
from mixcore_api.cluster.placement import DeviceRequest, Node
from mixcore_api.cluster.worker_registry import WorkerRegistry
from mixcore_api.db.tables import DatasetRow, JobRow, LeaseRow

REFUSALS_SHOWN = 3
"""The most refused workers that a queued job's `waiting_for` names."""


def workers(session: Session, registry: WorkerRegistry) -> list[Worker]:
    holders = _holders(session)
    admitted = [
        Worker(
            **worker.model_dump(include={"id", "host", "kind", "note"}),
            devices=[
                Device(index=index, name=name, job=holders.get((worker.id, index)))
                for index, name in enumerate(worker.devices)
            ],
        )
        for worker in registry.present()
        if not worker.leaving or any(holder == worker.id for holder, _ in holders)
    ]
    return admitted + [
        Worker(id=worker.id, host=worker.host, kind=worker.kind, devices=[], note=refusal)
        for worker, refusal in registry.refused()
    ]


def nodes(session: Session, registry: WorkerRegistry) -> list[Node]:
    """The workers as placement sees them. A briefly silent one counts, with nothing free."""
    holders, found = _holders(session), []
    available = {worker.id for worker in registry.available()}
    for worker in (worker for worker in registry.present() if not worker.leaving):
        # Which GPUs a job gets depends on all that there are.
        usable = worker.id in available and (worker.kind == "cpu" or registry.has_heard_all())
        for card in dict.fromkeys(worker.devices):
            alike = [index for index, name in enumerate(worker.devices) if name == card]
            free = [index for index in alike if usable and (worker.id, index) not in holders]
            found.append(Node(worker.id, worker.kind, len(alike), free, card))
    return found


def request(job: JobRow, nodes: Sequence[Node]) -> DeviceRequest:
    """The devices that `job` needs, with `auto` resolved for this cluster."""
    chooses = job.spec["devices"] == "auto" and job.device_kind != "cpu"
    devices = placement.quickest(job.estimates or (), nodes) if chooses else job.devices
    return DeviceRequest(job.id, devices, job.overtaken, job.device_kind)


def waiting_reasons(
    session: Session, registry: WorkerRegistry, jobs: list[JobRow]
) -> dict[str, str]:
    """For each of `jobs` that is queued, why it is not running."""
    queued = [job for job in jobs if job.state == "queued"]
    if not queued:
        return {}
    importing = set(session.scalars(select(DatasetRow.id).where(DatasetRow.state == "importing")))
    present = nodes(session, registry)
    refusals = [refusal for _, refusal in registry.refused()[:REFUSALS_SHOWN]]

    def reasons(job: JobRow) -> list[str]:
        if refusals and not present:
            return refusals
        return [_reason(job, present, job.dataset_id in importing), *refusals]

    return {job.id: " ".join(reasons(job)) for job in queued}


def _reason(job: JobRow, nodes: list[Node], importing: bool) -> str:
    if not nodes:
        return "No worker is up. Start one with `mixcore worker`."
    devices = request(job, nodes).devices
    needs = f"The job needs {devices} device{'s' if devices > 1 else ''}"
    if devices > (largest := placement.capacity(nodes)):
        alike = " of one model" if largest < sum(node.devices for node in nodes) else ""
        return f"{needs} and the cluster has {largest}{alike}. Add a worker, or ask for fewer."
    if not (kind := placement.kind_for(devices, nodes, job.device_kind)):
        return f"{needs} of kind {job.device_kind}, like the rest of its study. Add such a worker."
    if importing:
        return f"The dataset {job.dataset!r} is being imported."
    if kind == "cuda" and job.estimates is None:
        return "The job's data is being prepared, which holds no GPU."
    if placement.fit(devices, kind, nodes):
        return "The job is waiting for its turn in the queue."
    nodes = [node for node in nodes if node.kind == kind]
    total, free = sum(node.devices for node in nodes), sum(len(node.free) for node in nodes)
    if free >= devices:
        largest = placement.largest_machine(nodes, kind)
        needs += " on one machine" if devices <= largest else " of one model"
    return f"{needs}, and {total - free} of the cluster's {total} are busy."


def _holders(session: Session) -> dict[tuple[str, int], str]:
    leases = session.scalars(select(LeaseRow))
    return {(lease.worker, index): lease.id for lease in leases for index in lease.devices}
