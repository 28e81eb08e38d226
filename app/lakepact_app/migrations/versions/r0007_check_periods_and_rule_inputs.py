"""Records the history of each promise, and which tables a contract's rules read."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    periods = op.create_table(
        "check_periods",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("entry_id", KEY, nullable=False),
        sa.Column("agreement_id", KEY, nullable=False),
        sa.Column("key", KEY, nullable=False),
        sa.Column("family", sa.Text(), nullable=False),
        sa.Column("contract", sa.Text(), nullable=False),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("promise", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=True),
        _cascade("check_periods", "entry_id", "entries"),
        _cascade("check_periods", "agreement_id", "agreements"),
        sa.PrimaryKeyConstraint("id", name=op.f("check_periods_pk")),
    )
    op.create_table(
        "rule_inputs",
        sa.Column("warehouse_id", KEY, nullable=False),
        sa.Column("input_key", KEY, nullable=False),
        sa.Column("table_key", KEY, nullable=False),
        sa.Column("agreement_id", KEY, nullable=False),
        sa.Column("name", sa.JSON(), nullable=False),
        _cascade("rule_inputs", "warehouse_id", "warehouses"),
        _cascade("rule_inputs", "agreement_id", "agreements"),
        sa.PrimaryKeyConstraint(
            "warehouse_id", "input_key", "table_key", "agreement_id", name=op.f("rule_inputs_pk")
        ),
    )
    for table, column in (
        ("check_periods", "entry_id"),
        ("check_periods", "agreement_id"),
        ("check_periods", "ended_at"),
        ("rule_inputs", "agreement_id"),
    ):
        op.create_index(op.f(f"{table}_{column}_ix"), table, [column])

    # Each promise's history starts with its latest finding.
    copied = ("entry_id", "agreement_id", "key", "family", "state")
    texts = ("contract", "rule", "promise")
    checks = sa.table("checks", *map(sa.column, copied), sa.column("finding", sa.JSON()), sa.column("at"))
    values = [*(checks.c[name] for name in copied), *(checks.c.finding[name].as_string() for name in texts)]
    op.execute(
        sa.insert(periods).from_select([*copied, *texts, "started_at"], sa.select(*values, checks.c.at))
    )


def _cascade(table: str, column: str, parent: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        [column], [f"{parent}.id"], name=op.f(f"{table}_{column}_fk"), ondelete="CASCADE"
    )
