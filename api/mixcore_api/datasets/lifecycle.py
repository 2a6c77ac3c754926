"""Datasets. A name stands for its newest import, and older ones stay for the jobs that use them."""

import logging
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from mixcore.errors import DataError, suggest
from mixcore.runtime import storage
from mixcore.runtime.storage import Storage
from mixcore.schemas.dataset import Dataset, ImportOptions
from mixcore.schemas.job import BUILTIN_DATASETS, JobSpec
from mixcore.schemas.responses import ImportProgress, Page
from mixcore.schemas.tasks import DEFAULT_TASK
from mixcore_api.cluster import leases
from mixcore_api.datasets import uploads
from mixcore_api.db import notifier
from mixcore_api.db.database import Transaction
from mixcore_api.db.paging import PageRange
from mixcore_api.db.tables import UNFINISHED, DatasetRow, JobRow, new_id
from mixcore_api.errors import Conflict, Invalid, NotFound

log = logging.getLogger(__name__)

IMPORTED = "imported"
"""The notifier's key that is announced when an import becomes ready."""
_BUILT_IN = f"The built-in datasets are {', '.join(BUILTIN_DATASETS)}."


def source(name: str, path: str | None, roots: list[Path]) -> Path | None:
    """Where an import reads from. A built-in dataset needs no path."""
    if path is None:
        if name in BUILTIN_DATASETS:
            return None
        hint = suggest(name, BUILTIN_DATASETS)
        raise Invalid("path", f"{name!r} is not built in, so it needs a path.{hint} {_BUILT_IN}")
    try:
        return storage.confine(path, roots)
    except DataError as error:
        raise Invalid("path", str(error)) from error


def create(
    tx: Transaction,
    name: str,
    path: Path | None = None,
    options: ImportOptions | None = None,
    upload: str | None = None,
) -> DatasetRow:
    """Queue an import. `upload` is the id of a received file, and becomes the import's id."""
    dataset = DatasetRow(
        id=upload or new_id(),
        name=name,
        path=str(path) if path else None,
        uploaded=bool(upload),
        options=options.model_dump(exclude_none=True) if options else None,
        state="importing",
    )
    tx.add(dataset)
    tx.flush()
    _publish(tx, dataset)
    return dataset


def get(session: Session, name: str, id: str | None = None) -> DatasetRow:
    """The newest import under `name`, or the one with this `id`."""
    imports = _imports(name).where(DatasetRow.id == id) if id else _imports(name)
    if dataset := session.scalar(imports.limit(1)):
        return dataset
    if id:
        raise NotFound(f"{name[:100]!r} has no import {id}.")
    if name in BUILTIN_DATASETS:
        raise NotFound(f"{name!r} has not been imported yet. The first job on it will do that.")
    raise NotFound(_unknown(session, name))


def page(
    session: Session, files: Storage, window: PageRange, name: str | None = None
) -> Page[Dataset]:
    """Every import under `name`, or without one, the newest import under each name."""
    newest = select(func.max(DatasetRow.number)).group_by(DatasetRow.name)
    which = DatasetRow.name == get(session, name).name if name else DatasetRow.number.in_(newest)
    rows, cursor = window.read(session, select(DatasetRow).where(which), DatasetRow.number)
    return Page(items=[view(files, row) for row in rows], next=cursor)


def folder(files: Storage, dataset: DatasetRow) -> Path:
    """Where a dataset that must be ready is stored."""
    if dataset.state == "failed":
        raise Conflict(failure(dataset))
    if dataset.state == "importing":
        raise Conflict(
            f"{dataset.name!r} is still being imported, which needs a worker. Try again once "
            f"GET /v1/datasets/{dataset.name}?wait=60 says that it is ready."
        )
    return files.attempt(dataset.id, dataset.attempt)


def failure(dataset: DatasetRow) -> str:
    return f"The import of {dataset.name!r} failed: {dataset.error}"


def contact_sheet(files: Storage, dataset: DatasetRow) -> Path:
    sheet = folder(files, dataset) / storage.CONTACT_SHEET
    if not sheet.exists():
        raise NotFound(
            f"An earlier release imported {dataset.name!r}. Import it again for a sheet."
        )
    return sheet


def view(files: Storage, dataset: DatasetRow) -> Dataset:
    return Dataset(
        bytes=_disk_used(files, dataset) if dataset.state == "ready" else None,
        id=dataset.id,
        name=dataset.name,
        state=dataset.state,
        progress=ImportProgress(**dataset.progress) if dataset.progress else None,
        error=dataset.error,
        created_at=dataset.created_at,
        **dataset.contents,
    )


def pin(tx: Transaction, spec: JobSpec) -> DatasetRow:
    """The import that a new job will train on."""
    return choose(tx, spec) or create(tx, spec.dataset)


def choose(session: Session, spec: JobSpec) -> DatasetRow | None:
    """The import that `spec` names, or None for a built-in dataset that needs a new one."""
    usable = _imports(spec.dataset).where(DatasetRow.state != "failed")
    if spec.dataset_id:
        if dataset := session.scalar(usable.where(DatasetRow.id == spec.dataset_id)):
            return dataset
        raise Invalid(
            "dataset_id",
            f"{spec.dataset!r} has no usable import {spec.dataset_id}. "
            "Leave dataset_id out to use the newest.",
        )
    newest = session.scalar(_imports(spec.dataset).limit(1))
    if newest and newest.state != "failed":
        return newest
    if spec.dataset in BUILTIN_DATASETS and not (newest and (newest.path or newest.uploaded)):
        return None
    if newest:
        raise Invalid("dataset", f"{failure(newest)} Import it again.")
    raise Invalid("dataset", _unknown(session, spec.dataset))


def task_of(session: Session, spec: JobSpec) -> str | None:
    """The task of `spec`'s dataset. None until it is imported, unless it is built in."""
    dataset = choose(session, spec)
    if dataset and (dataset.path or dataset.uploaded or dataset.contents):
        return dataset.contents.get("task")
    return DEFAULT_TASK


def succeed(tx: Transaction, dataset: DatasetRow, contents: dict[str, object]) -> None:
    dataset.state, dataset.contents = "ready", contents
    _finish(tx, dataset)
    _publish(tx, dataset)
    tx.announce(IMPORTED)
    for lost in range(1, dataset.attempt):
        tx.after_commit(storage.discard_folder, tx.files.attempt(dataset.id, lost))


def restart(tx: Transaction, dataset: DatasetRow, reason: str | None) -> None:
    dataset.progress = None
    leases.release(tx, dataset)
    tx.after_commit(storage.discard_folder, tx.files.attempt(dataset.id, dataset.attempt))
    tx.after_commit(log.info, "%s: starting again. %s", str(dataset), reason or "")


def fail(tx: Transaction, dataset: DatasetRow, error: str) -> None:
    # The name does not fall back by itself: a job would then train on data that was to be replaced.
    if intact := tx.scalar(_imports(dataset.name).where(DatasetRow.state == "ready").limit(1)):
        error += f' The last good import is intact: a job with "dataset_id": "{intact.id}" uses it.'
    dataset.state, dataset.error = "failed", error
    _discard(tx, dataset)
    _publish(tx, dataset)


def delete(tx: Transaction, name: str, id: str | None = None) -> None:
    """Delete every import under `name`, or the one with this `id`."""
    found = get(tx, name, id)
    for dataset in [found] if id else tx.scalars(_imports(name)).all():
        if job := tx.scalar(users(dataset).limit(1)):
            raise Conflict(f"Job {job.id} uses {name!r}. Cancel it, or let it finish.")
        _discard(tx, dataset)
        tx.delete(dataset)
    tx.announce(notifier.dataset_state(name))


def _disk_used(files: Storage, dataset: DatasetRow) -> int:
    total = 0
    for file in folder(files, dataset).glob("*"):
        with suppress(FileNotFoundError):  # A cache was evicted just now.
            total += storage.share_of_disk(file.stat())
    return total


def _finish(tx: Transaction, dataset: DatasetRow) -> None:
    dataset.progress = None
    leases.release(tx, dataset)
    tx.after_commit(uploads.remove, tx.files, dataset.id)


def _discard(tx: Transaction, dataset: DatasetRow) -> None:
    _finish(tx, dataset)
    tx.after_commit(storage.discard_folder, tx.files.folder(dataset.id))


def _publish(tx: Transaction, dataset: DatasetRow) -> None:
    tx.announce(notifier.dataset_state(dataset.name), notifier.WORK)
    tx.after_commit(log.info, "%s: %s. %s", str(dataset), dataset.state, dataset.error or "")


def _imports(name: str) -> Select[DatasetRow]:
    return select(DatasetRow).where(DatasetRow.name == name).order_by(DatasetRow.number.desc())


def users(dataset: DatasetRow) -> Select[JobRow]:
    unfinished = select(JobRow).where(JobRow.state.in_(UNFINISHED))
    return unfinished.where(JobRow.dataset_id == dataset.id)


def _unknown(session: Session, name: str) -> str:
    names = {*session.scalars(select(DatasetRow.name).distinct()), *BUILTIN_DATASETS}
    return (
        f"Unknown dataset {name[:100]!r}.{suggest(name, names)} {_BUILT_IN} "
        "GET /v1/datasets lists the imported ones, and PUT /v1/datasets/NAME uploads another."
    )
