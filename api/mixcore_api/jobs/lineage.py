"""Records what jobs from before release 0.4.0 trained on, which only import and parent tell.

It is written beside the job's model before either of those is deleted.
"""

from contextlib import suppress

from sqlalchemy import select

from mixcore.errors import MixcoreError
from mixcore.runtime.storage import ARTIFACTS, MODEL_FILE
from mixcore_api.db.database import Database
from mixcore_api.db.tables import JobRow


class OldJobs:
    def __init__(self, database: Database) -> None:
        self._files = database.files
        columns = select(JobRow.id, JobRow.attempt, JobRow.dataset, JobRow.init_from)
        old = columns.where(JobRow.state == "succeeded", JobRow.given.is_(None))
        with database.read() as session:
            self._jobs = session.execute(old.order_by(JobRow.number)).all()

    def record_lineage(self, dataset: str | None = None) -> None:
        """Record it for the jobs on `dataset` or, without one, for those that have a parent."""
        for job in self._jobs:
            if job.dataset == dataset if dataset else job.init_from:
                from mixcore.training import lineage  # It brings Pillow, which few APIs need.

                artifacts = self._files.attempt(job.id, job.attempt) / ARTIFACTS
                with suppress(MixcoreError, OSError):  # A lost model must not block a deletion.
                    lineage.record(artifacts / MODEL_FILE)
