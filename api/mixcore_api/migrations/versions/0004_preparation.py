"""Let a job be prepared before it is given GPUs."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("preparations", sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("preparing", sa.JSON))
    op.add_column("jobs", sa.Column("estimates", sa.JSON))
