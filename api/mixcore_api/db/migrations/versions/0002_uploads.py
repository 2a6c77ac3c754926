"""Let an import come from an upload, name its columns and report its progress."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("datasets", sa.Column("uploaded", sa.Boolean, nullable=False, server_default="0"))
    op.add_column("datasets", sa.Column("columns", sa.JSON))
    op.add_column("datasets", sa.Column("progress", sa.JSON))
