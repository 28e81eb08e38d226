"""Breaking schema changes are refused on every route, and harmless ones are accepted."""

import json
import time
from pathlib import Path

import pytest

from lakepact_catalog.services.contracts import ContractService
from tests.support import lakes
from tests.support.lakes import (
    ORDERS,
    error,
    field,
    new_schema,
    new_snapshot,
    ok,
    schema,
    violated_rules,
    without,
)

ID, AMOUNT, CUSTOMER, NOTE = ORDERS["fields"]


def customer(*members):
    return {**CUSTOMER, "type": schema(*members)}


def view_version(number=1):
    query = {"type": "sql", "sql": f"SELECT {number}", "dialect": "spark"}
    return {
        "version-id": number,
        "timestamp-ms": 1,
        "schema-id": -1,
        "summary": {},
        "representations": [query],
        "default-namespace": [],
    }


@pytest.mark.parametrize(
    ("fields", "rules"),
    [
        ([ID, CUSTOMER, NOTE], ["column-dropped"]),
        ([ID, AMOUNT, NOTE], ["column-dropped"]),
        ([ID, AMOUNT, customer(field(6, "city", "string")), NOTE], ["column-dropped"]),
        ([ID, {**AMOUNT, "name": "total"}, CUSTOMER], ["column-renamed"]),
        ([ID, {**AMOUNT, "name": "Amount"}, CUSTOMER], ["column-renamed"]),
        (
            [ID, AMOUNT, customer(field(5, "city", "string"), field(6, "country", "string"))],
            ["column-renamed"],
        ),
        ([ID, {**AMOUNT, "id": 9}, CUSTOMER], ["column-replaced"]),
        ([ID, {**AMOUNT, "type": "string"}, CUSTOMER], ["column-retyped"]),
        ([ID, AMOUNT, CUSTOMER, field(9, "AMOUNT", "double")], ["column-shadowed"]),
        ([{**ID, "required": False}, AMOUNT, CUSTOMER], ["column-made-optional"]),
        ([ID, AMOUNT, CUSTOMER], []),
        ([NOTE, CUSTOMER, {**AMOUNT, "doc": "in euros"}, ID, field(9, "coupon")], []),
        ([ID, AMOUNT, customer(field(5, "country", "string"), field(6, "town", "string"))], []),
    ],
)
def test_a_schema_change_is_checked_by_its_resulting_schema(sqlite_server, fields, rules):
    before = sqlite_server.create()
    sqlite_server.apply(
        """
        - {name: order_id, physicalType: long, required: true}
        - {name: amount, logicalType: number}
        - {name: customer, logicalType: object, properties: [{name: country, logicalType: string}]}
        """
    )
    reply = sqlite_server.commit(new_schema(fields))
    if rules:
        assert violated_rules(reply) == rules
        assert sqlite_server.load()["metadata"] == before
    else:
        assert ok(reply)["metadata"]["current-schema-id"] == 1


def test_list_elements_and_map_values_are_promised_too(sqlite_server):
    def nested(element="int", value="float", member="sku"):
        line = schema(field(7, member, "string"))
        return [
            field(
                1, "tags", {"type": "list", "element-id": 4, "element": element, "element-required": False}
            ),
            field(
                2,
                "prices",
                {
                    "type": "map",
                    "key-id": 5,
                    "key": "string",
                    "value-id": 6,
                    "value": value,
                    "value-required": False,
                },
            ),
            field(3, "lines", {"type": "list", "element-id": 8, "element": line, "element-required": False}),
        ]

    ok(sqlite_server.try_create(schema=schema()))
    ok(sqlite_server.commit(new_schema(nested())))
    sqlite_server.apply(
        """
        - {name: tags, logicalType: array, items: {logicalType: integer}}
        - {name: prices, physicalType: "map<string,float>"}
        - {name: lines, logicalType: array, items: {logicalType: object, properties: [{name: sku}]}}
        """
    )
    assert violated_rules(sqlite_server.commit(new_schema(nested(value="double")))) == ["column-retyped"]
    assert violated_rules(sqlite_server.commit(new_schema(nested(member="code")))) == ["column-renamed"]
    ok(sqlite_server.commit(new_schema(nested(element="long"))))


def test_promised_identifier_and_partition_columns_cannot_be_changed(sqlite_server):
    spec = {"fields": [{"name": "note", "source-id": 4, "transform": "identity"}]}
    sqlite_server.create(schema={**ORDERS, "identifier-field-ids": [1]}, **{"partition-spec": spec})
    sqlite_server.apply("- {name: order_id, primaryKey: true}\n- {name: note, partitioned: true}")
    assert violated_rules(sqlite_server.commit(new_schema(ORDERS["fields"]))) == ["identifier-changed"]
    unpartition = [
        {"action": "add-spec", "spec": {"fields": []}},
        {"action": "set-default-spec", "spec-id": -1},
    ]
    assert violated_rules(sqlite_server.commit(unpartition)) == ["partition-removed"]


def test_switching_to_an_old_schema_id_or_metadata_file_is_refused(lake):
    lake.create(schema=schema(ID))
    old = lake.load()["metadata-location"]
    ok(lake.commit(new_schema([ID, AMOUNT])))
    lake.apply("- {name: amount}")
    assert violated_rules(lake.commit([{"action": "set-current-schema", "schema-id": 0}])) == [
        "column-dropped"
    ]
    overwrite = {"name": "ORDERS", "metadata-location": old, "overwrite": True}
    assert violated_rules(lake.iceberg("POST", "namespaces/sales/register", overwrite)) == ["column-dropped"]


def test_dropping_unregistering_or_renaming_the_table_is_refused(lake):
    lake.create()
    lake.apply()
    path = lake.path("SALES.Orders")
    assert violated_rules(lake.iceberg("DELETE", path)) == ["table-dropped"]
    assert violated_rules(lake.iceberg("DELETE", f"{path}?purgeRequested=true")) == ["table-dropped"]
    assert violated_rules(lake.iceberg("POST", f"{path}/unregister")) == ["table-dropped"]
    assert violated_rules(lake.rename("sales.orders", "sales.old")) == ["table-renamed"]
    assert violated_rules(lake.rename("sales.orders", "sales.Orders")) == ["table-renamed"]
    error(lake.iceberg("DELETE", "namespaces/sales?cascade=true&force=true"), 409)
    error(lake.http.delete("/management/v1/warehouses/default"), 409)
    assert len(lake.events("commit.refused")) == 5
    assert Path(lake.load()["metadata-location"][7:]).exists()


def test_a_transaction_with_one_breaking_change_is_refused_entirely(lake):
    lake.create()
    other = lake.create("sales.other")
    lake.apply()
    changes = [
        {"identifier": {"namespace": ["sales"], "name": "other"}, "updates": new_snapshot(other)},
        {"identifier": {"namespace": ["sales"], "name": "orders"}, "updates": without("amount")},
    ]
    assert violated_rules(lake.iceberg("POST", "transactions/commit", {"table-changes": changes})) == [
        "column-dropped"
    ]
    assert lake.load("sales.other")["metadata"] == other
    # Only the final schema is checked.
    ok(lake.commit([*without("amount"), {"action": "set-current-schema", "schema-id": 0}]))


def test_a_replace_passes_if_it_keeps_the_promises(sqlite_server):
    sqlite_server.create()
    sqlite_server.write()
    sqlite_server.apply()
    empty = [{"action": "remove-snapshot-ref", "ref-name": "main"}]
    assert violated_rules(sqlite_server.commit(empty + new_schema([ID, {**AMOUNT, "id": 9}, CUSTOMER]))) == [
        "column-replaced"
    ]
    ok(sqlite_server.commit(empty + new_schema([ID, AMOUNT, CUSTOMER, {**NOTE, "type": "int"}])))


def test_a_contract_applied_before_its_table_governs_any_table_with_that_name(lake):
    assert "does not exist yet" in lake.apply()["warnings"][0]
    assert violated_rules(lake.try_create(schema=schema(ID))) == ["column-missing", "column-missing"]
    lake.create("sales.staging", schema(ID, {**AMOUNT, "type": "string"}, CUSTOMER))
    assert violated_rules(lake.rename("sales.staging", "sales.orders")) == ["type-mismatch"]
    lake.create("sales.fit")
    ok(lake.rename("sales.fit", "sales.orders"))
    assert violated_rules(lake.commit(without("amount"))) == ["column-dropped"]


@pytest.mark.parametrize("exists", [True, False])
def test_a_contract_applied_during_a_commit_is_enforced_on_it(lake, monkeypatch, exists):
    if exists:
        lake.create()
    store = lake.container.warehouses.find("default").store
    write = store.write
    with lakes.in_thread(lake.data, database_url=lake.settings.database(), workers=False) as other:

        def write_slowly(*arguments):
            monkeypatch.undo()
            other.apply("- {name: amount}")
            write(*arguments)

        monkeypatch.setattr(store, "write", write_slowly)
        reply = lake.commit(without("amount")) if exists else lake.try_create(schema=schema(ID))
    assert violated_rules(reply) == ["column-dropped" if exists else "column-missing"]
    assert len(list(lake.data.rglob("*.metadata.json"))) == exists


def test_a_breaking_commit_during_validation_rejects_the_contract(lake, monkeypatch):
    lake.create()
    take = ContractService._record

    def take_late(*arguments):
        monkeypatch.undo()
        ok(lake.commit(without("amount")))
        return take(*arguments)

    monkeypatch.setattr(ContractService, "_record", take_late)
    assert "column-missing" in error(lake.try_apply(), 409)


def test_a_frozen_schema_allows_only_documentation_changes(sqlite_server):
    sqlite_server.create()
    sqlite_server.apply(sla="[{property: schemaStability, value: frozen}]")
    assert violated_rules(sqlite_server.commit(new_schema([*ORDERS["fields"], field(9, "coupon")]))) == [
        "schema-frozen"
    ]
    ok(sqlite_server.commit(new_schema([ID, AMOUNT, CUSTOMER, {**NOTE, "doc": "free text"}])))


def test_promised_time_travel_and_format_version_are_enforced(sqlite_server):
    sqlite_server.create()
    old = sqlite_server.write(**{"timestamp-ms": int((time.time() - 4 * 86400) * 1000)})[
        "current-snapshot-id"
    ]
    young = sqlite_server.write()["current-snapshot-id"]
    sqlite_server.write()
    sqlite_server.apply(
        sla="[{property: timeTravel, value: 3, unit: d}, {property: maxFormatVersion, value: 2}]"
    )
    assert violated_rules(
        sqlite_server.commit([{"action": "remove-snapshots", "snapshot-ids": [old, young]}])
    ) == ["snapshot-expired"]
    ok(sqlite_server.commit([{"action": "remove-snapshots", "snapshot-ids": [old]}]))
    assert violated_rules(
        sqlite_server.commit([{"action": "upgrade-format-version", "format-version": 3}])
    ) == ["format-too-new"]


def test_the_name_mapping_of_a_promised_column_cannot_be_removed(sqlite_server):
    def mapping(*names):
        return {"schema.name-mapping.default": json.dumps([{"field-id": 2, "names": names}])}

    sqlite_server.create(properties=mapping("amount"))
    sqlite_server.apply()
    ok(sqlite_server.commit([{"action": "set-properties", "updates": mapping("amount", "amt")}]))
    assert violated_rules(
        sqlite_server.commit([{"action": "remove-properties", "removals": list(mapping())}])
    ) == ["column-unmapped"]


def test_a_view_keeps_its_promised_columns(lake):
    lake.create("sales.recent", kind="views", **{"view-version": view_version()})
    applied = lake.apply("- {name: amount, logicalType: number, required: true}", "sales.recent")
    assert "holds no data" in applied["warnings"][0]
    assert "not enforced: a view holds no data" in lake.cli("contract", "show", "orders").out

    def replace(*fields):
        updates = [
            {"action": "add-schema", "schema": schema(*fields)},
            {"action": "add-view-version", "view-version": view_version(2)},
            {"action": "set-current-view-version", "view-version-id": -1},
        ]
        return lake.iceberg("POST", lake.path("sales.recent", "views"), {"updates": updates})

    assert violated_rules(replace(ID)) == ["column-dropped"]
    ok(replace({**AMOUNT, "id": 1}))
    assert violated_rules(lake.iceberg("DELETE", lake.path("sales.recent", "views"))) == ["table-dropped"]
    assert violated_rules(lake.rename("sales.recent", "sales.old", "views")) == ["table-renamed"]


def test_a_refusal_lists_the_violations_of_every_active_contract(sqlite_server):
    sqlite_server.create()
    sqlite_server.apply()
    sqlite_server.apply("- {name: amount}\n- {name: note}", id="finance", team="{name: finance}")
    sqlite_server.apply("- {name: note}", id="wish", status="draft")
    reply = sqlite_server.commit(without("amount"))
    assert [
        (each["contract"], each["table"], each["column"]) for each in reply.json()["error"]["violations"]
    ] == [
        ("finance", "sales.orders", "amount"),
        ("orders", "sales.orders", "amount"),
    ]
    sqlite_server.step("terminate", "finance")
    ok(sqlite_server.commit(without("note")))
    assert [each["contract"] for each in sqlite_server.events("table.updated")[0]["data"]["advisories"]] == [
        "wish"
    ]
