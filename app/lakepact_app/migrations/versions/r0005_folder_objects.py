"""Records which folder applied each contract, signature, subscription and trigger."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "folder_objects",
        sa.Column("warehouse_id", KEY, nullable=False),
        sa.Column("kind", KEY, nullable=False),
        sa.Column("key", KEY, nullable=False),
        sa.Column("folder", KEY, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("applied", sa.Text(), nullable=False),
        sa.Column("source_digest", sa.Text(), nullable=False),
        sa.Column("notice_given_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["warehouse_id"],
            ["warehouses.id"],
            name=op.f("folder_objects_warehouse_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("warehouse_id", "kind", "key", name=op.f("folder_objects_pk")),
    )
    op.create_index(
        op.f("folder_objects_warehouse_id_folder_ix"), "folder_objects", ["warehouse_id", "folder"]
    )
