"""A job's pointers to its checkpoints. A file is deleted only after its pointer has gone."""

import re
from pathlib import Path

from mixcore.runtime.storage import Storage
from mixcore_api.db.database import Transaction
from mixcore_api.db.tables import JobRow

KEPT = 2
"""The newest, and one to fall back on if that is damaged."""


def add(tx: Transaction, job: JobRow, file: str) -> None:
    pointer = str((tx.files.attempt(job.id, job.attempt) / file).relative_to(tx.files.root))
    if all(_step(pointer) > _step(older) for older in job.checkpoints):
        job.faults = 0
    _keep(tx, job, list(dict.fromkeys([pointer, *job.checkpoints]))[:KEPT])


def rewind(tx: Transaction, job: JobRow, step: int) -> None:
    """Forget what lies past `step`: the attempt that starts there could not read it."""
    _keep(tx, job, [pointer for pointer in job.checkpoints if _step(pointer) <= step])


def clear(tx: Transaction, job: JobRow) -> None:
    job.checkpoints = []
    tx.after_commit(delete_all, tx.files, job.id)


def _keep(tx: Transaction, job: JobRow, kept: list[str]) -> None:
    for pointer in set(job.checkpoints) - set(kept):
        tx.after_commit((tx.files.root / pointer).unlink, missing_ok=True)
    job.checkpoints = kept


def delete_all(files: Storage, id: str) -> None:
    # This also finds what a killed attempt had half written, or had not yet reported.
    for pattern in ("*/checkpoint-*", "*/.checkpoint-*"):
        for file in files.folder(id).glob(pattern):
            file.unlink(missing_ok=True)


def _step(pointer: str) -> int:
    named = re.match(r"checkpoint-(\d+)", Path(pointer).name)
    return int(named[1]) if named else 0
