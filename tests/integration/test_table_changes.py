"""Tests `lakepact.changes`."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pyiceberg.types import StringType

import lakepact
from lakepact import table_changes
from tests.support import identity, lakes, orders
from tests.support.docs import snippet
from tests.support.maintenance import maintain
from tests.support.orders import NAME
from tests.support.services import eventually


@pytest.fixture
def lake(sqlite_server, monkeypatch):
    monkeypatch.setenv("LAKEPACT_URL", sqlite_server.url)
    return sqlite_server


@pytest.fixture
def table(lake):
    created = orders.create(lake, 1.0)
    assert read() == [("reload", [1.0])]
    return created


def describe(change):
    return "reload" if change.reload else "new", sorted(change.rows["amount"].to_pylist())


def read(name=NAME, group="copy", **more):
    return [describe(change) for change in lakepact.changes(name, group=group, follow=False, **more)]


def test_each_commit_yields_its_new_rows_once(lake, table):
    table.append(orders.orders(2.0, 3.0))
    with table.transaction() as transaction:
        transaction.append(orders.orders(4.0))
        transaction.append(orders.orders(5.0))
    with lake.duckdb() as duck:
        duck.execute(f"INSERT INTO lake.{NAME} VALUES (6, 6.0, 'duck')")
    assert read() == [("new", [2.0, 3.0]), ("new", [4.0, 5.0]), ("new", [6.0])]
    assert read() == []
    assert read(group=None) == read(group="other") == [("reload", [1.0, 2.0, 3.0, 4.0, 5.0, 6.0])]


def test_compactions_branches_and_schema_changes_yield_nothing(lake, table):
    table.append(orders.orders(2.0))
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "audit").commit()
    table.append(orders.orders(99.0), branch="audit")
    maintain(lake, "compact")
    assert table.refresh().current_snapshot().summary.operation.value == "replace"
    table.append(orders.orders(3.0))
    table.update_schema().add_column("coupon", StringType()).commit()
    first, second = lakepact.changes(NAME, group="copy", follow=False)
    assert [describe(first), describe(second)] == [("new", [2.0]), ("new", [3.0])]
    assert [batch.to_pylist() for batch in second.batches()] == [
        [{"id": 1, "amount": 3.0, "note": "n", "coupon": None}]
    ]


def test_a_published_branch_yields_its_rows(lake, table):
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "audit").commit()
    table.append(orders.orders(2.0), branch="audit")
    assert lake.cli("table", "publish", NAME, "--from", "audit").status == 0
    assert read() == [("new", [2.0])]


def roll_back(lake, table):
    first = table.current_snapshot().snapshot_id
    table.append(orders.orders(7.0))
    read()
    table.manage_snapshots().rollback_to_snapshot(first).commit()


def drop_and_create(lake, table):
    table.append(orders.orders(7.0))
    lake.catalog.drop_table(NAME)
    orders.create(lake, 2.0)


def swap(lake, table):
    orders.create(lake, 2.0, name="sales.next")
    lake.catalog.rename_table(NAME, "sales.old")
    lake.catalog.rename_table("sales.next", NAME)


def drop_and_add_column(lake, table):
    table.update_schema().delete_column("note").commit()
    table.update_schema().add_column("note", StringType()).commit()


def delete_with_duckdb(lake, table):
    table.append(orders.orders(2.0, 3.0))
    read()
    with lake.duckdb() as duck:
        duck.execute(f"DELETE FROM lake.{NAME} WHERE amount = 3")


def expire_unread(lake, table):
    table.append(orders.orders(2.0))
    unread = table.current_snapshot().snapshot_id
    table.append(orders.orders(3.0))
    table.maintenance.expire_snapshots().by_id(unread).commit()


def trim_unread(lake, table):
    table.append(orders.orders(2.0))
    log = lake.container.log

    def is_empty():
        log.trim(lake.clock() + 1)
        return log.trimmed() == log.head()

    eventually(is_empty)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda _, table: table.overwrite(orders.orders(2.0)), "Rows were"),
        (delete_with_duckdb, "Rows were"),
        (roll_back, "rolled back"),
        (drop_and_create, "taken the name"),
        (swap, "taken the name"),
        (drop_and_add_column, "column was dropped"),
        (expire_unread, "expired"),
        (trim_unread, "event log no longer"),
    ],
)
def test_any_other_change_is_one_reload_of_the_present_table(lake, table, change, reason):
    change(lake, table)
    table = lake.catalog.load_table(NAME)
    table.append(orders.orders(8.0))
    (reload,) = lakepact.changes(NAME, group="copy", follow=False)
    assert describe(reload) == ("reload", orders.amounts(lake))
    assert reason in reload.reason
    table.append(orders.orders(9.0))
    assert read() == [("new", [9.0])]


def test_a_change_that_was_not_finished_comes_again(table):
    for amount in (2.0, 3.0):
        table.append(orders.orders(amount))
    for change in lakepact.changes(NAME, group="copy"):
        if describe(change) == ("new", [3.0]):
            break
    assert read() == [("new", [3.0])]


def test_a_commit_during_a_reload_is_neither_lost_nor_doubled(lake, monkeypatch):
    table = orders.create(lake, 1.0)
    load = table_changes._Follower._load

    def load_between_commits(follower):
        monkeypatch.setattr(table_changes._Follower, "_load", load)
        table.append(orders.orders(2.0))
        loaded = load(follower)
        table.append(orders.orders(3.0))
        return loaded

    monkeypatch.setattr(table_changes._Follower, "_load", load_between_commits)
    assert read() + read() == [("reload", [1.0, 2.0]), ("new", [3.0])]


def test_snapshots_that_expire_during_the_loop_give_a_reload(lake, table):
    snapshots = []
    for amount in (2.0, 3.0, 4.0):
        table.append(orders.orders(amount))
        snapshots.append(table.current_snapshot().snapshot_id)
    changes = lakepact.changes(NAME, group="copy", follow=False)
    assert describe(next(changes)) == ("new", [2.0])
    table.maintenance.expire_snapshots().by_id(snapshots[1]).commit()
    assert list(map(describe, changes)) == [("reload", [1.0, 2.0, 3.0, 4.0])]


def test_a_resumed_follower_loses_no_commit_that_was_hidden_while_it_waited(provider, tmp_path, monkeypatch):
    with identity.secured(tmp_path, provider) as root:
        table = orders.create(root, 1.0)
        root.grant("read", NAME, "bob")
        monkeypatch.setenv("LAKEPACT_TOKEN", provider.token("bob"))
        read(url=root.url)
        read_page = table_changes._Follower._read

        def hide_while_waiting(follower, cursor, wait):
            if not wait:
                return read_page(follower, cursor, 0)
            root.revoke("read", NAME, "bob")
            table.append(orders.orders(2.0))
            page = read_page(follower, cursor, 0)
            root.grant("read", NAME, "bob")
            table.append(orders.orders(3.0))
            return page

        monkeypatch.setattr(table_changes._Follower, "_read", hide_while_waiting)
        changes = lakepact.changes(NAME, group="copy", url=root.url)
        assert [describe(next(changes)) for _ in range(2)] == [("new", [2.0]), ("new", [3.0])]


def test_one_group_has_a_position_in_each_table(lake, table, tmp_path):
    starred = orders.create(lake, 5.0, name="sales.*")
    assert read("sales.*") == [("reload", [5.0])]
    table.append(orders.orders(2.0))
    starred.append(orders.orders(6.0))
    assert [read("sales.*"), read("SALES.Orders")] == [[("new", [6.0])], [("new", [2.0])]]


def test_rows_that_were_quarantined_are_not_yielded(lake, table):
    lake.apply(orders.PROMISED, sla=orders.terms(onViolation="quarantine"))
    table.append(orders.orders(2.0, -1.0))
    assert read() == [("new", [2.0])]


def test_a_name_that_will_never_have_commits_is_refused(lake, table):
    lake.apply(orders.PROMISED)
    for name, said in (("sales.ordres", "There is no table"), (f"{NAME}__v1", "versioned name")):
        with pytest.raises(lakepact.LakepactError, match=said):
            read(name)


def test_the_guide_keeps_a_copy(lake, table):
    table.append(orders.orders(2.0, first=2))
    program = {}
    exec(snippet("docs/guides/follow-a-table.md", "Keep a copy in step", lake), program)
    assert program["amounts"] == {1: 1.0, 2: 2.0}


@pytest.mark.slow
def test_a_follower_waits_for_commits_through_a_restart_and_rebased_appends(database_url):
    with lakes.Process(database_url=database_url) as server, ThreadPoolExecutor(5) as pool:
        orders.create(server.lake, properties={"lakepact.commit.rebase-appends": "true"})
        changes = lakepact.changes(NAME, group="copy", url=server.lake.url)
        assert describe(next(changes)) == ("reload", [])
        following = pool.submit(lambda: [describe(next(changes)) for _ in range(8)])
        server.kill()
        server.start()
        writers = [server.lake.pyiceberg().load_table(NAME) for _ in range(8)]
        list(pool.map(lambda number: writers[number].append(orders.orders(float(number))), range(8)))
        assert sorted(following.result(120)) == [("new", [float(number)]) for number in range(8)]
