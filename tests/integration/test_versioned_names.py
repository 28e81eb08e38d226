"""Reads tables under their versioned names, with PyIceberg and DuckDB."""

import pyarrow as pa
import pytest
from pyiceberg.exceptions import ForbiddenError, NoSuchTableError
from pyiceberg.table import StaticTable

from lakepact_common.durations import DAY
from tests.support import identity
from tests.support.lakes import TestServer, error, field, ok, schema

V1, V2 = "sales.orders__v1", "sales.orders__v2"
FIRST = """
- {name: id, physicalType: int}
- {name: amount, id: money, physicalType: double}
- {name: buyer, logicalType: object, properties: [{name: land, id: where, logicalType: string}]}
"""
SECOND = FIRST.replace("Type: int", "Type: long").replace("amount", "total").replace("land", "country")
BUYER = pa.struct([("land", pa.string()), ("city", pa.string())])
SCHEMA = pa.schema([("id", pa.int32()), ("amount", pa.float64()), ("buyer", BUYER), ("note", pa.string())])


def rows(*ids):
    values = [{"id": id, "amount": id / 2, "buyer": {"land": "DE", "city": "Ulm"}, "note": "n"} for id in ids]
    return pa.Table.from_pylist(values, SCHEMA)


def old(*ids):
    return [{"id": id, "amount": id / 2, "buyer": {"land": "DE"}} for id in ids]


def new(*ids):
    return [{"id": id, "total": id / 2, "buyer": {"country": "DE"}} for id in ids]


def under_notice(lake, **options):
    lake.catalog.create_namespace("sales")
    table = lake.catalog.create_table("sales.orders", SCHEMA, **options)
    table.append(rows(1, 2))
    lake.apply(FIRST)
    lake.step("sign", consumer="finance")
    lake.apply(SECOND, version="2.0.0")
    return table


def read(lake, name):
    """Both engines must agree."""
    seen = lake.catalog.load_table(name).scan().to_arrow().sort_by("id").to_pylist()
    with lake.duckdb() as duck:
        assert duck.sql(f"FROM lake.{name} ORDER BY id").to_arrow_table().to_pylist() == seen
    return seen


def names(lake):
    shown = ok(lake.manage("GET", "contracts/orders"))["versioned_names"]
    return {item["name"]: item["status"] for item in shown}


@pytest.mark.parametrize("format_version", ["1", "2"])
def test_both_names_follow_the_table_before_and_after_it_is_altered(lake, format_version):
    table = under_notice(lake, properties={"format-version": format_version})
    assert names(lake) == {V1: "in force", V2: "waiting"}
    assert (read(lake, V1), read(lake, V2)) == (old(1, 2), new(1, 2))
    assert str(lake.catalog.load_table(V2).schema().find_type("id")) == "long"
    table.append(rows(3))
    table.delete("id = 1")
    assert (read(lake, V1), read(lake, V2)) == (old(2, 3), new(2, 3))
    assert lake.catalog.load_table(V2).scan("total > 1").to_arrow().to_pylist() == new(3)

    lake.step("approve", consumer="finance")
    assert names(lake) == {V2: "in force"}
    assert read(lake, V2) == new(2, 3)
    table.update_schema().rename_column("amount", "total").rename_column("buyer.land", "country").commit()
    assert read(lake, V2) == new(2, 3)
    with pytest.raises(NoSuchTableError, match=f"The versions that can be read: {V2}"):
        lake.catalog.load_table(V1)


def test_the_name_has_a_metadata_file_of_its_own_and_travels_in_time(sqlite_server):
    lake = sqlite_server
    table = under_notice(lake)
    first = table.current_snapshot().snapshot_id
    table.append(rows(3))
    version = lake.catalog.load_table(V2)
    assert version.metadata.table_uuid != table.metadata.table_uuid
    assert StaticTable.from_metadata(version.metadata_location).metadata == version.metadata
    assert lake.catalog.load_table(V2).metadata_location == version.metadata_location
    assert version.scan(snapshot_id=first).to_arrow().to_pylist() == new(1, 2)
    etag = lake.iceberg("GET", lake.path(V2)).headers["etag"]
    assert lake.iceberg("GET", lake.path(V2), headers={"if-none-match": etag}).status_code == 304
    assert lake.iceberg("GET", lake.path(V1), headers={"if-none-match": etag}).status_code == 200
    assert lake.catalog.table_exists(V2)
    assert lake.catalog.list_tables("sales") == [("sales", "orders")]


def test_a_lost_metadata_file_is_written_again(sqlite_server):
    under_notice(sqlite_server)
    version = sqlite_server.catalog.load_table(V2)
    version.io.delete(version.metadata_location)
    assert read(sqlite_server, V2) == new(1, 2)


def test_a_scan_is_planned_in_the_names_of_the_version(sqlite_server):
    under_notice(sqlite_server).append(rows(30))
    request = {"filter": {"type": "gt", "term": "total", "value": 10}, "select": ["total"]}
    planned = ok(sqlite_server.iceberg("POST", f"{sqlite_server.path(V2)}/plan", request))
    assert [task["data-file"]["record-count"] for task in planned["file-scan-tasks"]] == [1]


def test_a_partition_source_is_shown_although_it_is_not_promised(sqlite_server):
    table = under_notice(sqlite_server)
    table.update_spec().add_identity("note").commit()
    table.append(rows(3))
    assert read(sqlite_server, V2) == [row | {"note": "n"} for row in new(1, 2, 3)]


def test_nothing_can_be_changed_through_the_name(sqlite_server):
    lake = sqlite_server
    under_notice(lake)
    version = lake.catalog.load_table(V1)
    for change in (
        lambda: version.delete(),
        lambda: version.update_schema().delete_column("amount").commit(),
        lambda: lake.catalog.purge_table(V1),
        lambda: lake.catalog.rename_table(V1, "sales.other"),
    ):
        with pytest.raises(ForbiddenError, match=r"read-only version of sales\.orders"):
            change()
    assert read(lake, V1) == old(1, 2)


def test_a_trigger_on_a_versioned_name_is_refused(sqlite_server):
    under_notice(sqlite_server)
    body = {"resources": [{"kind": "Trigger", "name": "model", "inputs": [V2]}]}
    assert "Use sales.orders." in error(sqlite_server.manage("POST", "resources", body), 400)


def test_a_real_table_of_that_name_wins(sqlite_server):
    lake = sqlite_server
    under_notice(lake)
    lake.create(V2, schema(field(1, "id")))
    assert read(lake, V2) == []
    assert names(lake) == {V1: "in force"}
    lake.catalog.purge_table(V2)
    assert read(lake, V2) == new(1, 2)


@pytest.mark.parametrize("how", ["withdraw", "replace"])
def test_those_who_moved_early_get_notice_when_the_revision_is_cancelled(sqlite_server, how):
    lake = sqlite_server
    table = under_notice(lake)
    lake.clock.ahead = 6 * DAY
    if how == "withdraw":
        lake.step("withdraw")
    else:
        lake.apply(FIRST.replace("amount", "gross"), version="3.0.0")
        lake.step("approve", consumer="finance")
        table.update_schema().rename_column("amount", "gross").commit()
    lake.clock.ahead = 12 * DAY
    assert names(lake)[V2] == "ending"
    assert read(lake, V2) == new(1, 2)
    lake.clock.ahead = 14 * DAY
    assert not lake.catalog.table_exists(V2)


def test_the_names_end_with_the_contract(sqlite_server):
    lake = sqlite_server
    under_notice(lake)
    lake.step("terminate")
    assert names(lake) == {V1: "in force", V2: "ending"}
    lake.step("approve", consumer="finance")
    assert not any(map(lake.catalog.table_exists, (V1, V2)))


def test_a_contract_in_force_keeps_its_columns_name_against_a_waiting_one(sqlite_server):
    lake = sqlite_server
    lake.catalog.create_namespace("sales")
    lake.catalog.create_table("sales.orders", SCHEMA).append(rows(1))
    lake.apply(FIRST)
    lake.step("sign", consumer="finance")
    lake.apply("- {name: amount}", id="tax", version="2.0.0")
    (warning,) = lake.apply(SECOND, version="2.0.0")["warnings"]
    assert f"{V2} cannot show one column as both 'total' and 'amount'" in warning
    assert read(lake, V2) == [{"id": 1, "amount": 0.5, "buyer": {"country": "DE"}}]
    assert "cannot show" not in " ".join(lake.apply(SECOND, version="3.0.0")["warnings"])
    assert read(lake, "sales.orders__v3") == new(1)


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_the_plan_warns_of_a_column_that_a_waiting_name_would_lose(sqlite_server, is_withdrawn):
    under_notice(sqlite_server)
    if is_withdrawn:
        sqlite_server.step("withdraw")
    warnings = sqlite_server.plan(FIRST.replace("amount", "gross"), version="2.1.0")["warnings"]
    assert any(f"moved to {V2} lose 'total', 'buyer.country' at once" in text for text in warnings)


def test_the_old_name_lasts_the_whole_notice_for_a_signer_who_was_not_asked(sqlite_server):
    lake = sqlite_server
    table = under_notice(lake)
    lake.step("withdraw")
    lake.step("sign", consumer="audit", columns=["id"])
    lake.apply(FIRST.replace("amount", "total"), version="2.1.0")
    assert lake.step("approve", consumer="finance")["version"] == "2.1.0"
    table.update_schema().rename_column("amount", "total").commit()
    assert names(lake) == {V1: "ending", V2: "in force"}
    assert read(lake, V1) == old(1, 2)
    lake.clock.ahead = 8 * DAY
    assert not lake.catalog.table_exists(V1)


@pytest.mark.parametrize(
    ("properties", "version", "warning"),
    [
        (FIRST.replace("double", "string"), "2.0.0", f"{V2} cannot show column 'amount' as string"),
        (SECOND + "- {name: tax, physicalType: double}", "2.0.0", f"{V2} cannot show column 'tax' until"),
        (SECOND, "1.1.0", "gives sales.orders no versioned name of its own"),
        (SECOND, "2.0.0", None),
    ],
    ids=["retyped", "added", "same major", "expressible"],
)
def test_the_plan_says_what_a_versioned_name_cannot_show(sqlite_server, properties, version, warning):
    lake = sqlite_server
    lake.catalog.create_namespace("sales")
    lake.catalog.create_table("sales.orders", SCHEMA)
    lake.apply(FIRST)
    lake.step("sign", consumer="finance")
    warnings = lake.plan(properties, version=version)["warnings"]
    assert any(warning in text for text in warnings) if warning else warnings == []


def test_the_names_take_the_tables_grants_and_usage_shows_who_reads_which(database_url, provider, tmp_path):
    with identity.secured(tmp_path / "data", provider, database_url=database_url) as root:
        under_notice(root)
        slow, quick, viewer, stranger = (
            TestServer(root.url, token=provider.signed(name))
            for name in ("slow", "quick", "viewer", "stranger")
        )
        for name, privilege in (("slow", "read"), ("quick", "read"), ("viewer", "describe")):
            root.grant(privilege, "sales.orders", name)
        root.create("sales.other")
        root.grant("read", "sales.other", "stranger")
        assert (read(slow, V1), read(quick, V2)) == (old(1, 2), new(1, 2))
        assert "lacks 'read'" in error(viewer.iceberg("GET", viewer.path(V1)), 403)
        hidden, absent = (stranger.iceberg("GET", stranger.path(name)) for name in (V1, "sales.nobody__v1"))
        assert hidden.status_code == absent.status_code
        assert hidden.text.replace("orders", "nobody") == absent.text

        shown = root.cli("contract", "show", "orders", "--json").json["versioned_names"]
        readers = {item["name"]: [reader["actor"] for reader in item["readers"]] for item in shown}
        assert readers == {V1: ["slow"], V2: ["quick"]}
        assert {row["actor"] for row in root.cli("table", "usage", V1, "--json").json} == {"slow"}
        assert V2 in root.cli("table", "usage", "sales.orders").out
