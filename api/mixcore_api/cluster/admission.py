"""Only a worker that runs the API's release and shares its storage folder is given work."""

from mixcore.runtime.storage import Storage
from mixcore.schemas.messages import RELEASE, Heartbeat, WorkerInfo


def check_storage(files: Storage, heartbeat: Heartbeat) -> WorkerInfo:
    """The heartbeat's worker, with `shares_storage` set if it asked for that to be checked."""
    worker = heartbeat.worker
    if not heartbeat.proving:
        return worker
    return worker.model_copy(update={"shares_storage": files.proof(worker.id).exists()})


def is_admitted(worker: WorkerInfo) -> bool:
    return worker.release == RELEASE and bool(worker.shares_storage)


def refusal(worker: WorkerInfo) -> str | None:
    """Why `worker` gets no work. None if it does, or if its storage is yet to be checked."""
    refused = f"Worker {worker.id} on {worker.host} gets no work"
    if worker.release != RELEASE:
        theirs = f"mixcore {worker.release}" if worker.release else "an earlier mixcore"
        return f"{refused}: it runs {theirs} and the API runs {RELEASE}. Install the same on both."
    if worker.shares_storage is False:
        return (
            f"{refused}: the API does not see what it writes in its storage folder. "
            "Set its MIXCORE_STORAGE to the folder that the API uses, and let it write there."
        )
    return None
