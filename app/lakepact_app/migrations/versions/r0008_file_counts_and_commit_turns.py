"""Stores what checks have counted in files, who commits next to a busy table, and compressed history."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "file_counts",
        sa.Column("key", KEY, nullable=False),
        sa.Column("low", sa.BigInteger(), nullable=False),
        sa.Column("high", sa.BigInteger(), nullable=False),
        sa.Column("used_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("file_counts_pk")),
    )
    op.create_index(op.f("file_counts_used_at_ix"), "file_counts", ["used_at"])
    op.create_table(
        "commit_turns",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("key", KEY, nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("commit_turns_pk")),
        sqlite_autoincrement=True,
    )
    op.add_column("history", sa.Column("packed_changes", sa.LargeBinary()))
