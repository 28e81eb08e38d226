"""Adds what a warehouse in front of an upstream catalog needs."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _in_warehouse(table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        ["warehouse_id"], ["warehouses.id"], name=op.f(f"{table}_warehouse_id_fk"), ondelete="CASCADE"
    )


def upgrade() -> None:
    op.create_table(
        "mirrors",
        sa.Column("entry_id", KEY, nullable=False),
        sa.Column("uuid", KEY, nullable=False),
        sa.Column("schema_id", sa.BigInteger(), nullable=False),
        sa.Column("snapshot_id", sa.BigInteger(), nullable=True),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("moving", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["entry_id"], ["entries.id"], name=op.f("mirrors_entry_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("entry_id", name=op.f("mirrors_pk")),
    )
    op.create_index(op.f("mirrors_uuid_ix"), "mirrors", ["uuid"])
    op.create_table(
        "takeovers",
        sa.Column("warehouse_id", KEY, nullable=False),
        sa.Column("key", KEY, nullable=False),
        sa.Column("name", sa.JSON(), nullable=False),
        _in_warehouse("takeovers"),
        sa.PrimaryKeyConstraint("warehouse_id", "key", name=op.f("takeovers_pk")),
    )
    op.create_table(
        "intents",
        sa.Column("id", KEY, nullable=False),
        sa.Column("warehouse_id", KEY, nullable=False),
        sa.Column("key", KEY, nullable=False),
        sa.Column("sending_until", sa.Double(), nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        _in_warehouse("intents"),
        sa.PrimaryKeyConstraint("id", name=op.f("intents_pk")),
    )
    op.create_index(op.f("intents_warehouse_id_key_ix"), "intents", ["warehouse_id", "key"])
    op.create_table(
        "polls",
        sa.Column("warehouse_id", KEY, nullable=False),
        sa.Column("scope", KEY, nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("claimed_at", sa.Double(), nullable=False),
        sa.Column("current_as_of", sa.Double(), nullable=True),
        sa.Column("failure", sa.Text(), nullable=True),
        sa.Column("problems", sa.JSON(), nullable=False),
        _in_warehouse("polls"),
        sa.PrimaryKeyConstraint("warehouse_id", "scope", name=op.f("polls_pk")),
    )
