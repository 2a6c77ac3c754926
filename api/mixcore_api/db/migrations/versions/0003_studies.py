"""Add studies and their runs, and let a job be found by what it trains."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("identity", sa.String))
    op.add_column("jobs", sa.Column("for_study", sa.Boolean, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("device_kind", sa.String))
    op.create_index("ix_jobs_identity", "jobs", ["identity"])
    op.create_table(
        "studies",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.String, nullable=False, unique=True),
        sa.Column("error", sa.String),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("state", sa.String, nullable=False, index=True),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("dataset_id", sa.String, nullable=False),
        sa.Column("device_kind", sa.String),
        sa.Column("arms", sa.JSON, nullable=False),
        sa.Column("unanalysed", sa.Integer, nullable=False, index=True),
        sa.Column("conclusion", sa.JSON),
        sa.Column("findings", sa.JSON, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Column("finished_at", sa.DateTime),
        sa.Column("idempotency_key", sa.String, unique=True),
    )
    study = sa.ForeignKey("studies.number", ondelete="CASCADE")
    op.create_table(
        "runs",
        sa.Column("study", sa.Integer, study, primary_key=True),
        sa.Column("seed", sa.Integer, primary_key=True),
        sa.Column("arm", sa.Integer, primary_key=True),
        sa.Column("job", sa.String, nullable=False, index=True),
        sa.Column("reused", sa.Boolean, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("error", sa.String),
        sa.Column("score", sa.Double),
        sa.Column("seconds", sa.Double),
        sa.Column("evidence", sa.String),
    )
