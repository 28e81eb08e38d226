"""Records why the last delivery of a subscription or a trigger failed."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("resources", sa.Column("failure", sa.Text(), nullable=True))
