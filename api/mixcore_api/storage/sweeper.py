"""Tidies the storage folder in the background: what has no row, and what is stored twice."""

import filecmp
import logging
import os
import re
import shutil
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import select

from mixcore.runtime.storage import CACHE_NAME, remove_folder
from mixcore_api.db.database import Database
from mixcore_api.db.tables import DatasetRow, JobRow, now
from mixcore_api.jobs import checkpoints

SWEEP_SECONDS = 120
ORPHAN_SECONDS = 7 * 24 * 3600
"""A folder also has no row when the database was restored from an older backup, or lost."""
STALE_ATTEMPT = timedelta(minutes=15)
"""How long after its job's end an attempt that was cut off may still write."""

log = logging.getLogger(__name__)


class Sweeper:
    def __init__(self, database: Database) -> None:
        self._database, self._files = database, database.files
        self._objects, self._orphans = self._files.root / "objects", self._files.root / "orphans"
        self._swept_until = datetime.min.replace(tzinfo=UTC)

    def recover(self) -> None:
        """At the start, delete what an API that was killed had left, or was still receiving."""
        with self._database.read() as session:
            states = dict(session.execute(select(DatasetRow.id, DatasetRow.state)).all())
        for upload in self._files.root.glob("uploads/*"):
            if states.get(upload.name) != "importing":
                remove_folder(upload)
        for id, state in states.items():
            folder = self._files.folder(id)
            for stray in [folder] if state == "failed" else folder.glob(".*.deleted"):
                remove_folder(stray)
        # An orphan's row comes back with the right database.
        if found := list(self._orphans.glob("*")):
            known = self._ids()
            for folder in (folder for folder in found if folder.name in known):
                with suppress(OSError):
                    folder.rename(self._files.folder(folder.name))

    def sweep(self) -> None:
        self._sweep_folders()
        self._sweep_checkpoints()

    def share_copies(self) -> None:
        """Make imports of the same files share one copy of them, and of each cache."""
        order = DatasetRow.contents["row_order"].as_string()
        ready = select(order, DatasetRow.id, DatasetRow.attempt).where(DatasetRow.state == "ready")
        alike = defaultdict(list)
        with self._database.read() as session:
            for key, id, attempt in session.execute(ready.order_by(DatasetRow.number)):
                alike[key or id].append((id, self._files.attempt(id, attempt)))
            running = set(
                session.scalars(select(JobRow.dataset_id).where(JobRow.state == "running"))
            )
        for (_, first), *later in alike.values():
            # Over NFS, a file that is replaced goes stale for those who have it open.
            for folder in (folder for id, folder in later if id not in running):
                for file in folder.glob("*.bin"):
                    if file.name == "originals.bin" or CACHE_NAME.fullmatch(file.name):
                        _link_if_equal(first / file.name, file)

    def _sweep_folders(self) -> None:
        # Listed before the rows are read, since a folder is made only once its row is there.
        found = list(self._objects.glob("*"))
        known = self._ids()
        for folder in found:
            if folder.name.endswith(".deleted"):
                shutil.rmtree(folder, ignore_errors=True)
            elif folder.name not in known and re.fullmatch(r"[0-9a-f]{16}", folder.name):
                self._orphans.mkdir(exist_ok=True)
                shutil.rmtree(self._orphans / folder.name, ignore_errors=True)
                with suppress(FileNotFoundError):  # It was being deleted.
                    os.utime(moved := folder.rename(self._orphans / folder.name))
                    log.warning("%s belongs to no job or dataset. It goes in a week.", moved)
        for folder in self._orphans.glob("*"):
            if folder.stat().st_mtime < time.time() - ORPHAN_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)

    def _sweep_checkpoints(self) -> None:
        since, self._swept_until = self._swept_until, now() - STALE_ATTEMPT
        cancelled = select(JobRow.id).where(JobRow.state == "cancelled", JobRow.finished_at > since)
        with self._database.read() as session:
            ids = session.scalars(cancelled).all()
        for id in ids:
            checkpoints.delete_all(self._files, id)

    def _ids(self) -> set[str]:
        with self._database.read() as session:
            return {*session.scalars(select(JobRow.id)), *session.scalars(select(DatasetRow.id))}


def _link_if_equal(kept: Path, copy: Path) -> None:
    link = copy.with_name(f".{copy.name}.link")
    with suppress(OSError):  # One was deleted meanwhile, or the disk has no hard links.
        if not kept.samefile(copy) and filecmp.cmp(kept, copy, shallow=False):
            link.unlink(missing_ok=True)
            link.hardlink_to(kept)
            link.replace(copy)
