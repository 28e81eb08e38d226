"""Records which versioned names are read, and what drafts would have refused."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "name_usage",
        sa.Column("entry_id", KEY, nullable=False),
        sa.Column("actor", KEY, nullable=False),
        sa.Column("engine", KEY, nullable=False),
        sa.Column("major", sa.Integer(), nullable=False),
        sa.Column("read_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("entry_id", "actor", "engine", "major", name=op.f("name_usage_pk")),
    )
    op.create_table(
        "draft_trials",
        sa.Column("warehouse_id", KEY, nullable=False),
        sa.Column("contract_key", KEY, nullable=False),
        sa.Column("key", KEY, nullable=False),
        sa.Column("latest", sa.JSON(), nullable=False),
        sa.Column("times", sa.BigInteger(), nullable=False),
        sa.Column("first_at", sa.Double(), nullable=False),
        sa.Column("last_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["warehouse_id"], ["warehouses.id"], name=op.f("draft_trials_warehouse_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("warehouse_id", "contract_key", "key", name=op.f("draft_trials_pk")),
    )
