"""The workers and their leases, seen together."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from mixcore.records import Device, Worker
from mixcore_api.scheduling.placement import Node, capacity, kind_for
from mixcore_api.scheduling.roster import Roster
from mixcore_api.tables import DatasetRow, JobRow, LeaseRow


def workers(session: Session, roster: Roster) -> list[Worker]:
    holders = _holders(session)
    return [
        Worker(
            **worker.model_dump(exclude={"devices", "leaving"}),
            devices=[
                Device(index=index, name=name, job=holders.get((worker.id, index)))
                for index, name in enumerate(worker.devices)
            ],
        )
        for worker in roster.present()
        if not worker.leaving or any(holder == worker.id for holder, _ in holders)
    ]


def nodes(session: Session, roster: Roster) -> list[Node]:
    holders = _holders(session)
    return [
        Node(
            worker.id,
            worker.kind,
            devices=len(worker.devices),
            free=[i for i in range(len(worker.devices)) if (worker.id, i) not in holders],
        )
        for worker in roster.available()
    ]


def waiting_reasons(session: Session, roster: Roster, jobs: list[JobRow]) -> dict[str, str]:
    """For each of `jobs` that is queued, why it is not running."""
    queued = [job for job in jobs if job.state == "queued"]
    if not queued:
        return {}
    importing = set(session.scalars(select(DatasetRow.id).where(DatasetRow.state == "importing")))
    present = nodes(session, roster)
    return {job.id: _reason(job, present, job.dataset_id in importing) for job in queued}


def _reason(job: JobRow, nodes: list[Node], importing: bool) -> str:
    if not nodes:
        return "No worker is up. Start one with `mixcore worker`."
    needs = f"The job needs {job.devices} device{'s' if job.devices > 1 else ''}"
    if job.devices > (largest := capacity(nodes)):
        return f"{needs} and the cluster has {largest}. Add a worker, or ask for fewer."
    if not kind_for(job.devices, nodes, job.device_kind):
        return f"{needs} of kind {job.device_kind}, like the rest of its study. Add such a worker."
    if importing:
        return f"The dataset {job.dataset!r} is being imported."
    nodes = [node for node in nodes if job.device_kind in (None, node.kind)]
    total, free = sum(node.devices for node in nodes), sum(len(node.free) for node in nodes)
    if free < job.devices:
        return f"{needs}, and {total - free} of the cluster's {total} are busy."
    return "The job is waiting for its turn in the queue."


def _holders(session: Session) -> dict[tuple[str, int], str]:
    leases = session.scalars(select(LeaseRow))
    return {(lease.worker, index): lease.id for lease in leases for index in lease.devices}
