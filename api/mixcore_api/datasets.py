"""Datasets. A name stands for its newest import, and older ones stay for the jobs that use them."""

import logging
from pathlib import Path

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from mixcore.errors import DataError, suggest
from mixcore.records import Dataset, Page
from mixcore.spec import BUILTIN_DATASETS, JobSpec
from mixcore.storage import confine, remove_folder
from mixcore_api import changes, leases, states
from mixcore_api.database import Transaction
from mixcore_api.paging import Window
from mixcore_api.refusals import Conflict, Invalid, NotFound
from mixcore_api.tables import DatasetRow, JobRow

log = logging.getLogger(__name__)

_BUILT_IN = f"The built-in datasets are {', '.join(BUILTIN_DATASETS)}."


def source(name: str, path: str | None, roots: list[Path]) -> Path | None:
    """Where an import reads from. A built-in dataset needs no path."""
    if path is None:
        if name in BUILTIN_DATASETS:
            return None
        hint = suggest(name, BUILTIN_DATASETS)
        raise Invalid("path", f"{name!r} is not built in, so it needs a path.{hint} {_BUILT_IN}")
    try:
        return confine(path, roots)
    except DataError as error:
        raise Invalid("path", str(error)) from error


def create(tx: Transaction, name: str, path: Path | None) -> DatasetRow:
    dataset = DatasetRow(name=name, path=str(path) if path else None, state="importing")
    tx.add(dataset)
    tx.flush()
    _publish(tx, dataset)
    return dataset


def get(session: Session, name: str) -> DatasetRow:
    if dataset := session.scalar(_imports(name).limit(1)):
        return dataset
    if name in BUILTIN_DATASETS:
        raise NotFound(f"{name!r} has not been imported yet. The first job on it will do that.")
    raise NotFound(_unknown(session, name))


def find(session: Session, id: str) -> DatasetRow | None:
    return session.scalar(select(DatasetRow).where(DatasetRow.id == id))


def page(session: Session, window: Window) -> Page[Dataset]:
    newest = select(func.max(DatasetRow.number)).group_by(DatasetRow.name)
    query = select(DatasetRow).where(DatasetRow.number.in_(newest))
    rows, cursor = window.read(session, query, DatasetRow.number)
    return Page(items=[view(row) for row in rows], next=cursor)


def view(dataset: DatasetRow) -> Dataset:
    return Dataset(
        id=dataset.id,
        name=dataset.name,
        state=dataset.state,
        error=dataset.error,
        created_at=dataset.created_at,
        **dataset.contents,
    )


def pin(tx: Transaction, spec: JobSpec) -> DatasetRow:
    """The import that a new job will train on."""
    usable = _imports(spec.dataset).where(DatasetRow.state != "failed")
    if spec.dataset_id:
        if dataset := tx.scalar(usable.where(DatasetRow.id == spec.dataset_id)):
            return dataset
        raise Invalid(
            "dataset_id",
            f"{spec.dataset!r} has no usable import {spec.dataset_id}. "
            "Leave dataset_id out to use the newest.",
        )
    newest = tx.scalar(_imports(spec.dataset).limit(1))
    if newest and newest.state != "failed":
        return newest
    if spec.dataset in BUILTIN_DATASETS and not (newest and newest.path):
        return create(tx, spec.dataset, None)
    if newest:
        raise Invalid("dataset", f"{_failure(newest)} Import it again with POST /v1/datasets.")
    raise Invalid("dataset", _unknown(tx, spec.dataset))


def succeed(tx: Transaction, dataset: DatasetRow, contents: dict[str, object]) -> None:
    dataset.state, dataset.contents = "ready", contents
    leases.release(tx, dataset)
    _publish(tx, dataset)
    for lost in range(1, dataset.attempt):
        tx.after_commit(remove_folder, tx.files.attempt(dataset.id, lost))


def fail(tx: Transaction, dataset: DatasetRow, error: str) -> None:
    dataset.state, dataset.error = "failed", error
    _discard(tx, dataset)
    _publish(tx, dataset)
    for job in tx.scalars(_users(dataset)).all():
        states.move(tx, job, "fail", _failure(dataset))


def delete(tx: Transaction, name: str) -> None:
    get(tx, name)
    for dataset in tx.scalars(_imports(name)).all():
        if job := tx.scalar(_users(dataset).limit(1)):
            raise Conflict(f"Job {job.id} uses {name!r}. Cancel it, or let it finish.")
        _discard(tx, dataset)
        tx.delete(dataset)
    tx.announce(changes.dataset_state(name))


def _discard(tx: Transaction, dataset: DatasetRow) -> None:
    leases.release(tx, dataset)
    tx.after_commit(remove_folder, tx.files.folder(dataset.id))


def _publish(tx: Transaction, dataset: DatasetRow) -> None:
    tx.announce(changes.dataset_state(dataset.name), changes.WORK)
    tx.after_commit(log.info, "%s: %s. %s", str(dataset), dataset.state, dataset.error or "")


def _imports(name: str) -> Select[DatasetRow]:
    return select(DatasetRow).where(DatasetRow.name == name).order_by(DatasetRow.number.desc())


def _users(dataset: DatasetRow) -> Select[JobRow]:
    unfinished = select(JobRow).where(JobRow.state.in_(states.UNFINISHED))
    return unfinished.where(JobRow.dataset_id == dataset.id)


def _failure(dataset: DatasetRow) -> str:
    return f"The import of {dataset.name!r} failed: {dataset.error}"


def _unknown(session: Session, name: str) -> str:
    names = {*session.scalars(select(DatasetRow.name).distinct()), *BUILTIN_DATASETS}
    return (
        f"Unknown dataset {name[:100]!r}.{suggest(name, names)} {_BUILT_IN} "
        "GET /v1/datasets lists the imported ones, and POST /v1/datasets imports another."
    )
