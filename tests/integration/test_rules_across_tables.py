"""Foreign keys, and SQL rules in other dialects and over several tables."""

import pytest

from tests.support import identity
from tests.support.lakes import TestServer, error
from tests.support.orders import create, orders
from tests.support.workers import states

FOREIGN_KEY = "- {name: id, relationships: [{to: crm.customers.id}]}"
JOIN = "SELECT count(*) FROM {object} o LEFT JOIN lake.crm.customers c ON o.id = c.id WHERE c.id IS NULL"


def sql(*queries):
    return "[" + ", ".join(f"{{type: sql, mustBe: 0, query: '{query}'}}" for query in queries) + "]"


ACROSS = {
    "reference-missing": {"properties": FOREIGN_KEY},
    "sql-rule": {"properties": "- {name: id}", "quality": sql(JOIN)},
}


@pytest.mark.parametrize("rule", ACROSS)
def test_a_change_to_either_table_is_checked(idle_server, rule):
    lake = idle_server
    table, customers = create(lake, 1, 2), create(lake, 1, name="crm.customers")
    assert rule in error(lake.try_apply(**ACROSS[rule]), 409)
    customers.append(orders(2, first=2))
    lake.apply(**ACROSS[rule])
    assert states(lake) == {rule: "kept"}
    table.append(orders(3, first=3))
    assert states(lake) == {rule: "breached"}
    customers.append(orders(3, first=3))
    assert states(lake) == {rule: "kept"}
    lake.catalog.rename_table("crm.customers", "crm.away")
    assert states(lake) == {rule: "unproven"}
    lake.catalog.rename_table("crm.away", "crm.customers")
    assert states(lake) == {rule: "kept"}
    customers.refresh().delete("id = 1")
    assert states(lake) == {rule: "breached"}
    assert lake.cli("contract", "check", "orders").status == 1


def test_queries_of_other_tools_and_dialects_run(idle_server):
    queries = [
        "SELECT count(*) FROM ${schema}.${table} WHERE amount < 0",
        'SELECT count(*) FROM "{object}" WHERE amount < 0',
        "SELECT count(*) FROM prod.sales.orders WHERE sales.orders.amount < 0",
        "SELECT COUNTIF(SAFE_DIVIDE(amount, 1) < 0) FROM `project.sales.orders`",
        "SELECT count(*) FROM (SELECT TOP 9 [amount] FROM [sales].[orders]) t WHERE ISNULL([amount], 0) < 0",
        "SELECT count(*) FROM {model} WHERE IFF(NVL(amount, 0) < 0, TRUE, FALSE)",
        "SELECT count(*) FROM {object} WHERE CAST(amount AS STRING) RLIKE chr(45)",
        "SELECT count(*) FROM {object} WHERE DATEDIFF(day, current_date, current_date) > amount",
        "WITH orders AS (FROM sales.orders WHERE amount < 0) SELECT count(*) FROM orders",
    ]
    lake = idle_server
    table = create(lake, 1)
    applied = lake.apply("- {name: id}", quality=sql(*queries))
    assert applied["warnings"] == applied["problems"] == []
    table.append(orders(-1))
    states(lake)
    assert len(lake.events("slo.breached")) == len(queries)


@pytest.mark.parametrize("rule", ACROSS)
def test_the_other_table_is_read_with_the_rights_of_whoever_applied_the_file(tmp_path, provider, rule):
    with identity.secured(tmp_path, provider, workers=False) as root:
        table = create(root, 1)
        create(root, 1, 2, name="crm.customers")
        producer = TestServer(root.url, token=provider.signed("producer"))
        root.grant("own", "namespace:sales", "producer")
        assert "lacks 'read' on table crm.customers" in error(producer.try_apply(**ACROSS[rule]), 403)

        root.grant("read", "table:crm.customers", "producer")
        producer.apply(**ACROSS[rule])
        assert states(root) == {rule: "kept"}
        root.revoke("read", "table:crm.customers", "producer")
        table.append(orders(2, first=2))
        assert states(root) == {rule: "unproven"}
        assert "you lack 'read' on crm.customers" in producer.cli("contract", "check", "orders").out

        root.apply(**ACROSS[rule])
        assert states(root, 3601) == {rule: "kept"}


def test_a_key_in_text_is_compared_as_text_and_a_lost_column_is_named(idle_server):
    lake = idle_server
    table, customers = create(lake), create(lake, 1, name="crm.customers")
    lake.apply("- {name: note, relationships: [{to: crm.customers.id}]}")
    table.append(orders(1, note="1"))
    assert states(lake) == {"reference-missing": "kept"}
    customers.update_schema().rename_column("id", "key").commit()
    assert "crm.customers has no column 'id'" in lake.cli("contract", "check", "orders").out
    customers.update_schema().rename_column("key", "id").commit()
    for note in ("1.4", "abc"):
        table.append(orders(1, note=note))
    assert "Found: 2." in lake.cli("contract", "check", "orders").out


@pytest.mark.parametrize(("condition", "checks"), [("GETDATE() < DATE ''2000-01-01''", 2), ("amount < 0", 1)])
def test_a_query_that_reads_the_clock_is_run_again_without_a_commit(idle_server, condition, checks):
    create(idle_server, 1)
    idle_server.apply("- {name: id}", quality=sql(f"SELECT count(*) FROM orders WHERE {condition}"))
    times = set()
    for seconds in (0, 3601):
        assert states(idle_server, seconds) == {"sql-rule": "kept"}
        times |= {check["at"] for check in idle_server.manage("GET", "contracts/orders").json()["checks"]}
    assert len(times) == checks
