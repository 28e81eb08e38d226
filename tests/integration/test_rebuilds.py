"""Within a `rebuildWindow`, a tool's drop and create replace a table for everyone else in one step."""

import shutil
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from pyiceberg.exceptions import (
    CommitFailedException,
    ForbiddenError,
    NoSuchTableError,
    TableAlreadyExistsError,
)
from pyiceberg.table import StaticTable

import lakepact
from lakepact_common.durations import DAY
from tests.support import identity, lakes
from tests.support.lakes import TestServer, error, ok, violated_rules
from tests.support.maintenance import maintain
from tests.support.orders import NAME, PROMISED, SCHEMA, amounts, create, housekeep, let_in, orders, terms
from tests.support.services import eventually

WINDOW = terms(rebuildWindow="10min")
BACKUP, NEW = "sales.orders__backup", "sales.orders__tmp"


def acting_as(lake, actor):
    other = TestServer(lake.url, token=lake.token)
    other.http.headers["x-lakepact-actor"] = actor
    other.catalog = other.pyiceberg(**{"header.X-Lakepact-Actor": actor})
    return other


def rebuildable(lake, promised=PROMISED, sla=WINDOW, quality="[]", **options):
    """Returns the client of the tool that rebuilds the table."""
    create(lake, 1, 2, **options)
    lake.apply(promised, sla=sla, quality=quality)
    lake.step("sign", consumer="finance")
    return acting_as(lake, "dbt")


def names(lake):
    return [name[-1] for name in lake.catalog.list_tables("sales")]


def rebuild(tool, rows, **options):
    tool.catalog.drop_table(NAME)
    tool.catalog.create_table(NAME, rows.schema, **options).append(rows)


def test_a_drop_and_a_create_replace_the_table_when_it_has_rows(lake):
    tool = rebuildable(lake)
    old = lake.load()["metadata"]
    seen = len(lake.events())
    tool.catalog.purge_table(NAME)
    assert (tool.catalog.table_exists(NAME), names(tool), names(lake), amounts(lake)) == (
        False,
        [],
        ["orders"],
        [1, 2],
    )
    table = tool.catalog.create_table(NAME, SCHEMA)
    table.transaction().set_properties(owner="me").commit_transaction()
    assert (len(tool.catalog.load_table(NAME).scan().to_arrow()), amounts(lake)) == (0, [1, 2])
    table.append(orders(3, 4, 5))
    assert amounts(lake) == [3, 4, 5]
    assert lake.load()["metadata"]["properties"]["owner"] == "me"

    started, updated = lake.events()[seen:]
    assert (started["type"], updated["type"]) == ("lakepact.rebuild.started", "lakepact.table.updated")
    assert started["data"]["warning"] is None
    replaced = updated["data"]["changes"][0]
    assert [replaced[key] for key in ("kind", "old", "rows_added", "rows_removed")] == [
        "table-replaced",
        old["table-uuid"],
        3,
        2,
    ]
    assert updated["data"]["table_id"] == started["data"]["table_id"]
    lake.catalog.load_table(NAME).append(orders(6))
    assert violated_rules(lake.manage("DELETE", f"tables/{NAME}")) == ["table-dropped"]

    lake.clock.ahead = 8 * DAY
    housekeep(lake)
    assert not Path(old["location"].removeprefix("file://")).exists()
    assert amounts(lake) == [3, 4, 5, 6]


def test_a_swap_of_names_replaces_the_table_and_leaves_the_old_one_under_its_new_name(lake):
    tool = rebuildable(lake)
    for number in (3, 4):
        old = amounts(lake)
        create(tool, number, name=NEW)
        tool.catalog.rename_table(NAME, BACKUP)
        assert (names(tool), names(lake)) == (["orders__backup", "orders__tmp"], ["orders", "orders__tmp"])
        assert tool.catalog.load_table(BACKUP).scan().count() == len(old)
        tool.catalog.rename_table(NEW, NAME)
        assert (amounts(lake), amounts(lake, BACKUP), names(lake)) == (
            [number],
            old,
            ["orders", "orders__backup"],
        )
        tool.catalog.purge_table(BACKUP)
    assert [
        event["data"]["deed"] for event in lake.events(table=NAME) if event["type"].endswith("table.updated")
    ] == [None, "rebuilt", "rebuilt"]
    lake.clock.ahead = 8 * DAY
    housekeep(lake)
    assert amounts(lake) == [4]
    assert len(list((lake.data / "warehouse/sales").iterdir())) == 1


def test_a_duckdb_transaction_from_before_a_rebuild_can_be_started_again(sqlite_server):
    tool = rebuildable(sqlite_server)
    create(tool, 1, name="sales.other")
    duck = sqlite_server.duckdb()
    duck.execute("BEGIN; FROM lake.sales.other")
    rebuild(tool, orders(7))
    with pytest.raises(duckdb.Error, match=r"reachable state|restart your transaction"):
        duck.execute("FROM lake.sales.orders")
    assert duck.execute("ROLLBACK; SELECT amount FROM lake.sales.orders").fetchall() == [(7,)]


def test_a_listing_in_pages_shows_the_tool_its_own_view(sqlite_server):
    tool = rebuildable(sqlite_server)
    for name in ("a", "orders_b", "z"):
        create(tool, name=f"sales.{name}")
    tool.catalog.rename_table(NAME, "sales.p")
    paged = tool.pyiceberg(**{"header.X-Lakepact-Actor": "dbt", "rest-page-size": "1"})
    assert [name[-1] for name in paged.list_tables("sales")] == ["a", "orders_b", "p", "z"]


def test_without_the_term_the_refusal_names_it(sqlite_server):
    tool = rebuildable(sqlite_server, sla="[]")
    for reply in (tool.iceberg("DELETE", tool.path(NAME)), tool.rename(NAME, BACKUP)):
        assert "add the term rebuildWindow" in error(reply, 403)
    sqlite_server.apply(PROMISED, sla=WINDOW, id="second")
    assert violated_rules(tool.iceberg("DELETE", tool.path(NAME))) == ["table-dropped"] * 2


@pytest.mark.parametrize(
    ("rows", "rule"),
    [
        (orders(3).drop_columns("amount"), "column-missing"),
        (orders(3, -4), "value-too-small"),
        (orders(3).take([0, 0]), "duplicate-values"),
        (orders(3).drop_columns("note"), "schema-frozen"),
        (orders(*range(9)), "row-count"),
    ],
)
def test_an_unfit_table_never_takes_over(sqlite_server, rows, rule):
    promised = PROMISED.replace("logicalType: integer", "unique: true")
    sla = terms(rebuildWindow="10min", schemaStability="frozen")
    tool = rebuildable(sqlite_server, promised, sla, "[{metric: rowCount, mustBeLessThan: 5}]")
    tool.catalog.create_table(NEW, rows.schema).append(rows)
    tool.catalog.rename_table(NAME, BACKUP)
    assert rule in violated_rules(tool.rename(NEW, NAME))
    with pytest.raises(ForbiddenError, match=f"(?s){rule}.*will replace the table.*cancel-rebuild"):
        tool.catalog.create_table(NAME, rows.schema).append(rows)
    assert amounts(sqlite_server) == [1, 2]
    sqlite_server.clock.ahead = 601
    # The table whose rows were refused is not left empty.
    assert tool.catalog.load_table(NAME).scan().count() == 2
    assert names(tool) == ["orders", "orders__tmp"]


def test_others_cannot_write_or_rebuild_meanwhile_but_can_start_runs(lake):
    tool = rebuildable(lake)
    tool.catalog.drop_table(NAME)
    with pytest.raises(CommitFailedException, match="is being rebuilt by dbt"):
        lake.catalog.load_table(NAME).transaction().set_properties(a="b").commit_transaction()
    for reply in (
        lake.iceberg("DELETE", lake.path(NAME)),
        lake.rename(NAME, BACKUP),
        tool.manage("DELETE", f"tables/{NAME}"),
    ):
        assert "lakepact table cancel-rebuild sales.orders" in error(reply, 409)
    assert "already exists" in error(lake.try_create(), 409)
    assert "only a table" in error(tool.iceberg("POST", "namespaces/sales/views", _view()), 409)
    ok(lake.manage("POST", "runs", {"inputs": [NAME]}))
    assert ok(lake.manage("GET", f"tables/{NAME}"))["rebuild"]["actor"] == "dbt"

    assert lake.cli("table", "cancel-rebuild", NAME).status == 0
    assert "is not being rebuilt" in lake.cli("table", "cancel-rebuild", NAME).err
    tool.catalog.load_table(NAME).append(orders(3))
    assert amounts(lake) == [1, 2, 3]


def _view():
    schema = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}
    sql = [{"type": "sql", "sql": "SELECT 1", "dialect": "spark"}]
    version = {"version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {}, "default-namespace": []}
    return {
        "name": "orders",
        "schema": schema,
        "view-version": version | {"representations": sql},
        "properties": {},
    }


def test_renaming_the_old_table_back_ends_the_rebuild(sqlite_server):
    tool = rebuildable(sqlite_server)
    tool.catalog.rename_table(NAME, BACKUP)
    with pytest.raises(CommitFailedException, match="part of your rebuild"):
        tool.catalog.load_table(BACKUP).transaction().set_properties(a="b").commit_transaction()
    tool.catalog.rename_table(BACKUP, NAME)
    sqlite_server.catalog.load_table(NAME).append(orders(3))
    assert (amounts(sqlite_server), len(sqlite_server.events("rebuild.cancelled"))) == ([1, 2, 3], 1)


def test_the_old_table_is_back_by_the_clock_without_a_worker(tmp_path):
    with lakes.in_thread(tmp_path, workers=False) as lake:
        tool = rebuildable(lake)
        tool.catalog.drop_table(NAME)
        lake.clock.ahead = 601
        assert (names(tool), lake.events("rebuild.expired")) == (["orders"], [])
        lake.catalog.load_table(NAME).append(orders(3))
        assert (amounts(lake), len(lake.events("rebuild.expired"))) == ([1, 2, 3], 1)


def test_both_sides_are_told_when_the_window_ends(lake, receiver):
    create(lake, 1)
    lake.apply(
        PROMISED, sla=WINDOW, support=f"[{{channel: owner, tool: webhook, url: '{receiver.url}/owner'}}]"
    )
    lake.catalog.drop_table(NAME)
    lake.step("sign", consumer="finance", notify=f"{receiver.url}/signer")
    lake.clock.ahead = 601

    def told():
        return {
            request.path
            for request in receiver.requests
            if b"did not finish within its window" in request.body
        }

    eventually(lambda: told() == {"owner", "signer"})
    assert amounts(lake) == [1]


@pytest.mark.parametrize(
    ("quality", "left"), [("[]", []), ("[{metric: rowCount, mustBeGreaterThan: 0}]", [1, 2])]
)
def test_a_table_that_is_still_empty_takes_over_at_the_end_if_the_contract_allows(
    sqlite_server, quality, left
):
    tool = rebuildable(sqlite_server, quality=quality)
    tool.catalog.drop_table(NAME)
    tool.catalog.create_table(NAME, SCHEMA)
    assert amounts(sqlite_server) == [1, 2]
    sqlite_server.clock.ahead = 601
    assert amounts(sqlite_server) == left


def test_a_rebuild_may_keep_known_failing_rows_but_not_add_any(sqlite_server):
    tool = rebuildable(sqlite_server)
    let_in(sqlite_server, sqlite_server.catalog.load_table(NAME), orders(-1))
    with pytest.raises(ForbiddenError, match=r"Found: 1\."):
        rebuild(tool, orders(-1, -1))
    rebuild(tool, orders(-1, 7).select(["amount", "note", "id"]))
    assert amounts(sqlite_server) == [-1, 7]


@pytest.mark.parametrize("in_place", [False, True])
def test_an_earlier_run_can_be_repeated_until_it_is_released(sqlite_server, monkeypatch, in_place):
    lake = sqlite_server
    options = {"location": f"{(lake.data / 'warehouse').as_uri()}/sales/orders"} if in_place else {}
    tool = rebuildable(lake, **options)
    monkeypatch.setenv("LAKEPACT_URL", lake.url)
    run_id = ok(lake.manage("POST", "runs", {"inputs": [NAME]}))["id"]
    rebuild(tool, orders(3), **options)
    lake.clock.ahead = 30 * DAY
    housekeep(lake)
    assert maintain(lake, "orphans")["files"] <= 1  # the metadata file of the new table while it was empty
    with lakepact.run(id=run_id) as run:
        assert run.read(NAME)["amount"].to_pylist() == [1, 2]
    assert "has pinned this version" in lake.cli("table", "purge", NAME).err
    old_name = ok(lake.manage("GET", f"runs/{run_id}"))["current_names"][NAME]
    error(lake.commit([{"action": "set-properties", "updates": {"a": "b"}}], old_name), 404)

    assert lake.cli("run", "release", run_id).status == 0
    lake.clock.ahead += 2 * DAY
    housekeep(lake)
    with pytest.raises(NoSuchTableError):
        lake.catalog.load_table(old_name)
    assert amounts(lake) == [3]


def test_a_client_side_purge_is_warned_of_and_can_be_recovered_from(sqlite_server):
    location = sqlite_server.data / "warehouse/sales/orders"
    create(sqlite_server, 1, location=location.as_uri())
    (warning,) = sqlite_server.apply(PROMISED, sla=WINDOW)["warnings"]
    assert "iceberg_use_catalog_purge" in warning
    tool = acting_as(sqlite_server, "dlt")
    tool.catalog.drop_table(NAME)
    assert sqlite_server.events("rebuild.started")[0]["data"]["warning"] in warning
    shutil.rmtree(location)
    sqlite_server.clock.ahead = 601
    (expired,) = eventually(lambda: sqlite_server.events("rebuild.expired"))
    assert "deleted the old table's files" in expired["data"]["warning"]
    sqlite_server.clock.ahead = 0
    rebuild(tool, orders(3), location=location.as_uri())
    assert amounts(sqlite_server) == [3]


def test_registering_the_files_of_a_purged_table_does_not_bring_its_rows_back(sqlite_server):
    tool = rebuildable(sqlite_server)
    leftover = sqlite_server.load()["metadata-location"]
    tool.catalog.drop_table(NAME)
    assert tool.catalog.register_table(NAME, leftover).scan().count() == 2
    tool.catalog.purge_table(NAME)
    table = tool.catalog.register_table(NAME, leftover)
    assert (table.scan().count(), amounts(sqlite_server)) == (0, [1, 2])
    table.append(orders(3))
    sqlite_server.clock.ahead = 8 * DAY
    housekeep(sqlite_server)
    assert amounts(sqlite_server) == [3]


def test_grants_tags_and_usage_follow_the_name(provider, tmp_path):
    with identity.secured(tmp_path, provider) as root:
        rebuildable(root)
        alice, bob = root.user("alice"), root.user("bob")
        root.grant("read", NAME, "alice")
        root.grant("own", NAME, "bob")
        root.grant("create", "namespace:sales", "bob")
        ok(root.manage("POST", "tags", {"on": f"{NAME}.note", "add": ["pii"]}))
        run_id = ok(alice.manage("POST", "runs", {"inputs": [NAME]}))["id"]
        bob.catalog.drop_table(NAME)
        alice.http.headers["x-lakepact-actor"] = "bob"  # with authentication, the header counts for nothing
        assert alice.load()["metadata"]["snapshots"]
        rows = orders(3).select(["note", "amount", "id"])
        with bob.catalog.create_table_transaction(NAME, rows.schema) as transaction:
            transaction.append(rows)

        assert amounts(alice) == [3]
        columns = ok(alice.manage("GET", f"tables/{NAME}"))["columns"]
        assert [column["name"] for column in columns if column["tags"]] == ["note"]
        assert {"alice", "bob"} <= {
            use["actor"] for use in ok(root.manage("GET", f"tables/{NAME}/usage"))["usage"]
        }
        old_name = ok(alice.manage("GET", f"runs/{run_id}"))["current_names"][NAME]
        assert alice.catalog.load_table(old_name).scan().count() == 2
        root.grant("describe", NAME, "carol")
        assert "lacks 'read'" in error(root.user("carol").iceberg("GET", root.path(old_name)), 403)


def test_a_tool_whose_ownership_is_revoked_cannot_finish(provider, tmp_path):
    with identity.secured(tmp_path, provider) as root:
        rebuildable(root)
        root.grant("own", NAME, "bob")
        for privilege in ("create", "write"):
            root.grant(privilege, "namespace:sales", "bob")
        bob = root.user("bob")
        bob.catalog.drop_table(NAME)
        table = bob.catalog.create_table(NAME, SCHEMA)
        root.revoke("own", NAME, "bob")
        with pytest.raises(ForbiddenError, match="lacks 'own'"):
            table.append(orders(3))
        assert amounts(root) == [1, 2]


def test_a_protected_table_is_not_rebuilt(sqlite_server):
    tool = rebuildable(sqlite_server)
    ok(sqlite_server.manage("POST", "protection", {"on": NAME}))
    assert "protected" in error(tool.iceberg("DELETE", tool.path(NAME)), 403)


def swap_in(tool, rows):
    tool.catalog.create_table(NEW, SCHEMA).append(rows)
    finish_swap(tool)


def finish_swap(tool):
    tool.catalog.rename_table(NAME, BACKUP)
    tool.catalog.rename_table(NEW, NAME)
    tool.catalog.drop_table(BACKUP)


def test_a_tool_can_run_again_after_it_has_built_an_empty_table(sqlite_server):
    tool = rebuildable(sqlite_server)
    swap_in(tool, orders())
    assert (amounts(sqlite_server), names(tool)) == ([1, 2], ["orders"])
    swap_in(tool, orders(3))
    assert (amounts(sqlite_server), names(sqlite_server), names(tool)) == ([3], ["orders"], ["orders"])


def test_a_table_whose_rows_are_all_deleted_waits_like_an_empty_one(sqlite_server):
    tool = rebuildable(sqlite_server)
    create(tool, 3, 4, name=NEW)
    sqlite_server.duckdb().execute(f"DELETE FROM lake.{NEW} WHERE id < 9")
    finish_swap(tool)
    assert amounts(sqlite_server) == [1, 2]
    tool.catalog.load_table(NAME).append(orders(5))
    assert amounts(sqlite_server) == [5]


def test_nobody_else_can_take_the_name_that_the_tool_gave_the_old_table(sqlite_server):
    tool = rebuildable(sqlite_server)
    create(sqlite_server, name="sales.other")
    tool.catalog.rename_table(NAME, BACKUP)
    assert "in use by a rebuild" in error(sqlite_server.rename("sales.other", BACKUP), 409)
    with pytest.raises(TableAlreadyExistsError, match="in use by a rebuild"):
        create(sqlite_server, name=BACKUP)
    sqlite_server.clock.ahead = DAY
    ok(sqlite_server.rename("sales.other", BACKUP))


@pytest.mark.parametrize(
    ("query", "found"),
    [("count(*) AS n", True), ("count(*) FILTER (WHERE id > 0)", True), ("max(amount)", False)],
)
def test_a_refusal_gives_a_sql_rules_result_only_if_it_is_a_count(sqlite_server, query, found):
    quality = f"[{{type: sql, query: 'SELECT {query} FROM {{object}}', mustBeLessThan: 3}}]"
    tool = rebuildable(sqlite_server, quality=quality)
    with pytest.raises(ForbiddenError, match="sql-rule"):
        rebuild(tool, orders(1, 2, 3))
    (event,) = sqlite_server.events("commit.refused")
    assert ("Found: 3" in str(event)) == found


def test_a_refusal_for_duplicates_points_to_its_query(sqlite_server):
    tool = rebuildable(sqlite_server, PROMISED.replace("minimum: 0}", "minimum: 0}, unique: true"))
    with pytest.raises(
        ForbiddenError, match="Get a query that finds the failing rows: lakepact refusal show"
    ):
        rebuild(tool, orders(3, 3))


def test_purging_the_old_version_spares_the_files_that_the_new_table_has_taken_over(sqlite_server):
    tool = rebuildable(sqlite_server)
    paths = [task.file.file_path for task in tool.catalog.load_table(NAME).scan().plan_files()]
    copy = Path(paths[0].removeprefix("file://")).with_name("imported.parquet")
    pq.write_table(orders(1, 2, 3), copy)
    tool.catalog.purge_table(NAME)
    tool.catalog.create_table(NAME, SCHEMA).add_files([copy.as_uri()])
    assert sqlite_server.cli("table", "purge", NAME, "--yes").status == 0
    eventually(lambda: not sqlite_server.cli("table", "dropped", "--json").json)
    assert amounts(sqlite_server) == [1, 2, 3]


def test_a_pinned_old_version_in_the_same_location_keeps_its_metadata(sqlite_server):
    tool = rebuildable(sqlite_server)
    location = tool.catalog.load_table(NAME).location()
    with lakepact.Client(sqlite_server.url) as client:
        (pin,) = client.runs.start([NAME]).inputs
    tool.catalog.purge_table(NAME)
    table = tool.catalog.create_table(NAME, SCHEMA, location=location)
    for number in range(6):
        table.append(orders(number))
    maintain(sqlite_server, "metadata")
    assert StaticTable.from_metadata(pin.metadata_location).scan().count() == 2


def test_a_restore_to_before_a_rebuild_points_to_undrop(sqlite_server):
    rebuild(rebuildable(sqlite_server), orders(3))
    assert (
        "lakepact table undrop sales.orders --as"
        in sqlite_server.cli("table", "restore", NAME, "--to", "1").err
    )
