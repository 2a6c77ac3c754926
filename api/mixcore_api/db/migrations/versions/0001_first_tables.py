"""Create the first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _work_columns() -> list[sa.Column[Any]]:
    return [
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.String, nullable=False, unique=True),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("faults", sa.Integer, nullable=False),
        sa.Column("error", sa.String),
        sa.Column("created_at", sa.DateTime, nullable=False),
    ]


def _job_column(primary_key: bool) -> sa.Column[int]:
    job = sa.ForeignKey("jobs.number", ondelete="CASCADE")
    return sa.Column("job", sa.Integer, job, primary_key=primary_key, nullable=False, index=True)


def upgrade() -> None:
    op.create_table(
        "jobs",
        *_work_columns(),
        sa.Column("state", sa.String, nullable=False, index=True),
        sa.Column("pausing", sa.Boolean, nullable=False),
        sa.Column("overtaken", sa.Integer, nullable=False),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("checkpoints", sa.JSON, nullable=False),
        sa.Column("resumed_from_step", sa.Integer),
        sa.Column("hardware", sa.JSON),
        sa.Column("progress", sa.JSON),
        sa.Column("result", sa.JSON),
        sa.Column("started_at", sa.DateTime),
        sa.Column("finished_at", sa.DateTime),
        sa.Column("idempotency_key", sa.String, unique=True),
        sa.Column("fingerprint", sa.String, nullable=False),
        sa.Column("dataset", sa.String, nullable=False, index=True),
        sa.Column("dataset_id", sa.String, nullable=False),
        sa.Column("init_from", sa.String),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("devices", sa.Integer, nullable=False),
    )
    op.create_index(
        "ix_jobs_queue",
        "jobs",
        ["state", sa.text("priority DESC"), "number", "devices", "dataset_id"],
    )
    op.create_table(
        "tags",
        sa.Column("tag", sa.String, primary_key=True),
        _job_column(primary_key=True),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.Integer, primary_key=True),
        _job_column(primary_key=False),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("step", sa.Integer),
        sa.Column("data", sa.JSON, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "datasets",
        *_work_columns(),
        sa.Column("name", sa.String, nullable=False, index=True),
        sa.Column("path", sa.String),
        sa.Column("state", sa.String, nullable=False, index=True),
        sa.Column("contents", sa.JSON, nullable=False),
    )
    op.create_table(
        "leases",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("attempt", sa.Integer, primary_key=True),
        sa.Column("worker", sa.String, primary_key=True),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("devices", sa.JSON, nullable=False),
        sa.Column("first_rank", sa.Integer, nullable=False),
        sa.Column("world_size", sa.Integer, nullable=False),
        sa.Column("held", sa.Boolean, nullable=False),
        sa.Column("reports", sa.Integer, nullable=False),
    )
    op.create_table(
        "models",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("weights", sa.JSON, nullable=False),
    )
