"""Let a job be prepared before it is given GPUs, and keep what it was given and warned of."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("preparations", sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("preparing", sa.JSON))
    op.add_column("jobs", sa.Column("estimates", sa.JSON))
    op.add_column("jobs", sa.Column("given", sa.JSON))
    op.add_column("jobs", sa.Column("warnings", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("jobs", sa.Column("trials", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("jobs", sa.Column("release", sa.String))
