"""Tests `table list`, and the drafts that `contract init` writes."""

import json
import shlex
from datetime import date
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.exceptions import ForbiddenError
from ruamel.yaml import YAML

from tests.support import identity, orders
from tests.support.docs import snippet
from tests.support.lakes import ORDERS, field, ok, schema

VERSION = {"version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {}, "default-namespace": []}
VIEW = {
    "view-version": VERSION | {"representations": [{"type": "sql", "sql": "SELECT 1", "dialect": "spark"}]}
}


def draft(lake, name, *options):
    ran = lake.cli("contract", "init", name, *options)
    assert ran.status == 0, ran.err
    return ran.out


def value_rules(source):
    columns = YAML().load(source)["schema"][0]["properties"]
    return {
        column["name"]: (column.get("required", False), column.get("logicalTypeOptions", {}).get("minimum"))
        for column in columns
    }


def activate(lake, source):
    return ok(lake.manage("POST", "contracts", {"source": source.replace("status: draft", "status: active")}))


def test_the_guide_can_be_followed(sqlite_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    orders.create(sqlite_server, 1)
    for heading in ("See which tables have a contract", "Draft a namespace"):
        command, _, output = snippet("docs/guides/adopt-contracts.md", heading, sqlite_server).partition("\n")
        assert sqlite_server.cli(*shlex.split(command)[2:]).out == output
    source = Path("contracts/sales.orders.odcs.yaml").read_text()
    assert YAML().load(source)["support"][0]["url"] == "mailto:checkout@example.com"
    for line in snippet("docs/guides/adopt-contracts.md", "Try the drafts", sqlite_server).splitlines():
        assert sqlite_server.cli(*shlex.split(line)[1:]).status == 0
    assert "sales.orders (draft)" in sqlite_server.cli("table", "list").out
    assert activate(sqlite_server, source)["contract"]["owner"] == "checkout"


def test_tables_are_listed_below_a_namespace_with_their_contracts(lake):
    for name in ("sales.orders", "sales.eu.orders", "sales_x.other"):
        lake.create(name)
    lake.create("sales.recent", kind="views", **VIEW)
    lake.apply()
    lake.apply(id="trial", status="draft")
    lake.apply(id="old")
    lake.step("terminate", "old")
    assert [line.split() for line in lake.cli("table", "list", "SALES").out.splitlines()[1:]] == [
        ["sales.eu.orders", "table"],
        ["sales.orders", "table", "orders", "(active),", "trial", "(draft)"],
        ["sales.recent", "view"],
    ]
    first = ok(lake.manage("GET", "inventory", params={"limit": 3}))
    rest = ok(lake.manage("GET", "inventory", params={"after": first["next"]}))
    assert [table["name"] for table in rest["tables"]] == ["sales_x.other"]
    assert "does not exist" in lake.cli("table", "list", "nope").err


def test_a_namespace_is_drafted_without_overwriting_a_file_or_a_contract(sqlite_server, tmp_path):
    lake = sqlite_server
    awkward = ["../up", "a.b", "Größe", "no", "x: #y"]
    for name in awkward:
        lake.create(("sales", "eu", name))
    lake.create("sales.eu.recent", kind="views", **VIEW)
    lake.create("sales.eu.governed")
    lake.apply(table="sales.eu.governed", id="sales.eu.governed")
    folder = tmp_path / "new/contracts"
    assert "Name a folder" in lake.cli("contract", "init", "sales").err
    assert "Skipped sales.eu.governed, which has contract" in draft(lake, "sales.eu", "-o", folder)
    files = sorted(folder.iterdir())
    assert len(files) == len(awkward) + 1
    for file in files[1:]:
        assert activate(lake, file.read_text())["contract"]["status"] == "active"
    files[0].write_text("edited")
    assert draft(lake, "namespace:sales", "-o", folder).endswith("Wrote no drafts.\n")
    assert files[0].read_text() == "edited"
    listed = lake.cli("table", "list", "--json").json
    assert sum(len(table["contracts"]) for table in listed) == len(files)


def test_only_rules_that_every_row_keeps_are_suggested(sqlite_server):
    def rows(**changed):
        values = (
            dict.fromkeys(("clean", "negative", "null", "nan", "balance"), 1.0) | {"empty": None} | changed
        )
        return pa.table({name: pa.array([value], pa.float64()) for name, value in values.items()})

    sqlite_server.catalog.create_namespace("sales")
    table = sqlite_server.catalog.create_table("sales.t", rows().schema)
    assert set(value_rules(draft(sqlite_server, "sales.t")).values()) == {(False, None)}
    table.append(rows())
    table.append(pa.concat_tables([rows(), rows(negative=-1.0, null=None, nan=float("nan"))]))
    source = draft(sqlite_server, "sales.t")
    assert value_rules(source) == {
        "clean": (True, 0),
        "negative": (True, None),
        "null": (False, 0),
        "nan": (True, None),
        "balance": (True, None),
        "empty": (False, None),
    }
    activate(sqlite_server, source)
    table.append(rows())
    with pytest.raises(ForbiddenError, match="value-too-small"):
        table.append(rows(clean=-1.0))


@pytest.mark.parametrize("is_documented", [True, False], ids=["typed", "untyped"])
def test_imported_values_are_compared_as_the_type_of_their_column(sqlite_server, tmp_path, is_documented):
    """dbt quotes accepted values by default, and leaves it to the engine to convert them."""
    good = {"paid": True, "size": 2, "day": date(2024, 1, 1)}
    bad = {"paid": False, "size": 3, "day": date(2024, 1, 2)}
    types = {"paid": "boolean", "size": "bigint", "day": "date"} if is_documented else {}
    columns = {name: {"name": name, "data_type": types.get(name)} for name in good}
    nodes = {
        "m": {"unique_id": "m", "resource_type": "model", "name": "t", "schema": "sales", "columns": columns}
    }
    for name, value in good.items():
        test = {"name": "accepted_values", "kwargs": {"column_name": name, "values": [value]}}
        nodes[name] = {
            "unique_id": name,
            "resource_type": "test",
            "name": name,
            "attached_node": "m",
            "test_metadata": test,
        }
    manifest = tmp_path / "manifest.json"
    manifest.write_text(
        json.dumps({"metadata": {"dbt_schema_version": "dbt/manifest/v12.json"}, "nodes": nodes}, default=str)
    )
    assert sqlite_server.cli("contract", "import", "--dbt", manifest, "-o", tmp_path / "out").status == 0

    rows = pa.Table.from_pylist([good])
    sqlite_server.catalog.create_namespace("sales")
    table = sqlite_server.catalog.create_table("sales.t", rows.schema)
    activate(sqlite_server, (tmp_path / "out/sales.t.odcs.yaml").read_text())
    table.append(rows)
    for name, value in bad.items():
        with pytest.raises(ForbiddenError, match="value-not-allowed"):
            table.append(pa.Table.from_pylist([good | {name: value}]))


def test_a_key_with_duplicates_is_not_promised(sqlite_server):
    sqlite_server.create("sales.t", schema(field(1, "id", required=True), **{"identifier-field-ids": [1]}))
    table = sqlite_server.catalog.load_table("sales.t")
    row = pa.table({"id": [1]}, table.schema().as_arrow())
    table.append(row)
    assert "primaryKey: true" in draft(sqlite_server, "sales.t")
    table.append(row)
    source = draft(sqlite_server, "sales.t")
    assert "primaryKey" not in source
    assert "because it has duplicates" in source
    activate(sqlite_server, source)


def test_a_table_whose_files_cannot_be_read_is_still_drafted(sqlite_server):
    sqlite_server.create()
    sqlite_server.write()
    source = draft(sqlite_server, "sales.orders")
    assert "No value rules are suggested, because" in source
    assert list(value_rules(source)) == [column["name"] for column in ORDERS["fields"]]


def test_column_ids_make_an_edited_name_a_rename_and_do_not_outlive_the_table(sqlite_server):
    lake = sqlite_server
    orders.create(lake, 1)
    source = draft(lake, orders.NAME)
    activate(lake, source)
    renamed = source.replace("name: amount", "name: total").replace("1.0.0", "2.0.0")
    differences = activate(lake, renamed)["differences"]
    assert "renamed to total" in [difference["message"] for difference in differences]

    lake.step("terminate", orders.NAME)
    lake.catalog.drop_table(orders.NAME)
    orders.create(lake)
    before, after = (
        YAML().load(text)["schema"][0]["properties"] for text in (source, draft(lake, orders.NAME))
    )
    assert {column["id"] for column in before}.isdisjoint(column["id"] for column in after)


def test_the_owner_and_the_address_come_from_the_nearest_property(sqlite_server):
    lake = sqlite_server
    lake.catalog.create_namespace("sales", {"owner": "commerce", "contact": "commerce@example.com"})
    lake.create("sales.a", properties={"contact": "https://hooks.example.com/secret"})
    lake.create("sales.b", properties={"owner": "checkout@example.com"})
    for name, owner, address in (("a", "commerce", "commerce"), ("b", "checkout@example.com", "checkout")):
        document = YAML().load(draft(lake, f"sales.{name}"))
        assert document["team"]["name"] == owner
        assert [channel["url"] for channel in document["support"]] == [f"mailto:{address}@example.com"]
    assert "e-mail address" in lake.cli("contract", "init", "sales.a", "--notify", "nonsense").err


def test_a_caller_gets_only_the_tables_that_it_sees_and_no_suggestions_without_read(provider, tmp_path):
    with identity.secured(tmp_path / "data", provider) as root:
        orders.create(root, 1)
        root.create("sales.secret")
        root.grant("own", "namespace:sales", "group:checkout")
        root.grant("manage-contracts", orders.NAME, "bob")
        bob = root.user("bob")
        assert "secret" not in draft(bob, "sales", "-o", tmp_path / "out")
        (file,) = (tmp_path / "out").iterdir()
        assert set(value_rules(file.read_text()).values()) == {(False, None)}
        assert YAML().load(file)["team"] == {"name": "checkout"}
        assert value_rules(draft(root, orders.NAME))["amount"] == (True, 0)
