"""Adds column masks, row filters and shares."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "data_policies",
        sa.Column("warehouse_id", key, nullable=False),
        sa.Column("key", key, nullable=False),
        sa.Column("document", sa.JSON(), nullable=False),
        _in_warehouse("data_policies"),
        sa.PrimaryKeyConstraint("warehouse_id", "key", name=op.f("data_policies_pk")),
    )
    op.create_table(
        "shares",
        sa.Column("name", key, nullable=False),
        sa.Column("warehouse_id", key, nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("table_ids", sa.JSON(), nullable=False),
        sa.Column("expires", sa.Double(), nullable=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        _in_warehouse("shares"),
        sa.PrimaryKeyConstraint("name", name=op.f("shares_pk")),
    )
    op.create_index(op.f("shares_warehouse_id_ix"), "shares", ["warehouse_id"])


def _in_warehouse(table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        ["warehouse_id"], ["warehouses.id"], name=op.f(f"{table}_warehouse_id_fk"), ondelete="CASCADE"
    )
