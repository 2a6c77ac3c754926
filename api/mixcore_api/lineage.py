"""What a job from before release 0.4.0 trained on is known only from its import and its parent.

So it is written beside the job's model before either of those is deleted.
"""

from contextlib import suppress

from sqlalchemy import select

from mixcore.errors import MixcoreError
from mixcore.storage import ARTIFACTS, MODEL_FILE
from mixcore_api.database import Database
from mixcore_api.tables import JobRow


def record(database: Database, dataset: str | None = None) -> None:
    """For the old jobs on `dataset` or, without one, for those that have a parent."""
    old = select(JobRow.id, JobRow.attempt).where(
        JobRow.state == "succeeded",
        JobRow.given.is_(None),
        JobRow.dataset == dataset if dataset else JobRow.init_from.is_not(None),
    )
    with database.read() as session:
        found = session.execute(old.order_by(JobRow.number)).all()
    for id, attempt in found:
        from mixcore.data import lineage  # It brings scipy and Pillow, which most APIs never need.

        with suppress(MixcoreError, OSError):  # A damaged model must not block a deletion.
            lineage.record(database.files.attempt(id, attempt) / ARTIFACTS / MODEL_FILE)
