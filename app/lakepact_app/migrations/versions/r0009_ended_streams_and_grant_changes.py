"""Records which event counters belong to purged tables, and queues changes to the grants in OpenFGA."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "ended_streams",
        sa.Column("key", KEY, nullable=False),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("ended_streams_pk")),
    )
    op.create_index(op.f("ended_streams_at_ix"), "ended_streams", ["at"])
    op.create_table(
        "grant_changes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("target_id", KEY, nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("privilege", sa.Text(), nullable=False),
        sa.Column("held_until", sa.Double(), nullable=False),
        sa.Column("sent_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("grant_changes_pk")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("grant_changes_target_id_ix"), "grant_changes", ["target_id"])
    op.create_index(op.f("grant_changes_sent_at_ix"), "grant_changes", ["sent_at"])
