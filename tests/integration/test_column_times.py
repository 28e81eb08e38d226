"""Freshness, retention and delays are judged by the times in a table's columns."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from tests.support.lakes import ok
from tests.support.snapshots import Writer
from tests.support.workers import states

HOUR = 3600
DAY = 24 * HOUR
AT = "- {name: id}\n- {name: at}"
TIMESTAMP = pa.timestamp("us", "UTC")


def ago(seconds):
    return datetime.now(UTC) - timedelta(seconds=seconds)


def rows(*times, arrow_type=TIMESTAMP):
    return pa.table({"id": pa.arange(0, len(times)), "at": pa.array(times, arrow_type)})


def create(lake, first):
    lake.catalog.create_namespace("sales")
    table = lake.catalog.create_table("sales.orders", first.schema)
    if len(first):
        table.append(first)
    return table


def term(name, value):
    return f"[{{property: {name}, value: {value}, element: orders.at}}]"


@pytest.mark.parametrize("name", ["freshness", "latency"])
def test_a_new_commit_of_old_rows_is_late(idle_server, name):
    lake = idle_server
    table = create(lake, rows(datetime(2020, 1, 1, tzinfo=UTC)))
    lake.apply(AT, sla=term(name, "6h"))
    assert states(lake) == {"data-late": "breached"}
    table.append(rows(datetime(2020, 1, 2, tzinfo=UTC), None))
    assert states(lake) == {"data-late": "breached"}
    table.append(rows(ago(9 * DAY), ago(2 * HOUR)))
    assert states(lake) == {"data-late": "kept"}
    assert states(lake, 3.9 * HOUR) == {"data-late": "kept"}
    assert states(lake, 0.2 * HOUR) == {"data-late": "breached"}
    assert [event["type"][13:] for event in lake.events("slo.*")] == ["breached", "recovered", "breached"]
    assert "2020" not in lake.events("slo.*")[0]["data"]["message"]


def test_statistics_decide_without_the_data_files(idle_server):
    lake = idle_server
    create(lake, rows(ago(2 * HOUR), ago(HOUR)))
    next(lake.data.rglob("*.parquet")).unlink()
    lake.apply(AT, sla=term("freshness", "6h"))
    assert states(lake) == {"data-late": "kept"}
    assert states(lake, 6 * HOUR) == {"data-late": "breached"}


def test_a_deleted_row_does_not_count(idle_server):
    lake = idle_server
    table = create(lake, rows(ago(9 * DAY), ago(HOUR)))
    lake.apply(AT, sla=term("freshness", "6h"))
    assert states(lake) == {"data-late": "kept"}
    with lake.duckdb() as duck:
        duck.execute("DELETE FROM lake.sales.orders WHERE id = 1")
    assert table.refresh().current_snapshot().summary["total-position-deletes"] == "1"
    assert states(lake) == {"data-late": "breached"}


def test_a_file_without_statistics_is_read(idle_server):
    lake = idle_server
    create(lake, rows())
    lake.apply(AT, sla=term("freshness", "6h"))
    assert states(lake) == {"data-late": "kept"}
    assert states(lake, 7 * HOUR) == {"data-late": "breached"}
    writer = Writer(lake)
    ok(writer.commit(writer.manifest(writer.file(rows(ago(-7 * HOUR))))))
    assert states(lake) == {"data-late": "kept"}


@pytest.mark.parametrize(("zone", "state"), [("Asia/Tokyo", "breached"), ("UTC", "kept")])
def test_a_time_without_a_zone_is_in_the_columns_default_zone(idle_server, zone, state):
    create(idle_server, rows(ago(0).replace(tzinfo=None), arrow_type=pa.timestamp("us")))
    idle_server.apply(
        f"- {{name: at, logicalTypeOptions: {{defaultTimezone: {zone}}}}}", sla=term("freshness", "6h")
    )
    assert states(idle_server) == {"data-late": state}


def test_rows_outlive_their_retention_until_they_are_deleted(idle_server):
    lake = idle_server
    table = create(lake, rows(ago(28 * DAY).date(), ago(DAY).date(), arrow_type=pa.date32()))
    lake.apply(AT, sla=term("retention", "30d"))
    assert states(lake) == {"data-too-old": "kept"}
    assert states(lake, 2 * DAY) == {"data-too-old": "breached"}
    table.delete("id = 0")
    assert states(lake) == {"data-too-old": "kept"}


def test_a_column_that_holds_no_times_is_unproven(idle_server):
    create(idle_server, rows("2020-01-01", arrow_type=pa.string()))
    idle_server.apply(AT, sla=term("freshness", "6h"))
    assert states(idle_server) == {"data-late": "unproven"}


OLDER_SPECIFICATION = """
dataContractSpecification: 1.1.0
id: orders
info: {title: Orders, version: 1.0.0, status: active}
servers: {production: {type: snowflake, schema: sales}}
models: {orders: {fields: {at: {type: timestamp}, loaded: {type: timestamp}}}}
servicelevels:
  latency: {threshold: PT15M, sourceTimestampField: orders.at, processedTimestampField: orders.loaded}
"""


def test_the_older_specifications_latency_is_the_delay_between_two_columns(idle_server):
    def delayed_by(*minutes):
        start = ago(DAY)
        loaded = [start + timedelta(minutes=delay) for delay in minutes]
        return rows(*[start] * len(minutes)).append_column("loaded", pa.array(loaded, TIMESTAMP))

    lake = idle_server
    table = create(lake, delayed_by(15))
    ok(lake.manage("POST", "contracts", {"source": OLDER_SPECIFICATION}))
    assert states(lake, DAY) == {"data-delayed": "kept"}
    table.append(delayed_by(1, 16))
    assert states(lake) == {"data-delayed": "breached"}
    table.append(delayed_by(1))
    assert states(lake) == {"data-delayed": "kept"}
    table.delete("id = 0")  # this copies the late row to another file
    assert states(lake) == {"data-delayed": "kept"}
