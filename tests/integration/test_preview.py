"""Tests the limits of the SQL preview."""

import re

import pyarrow as pa

from lakepact_catalog.services import preview as previews
from lakepact_contracts.checks.results import QueryLimits
from tests.support.lakes import error, ok


def test_a_preview_is_read_only_limited_and_sandboxed(sqlite_server, monkeypatch, receiver):
    rows = pa.table({"v": range(500)})
    sqlite_server.catalog.create_namespace("sales")
    for _ in "12":
        sqlite_server.catalog.create_table_if_not_exists("sales.orders", rows.schema).append(rows)
    monkeypatch.setattr(previews, "ROWS_READ", 400)
    monkeypatch.setattr(previews, "LIMITS", QueryLimits(1, 64 << 20))

    def preview(sql):
        return sqlite_server.manage("POST", "tables/sales.orders/preview", {"sql": sql})

    found = ok(preview("SELECT v, v, NULL FROM sales.orders ORDER BY 1 DESC;"))
    assert (len(found["rows"]), found["rows"][0], found["more"], found["sample"]) == (
        200,
        ["499", "499", None],
        True,
        500,
    )
    for sql, why in (
        (f"FROM read_text('{sqlite_server.data}/secret.key')", "disabled by configuration"),
        (f"FROM glob('{sqlite_server.data}/*')", "disabled by configuration"),
        (f"FROM read_csv('{receiver.url}/x')", "disabled by configuration|httpfs"),
        (f"COPY t TO '{sqlite_server.data}/out.csv'", "not a single SELECT"),
        ("SET enable_external_access = true", "not a single SELECT"),
        ("SELECT sum(a.range * b.range) FROM range(10000000) a, range(10000000) b", "seconds"),
        ("SELECT list(range) FROM range(1000000000)", "(?i)memory|seconds"),
    ):
        assert re.search(why, error(preview(sql), 400)), sql
    assert receiver.requests == []
