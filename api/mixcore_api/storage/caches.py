"""Keeps the imports' caches under their size limit, and clears away those left half made."""

import logging
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import select

from mixcore.runtime import storage
from mixcore_api.db.database import Database
from mixcore_api.db.tables import DatasetRow, JobRow

SWEEP_SECONDS = 5

log = logging.getLogger(__name__)


def sweep(database: Database, limit: int) -> None:
    """Delete the caches that were used longest ago, but for those of data that a job needs."""
    with database.read() as session:
        ready = select(DatasetRow.id, DatasetRow.attempt).where(DatasetRow.state == "ready")
        folders = {it.id: database.files.attempt(*it) for it in session.execute(ready)}
        users = select(JobRow.dataset_id).where(JobRow.state.in_(("queued", "running")))
        needed = set(session.scalars(users.distinct()))
    total, spare = 0, []
    for id, folder in folders.items():
        with suppress(FileNotFoundError):  # The dataset is being deleted.
            for file in folder.iterdir():
                if storage.CACHE_NAME.fullmatch(file.name):
                    total += (size := storage.share_of_disk(found := file.stat()))
                    spare += [] if id in needed else [(found.st_mtime, size, file)]
                elif partial := storage.CACHE_NAME.match(file.name, 1):
                    _remove_if_abandoned(folder / partial[0])
    for _, size, file in sorted(spare):
        if total <= limit:
            break
        log.info("Evicting %s, to keep the caches under MIXCORE_CACHE_LIMIT", file)
        file.unlink(missing_ok=True)
        total -= size


def _remove_if_abandoned(cache: Path) -> None:
    with suppress(Timeout), FileLock(storage.cache_lock(cache), blocking=False):
        storage.remove_partial_cache(cache)
