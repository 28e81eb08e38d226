"""Adds what keeps a protecting tag when its table leaves the catalog, or its column leaves a contract."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.add_column("tags", sa.Column("lapsed", sa.Boolean(), nullable=True))
    op.create_table(
        "departed_tags",
        sa.Column("warehouse_id", key, nullable=False),
        sa.Column("table_uuid", key, nullable=False),
        sa.Column("tags", sa.JSON(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["warehouse_id"],
            ["warehouses.id"],
            name=op.f("departed_tags_warehouse_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("warehouse_id", "table_uuid", name=op.f("departed_tags_pk")),
    )
    op.create_index(op.f("departed_tags_at_ix"), "departed_tags", ["at"])
