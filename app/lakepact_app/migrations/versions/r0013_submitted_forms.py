"""Keeps the console's submitted forms, so that an error or an expired session loses nothing that was typed."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "submitted_forms",
        sa.Column("id", key, nullable=False),
        sa.Column("subject", key, nullable=False),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("expires", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("submitted_forms_pk")),
    )
    op.create_index(op.f("submitted_forms_subject_ix"), "submitted_forms", ["subject"])
