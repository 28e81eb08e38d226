"""Renames one column and widens another, while PyIceberg and DuckDB read the table and a view of it."""

import re

import pytest
from pyiceberg.types import LongType

from tests.support import migration
from tests.support.docs import snippet
from tests.support.lakes import field, ok, schema
from tests.support.views import create_view, replace_view, run_view


def execute(lake, statement):
    """Does what each of the guide's statements does in Spark, which runs them in the conformance tests."""
    words = statement.split()
    if columns := re.fullmatch(r"CREATE TABLE \S+ \((.*)\)", statement):
        pairs = (column.replace("bigint", "long").split() for column in columns[1].split(","))
        lake.create(words[2], schema(*(field(number, *pair) for number, pair in enumerate(pairs, 1))))
    elif view := re.fullmatch(r"CREATE (OR REPLACE )?VIEW (\S+) AS (.*)", statement):
        if view[1]:
            ok(replace_view(lake, view[2], view[3], order_id="long"))
        else:
            create_view(lake, view[2], view[3], order_id="long")
    else:
        update = lake.catalog.load_table(words[2]).update_schema()
        match words[3:]:
            case ["RENAME", "COLUMN", old, "TO", new]:
                update.rename_column(old, new).commit()
            case ["ALTER", "COLUMN", column, "TYPE", "bigint"]:
                update.update_column(column, LongType()).commit()
            case _:
                pytest.fail(statement)


def test_not_one_query_fails(lake):
    catalog = lake.pyiceberg()

    def with_pyiceberg(name, columns):
        scanned = catalog.load_table(name).scan(selected_fields=columns).to_arrow()
        return [tuple(row[column] for column in columns) for row in scanned.to_pylist()]

    with lake.duckdb() as duck, lake.duckdb() as view_reader:
        migration.follow_guide(
            lake,
            lambda statement: execute(lake, statement),
            finance=with_pyiceberg,
            ml=lambda name, columns: duck.sql(f"SELECT {', '.join(columns)} FROM lake.{name}").fetchall(),
            view=lambda name, _: run_view(lake, view_reader, name),
        )


def test_the_guide_shows_every_line_that_the_revision_changes(sqlite_server):
    old, new = (set((migration.EXAMPLE / f"orders-{n}.yaml").read_text().splitlines()) for n in (1, 2))
    changes = {f"-{line}" for line in old - new} | {f"+{line}" for line in new - old}
    assert set(snippet(migration.GUIDE, "Give notice", sqlite_server).splitlines()) == changes
