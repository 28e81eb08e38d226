"""Takes a column through a rename, and checks that its promises and its signatures stay with it."""

import pyarrow as pa
import pytest
from pyiceberg.exceptions import ForbiddenError
from pyiceberg.types import LongType

from tests.support import orders
from tests.support.lakes import contract, error, ok

TOTAL = orders.PROMISED.replace("amount", "total")
RENAMED_FROM = "name: total, customProperties: [{property: renamedFrom, value: amount}]"
# The text in force, and the revision.
WAYS = {
    "id": tuple(
        text.replace("logicalType: number", "id: money, logicalType: number")
        for text in (orders.PROMISED, TOTAL)
    ),
    "renamedFrom": (orders.PROMISED, TOTAL.replace("name: total", RENAMED_FROM)),
    "undeclared": (orders.PROMISED, TOTAL),
}
DECLARED = ["id", "renamedFrom"]
ONLY_ID = "- {name: id, logicalType: integer}"


def under_notice(lake, way, **signature):
    table = orders.create(lake, 1.0)
    first, second = WAYS[way]
    lake.apply(first)
    lake.step("sign", consumer="finance", **signature)
    return table, lake.apply(second, version="2.0.0")


def append(table, value):
    table.refresh()
    table.append(pa.table([[9], [value], ["n"]], schema=table.schema().as_arrow()))


def assert_only_negative_values_are_refused(table):
    append(table, 5.0)
    with pytest.raises(ForbiddenError, match="value-too-small"):
        append(table, -1.0)


@pytest.mark.parametrize("way", WAYS)
def test_a_promise_in_both_versions_holds_throughout(lake, way):
    table, _ = under_notice(lake, way)
    assert_only_negative_values_are_refused(table)
    with pytest.raises(ForbiddenError, match="column-renamed"):
        table.update_schema().rename_column("amount", "total").commit()
    lake.step("approve", consumer="finance")
    assert_only_negative_values_are_refused(table)
    table.update_schema().rename_column("amount", "total").commit()
    assert_only_negative_values_are_refused(table)
    with pytest.raises(ForbiddenError, match="column-renamed"):
        table.update_schema().rename_column("total", "amount").commit()


@pytest.mark.parametrize("way", WAYS)
def test_a_signature_follows_its_column(sqlite_server, way):
    lake = sqlite_server
    table, _ = under_notice(lake, way, columns=["amount"])
    (signature,) = lake.step("approve", consumer="finance")["signatures"]
    assert signature["columns"] == ["total"]
    table.update_schema().rename_column("amount", "total").commit()
    assert lake.apply(ONLY_ID, version="3.0.0")["affected"] == ["finance"]
    with pytest.raises(ForbiddenError, match="column-dropped"):
        table.update_schema().delete_column("total").commit()


@pytest.mark.parametrize("way", DECLARED)
def test_the_plan_the_notice_and_show_name_the_rename(sqlite_server, way):
    lake = sqlite_server
    table, applied = under_notice(lake, way)
    (event,) = lake.events("lakepact.contract.deprecated")
    for text in (applied["differences"], applied["contract"]["notice"]["taken_away"], event["data"]):
        assert "renamed to" in str(text)
        assert "no longer promised" not in str(text)
    statement = "  ALTER TABLE sales.orders RENAME COLUMN amount TO total"
    assert f"once version 2.0.0 is in force:\n{statement}" in lake.cli("contract", "show", "orders").out
    lake.step("approve", consumer="finance")
    assert f"Still to be done:\n{statement}" in lake.cli("contract", "show", "orders").out
    with pytest.raises(ForbiddenError, match="column-dropped"):
        table.update_schema().delete_column("amount").commit()
    table.update_schema().rename_column("amount", "total").commit()
    assert "ALTER" not in lake.cli("contract", "show", "orders").out


def test_a_table_that_is_two_renames_behind_keeps_its_promises(sqlite_server):
    lake = sqlite_server
    table, _ = under_notice(lake, "id")
    lake.step("approve", consumer="finance")
    lake.apply(WAYS["id"][1].replace("total", "gross"), version="3.0.0")
    lake.step("approve", consumer="finance")
    assert_only_negative_values_are_refused(table)
    assert lake.catalog.load_table("sales.orders__v3").scan().to_arrow().column_names == ["id", "gross"]
    table.update_schema().rename_column("amount", "gross").commit()
    assert_only_negative_values_are_refused(table)


def test_an_undeclared_rename_may_still_be_a_drop_and_an_add(sqlite_server):
    table, _ = under_notice(sqlite_server, "undeclared")
    sqlite_server.step("approve", consumer="finance")
    table.update_schema().delete_column("amount").commit()
    table.update_schema().add_column("total", table.schemas()[0].find_type("amount")).commit()
    assert table.scan().to_arrow()["total"].to_pylist() == [None]


def test_unique_and_sql_rules_run_before_the_table_is_altered(sqlite_server):
    lake = sqlite_server
    table = orders.create(lake, 1.0)
    first, second = WAYS["id"]
    lake.apply(first)
    rule = "[{type: sql, query: 'SELECT sum(total) FROM {object}', mustBeGreaterThan: 0}]"
    lake.apply(second.replace("id: money", "id: money, unique: true"), quality=rule, version="2.0.0")
    table.append(orders.orders(1.0))
    (result,) = ok(lake.manage("POST", "contracts/orders/check", {}))["tables"]
    states = {check["rule"]: check["state"] for check in result["checks"]}
    assert (states["sql-rule"], states["duplicate-values"]) == ("kept", "breached")


def test_applying_the_same_revision_again_changes_nothing_at_any_stage(sqlite_server):
    lake = sqlite_server
    table, _ = under_notice(lake, "renamedFrom")
    source = {"source": contract(WAYS["renamedFrom"][1], version="2.0.0")}
    for step in (
        lambda: None,
        lambda: lake.step("approve", consumer="finance"),
        lambda: table.update_schema().rename_column("amount", "total").commit(),
    ):
        step()
        result = ok(lake.manage("POST", "contracts", source))
        assert (result["changed"], result["warnings"]) == (False, [])


def test_the_table_can_catch_up_while_a_further_rename_is_waiting(sqlite_server):
    lake = sqlite_server
    table, _ = under_notice(lake, "id")
    lake.step("approve", consumer="finance")
    lake.apply(WAYS["id"][1].replace("total", "gross"), version="3.0.0")
    table.update_schema().rename_column("amount", "total").commit()
    assert_only_negative_values_are_refused(table)
    for name in ("amount", "gross"):
        with pytest.raises(ForbiddenError, match="column-renamed"):
            table.update_schema().rename_column("total", name).commit()


def test_a_rename_to_the_name_of_another_column_is_refused(sqlite_server):
    orders.create(sqlite_server, 1.0)
    sqlite_server.apply("- {name: amount, id: money}")
    refused = sqlite_server.try_apply("- {name: note, id: money}", version="2.0.0")
    assert "cannot be renamed to 'note', because the table has both" in error(refused, 409)
    assert sqlite_server.apply("- {name: note, id: text}", version="2.0.0")["changed"]


def test_the_plan_warns_that_a_change_of_case_is_no_rename(sqlite_server):
    orders.create(sqlite_server, 1.0)
    sqlite_server.apply("- {name: amount, id: money}")
    (warning,) = sqlite_server.plan("- {name: Amount, id: money}", version="2.0.0")["warnings"]
    assert "differs from 'amount' only by case" in warning


def test_a_frozen_table_may_make_the_changes_of_its_revision_and_no_others(sqlite_server):
    lake = sqlite_server
    lake.catalog.create_namespace("sales")
    table = lake.catalog.create_table("sales.orders", pa.schema([("amount", "int32"), ("note", "string")]))
    frozen = "[{property: schemaStability, value: frozen}]"
    lake.apply("- {name: amount, id: money, physicalType: int}\n- {name: note}", sla=frozen)
    lake.step("sign", consumer="audit", columns=["note"])
    revision = "- {name: total, id: money, physicalType: long}\n- {name: note}"
    assert lake.apply(revision, sla=frozen, version="2.0.0")["affected"] == ["audit"]
    lake.step("approve", consumer="audit")
    for other in (
        table.update_schema().rename_column("amount", "total").add_column("tax", LongType()),
        table.update_schema().move_first("note"),
    ):
        with pytest.raises(ForbiddenError, match="schema-frozen"):
            other.commit()
    table.update_schema().rename_column("amount", "total").commit()
    table.update_schema().update_column("total", LongType()).commit()
    assert ok(lake.manage("GET", "contracts/orders"))["alterations"] == []
