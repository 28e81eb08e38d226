"""Appends that lose a race, on tables with `lakepact.commit.rebase-appends`. PyIceberg writes them."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from pyiceberg.catalog.rest import RestCatalog
from sqlalchemy.exc import OperationalError

from lakepact_catalog.commit import commit_events, turns
from lakepact_catalog.commit.turns import Turn
from lakepact_catalog.rest import commit_queue
from lakepact_common.errors import ConcurrentModificationError
from lakepact_iceberg.write.rebase import Rebaser
from tests.support import orders as fixtures
from tests.support.identity import secured
from tests.support.lakes import error, in_thread, ok, violated_rules
from tests.support.maintenance import maintain
from tests.support.orders import NAME, PROMISED, QUARANTINE, amounts, orders, terms
from tests.support.races import REBASING, held, race
from tests.support.services import eventually


def create(lake, *first, **properties):
    return fixtures.create(lake, *first, properties=REBASING | properties)


class _Captured(Exception):
    pass


def prepared(lake, write):
    """Returns the body of the commit that PyIceberg would send now. Its files are written."""

    def capture(_, table, requirements, updates):
        parts = {"requirements": requirements, "updates": updates}
        raise _Captured(
            {key: [each.model_dump(mode="json") for each in items] for key, items in parts.items()}
        )

    table = lake.catalog.load_table(NAME)
    with mock.patch.object(RestCatalog, "commit_table", capture), pytest.raises(_Captured) as captured:
        write(table)
    return captured.value.args[0]


def append(lake, *values, first=1, **summary):
    return prepared(lake, lambda table: table.append(orders(*values, first=first), summary))


def send(lake, body, **headers):
    return lake.iceberg("POST", lake.path(NAME), body, headers=headers)


def together(lake, *writers):
    """Returns the replies to commits that wait as one group, behind one that changes a property."""
    first = partial(lake.commit, [{"action": "set-properties", "updates": {"turn": uuid.uuid4().hex}}])
    calls = [partial(send, lake, each) if isinstance(each, dict) else each for each in writers]
    return [future.result() for future in race(lake, NAME, first, *calls)[0][1:]]


def snapshot_of(body):
    return body["updates"][0]["snapshot"]


def metadata_files(lake, pattern):
    return set(Path(lake.load()["metadata"]["location"].removeprefix("file://"), "metadata").glob(pattern))


def test_32_pyiceberg_writers_all_succeed(lake):
    create(lake)
    tables = [lake.pyiceberg().load_table(NAME) for _ in range(32)]
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(lambda number: tables[number].append(orders(number)), range(32)))
    assert amounts(lake) == list(range(32))


def test_without_the_property_a_stale_append_gets_its_conflict(sqlite_server):
    lake = sqlite_server
    fixtures.create(lake, 1)
    assert [reply.status_code for reply in together(lake, append(lake, 2), append(lake, 3))] == [200, 409]


@pytest.mark.parametrize("value", ["yes", " true", "1"])
def test_a_value_that_is_neither_true_nor_false_is_refused(sqlite_server, value):
    properties = dict.fromkeys(REBASING, value)
    assert "must be true or false" in error(sqlite_server.try_create(properties=properties), 400)
    sqlite_server.create(properties=dict.fromkeys(REBASING, "TRUE"))
    error(sqlite_server.commit([{"action": "set-properties", "updates": properties}]), 400)


def test_an_append_is_rebased_over_the_catalogs_own_compaction(sqlite_server):
    lake = sqlite_server
    table = create(lake)
    for amount in range(6):
        table.append(orders(amount))
    stale = append(lake, 6)
    maintain(lake, "compact")
    assert table.refresh().current_snapshot().summary.operation.value == "replace"
    ok(send(lake, stale))
    assert (amounts(lake), len(table.refresh().scan().plan_files())) == (list(range(7)), 2)


def test_a_rebased_snapshot_keeps_its_id_its_summary_and_the_branchs_settings(sqlite_server):
    lake = sqlite_server
    table = create(lake, 1)
    stale = append(lake, 2, 3, checkpoint="7")
    table.append(orders(4))
    head = table.current_snapshot().snapshot_id
    main = {"ref-name": "main", "type": "branch", "snapshot-id": head, "min-snapshots-to-keep": 9}
    ok(lake.commit([{"action": "set-snapshot-ref", **main}]))
    metadata = ok(send(lake, stale))["metadata"]
    snapshot = metadata["snapshots"][-1]
    assert (snapshot["snapshot-id"], snapshot["parent-snapshot-id"]) == (
        snapshot_of(stale)["snapshot-id"],
        head,
    )
    assert snapshot["summary"].keys() == snapshot_of(stale)["summary"].keys()
    assert [snapshot["summary"][key] for key in ("checkpoint", "added-records", "total-records")] == [
        "7",
        "2",
        "4",
    ]
    assert metadata["refs"]["main"]["min-snapshots-to-keep"] == 9
    assert "has its snapshot already" in error(send(lake, stale), 409)
    assert amounts(lake) == [1, 2, 3, 4]


def test_a_group_has_one_metadata_file_and_an_event_for_each_append(lake):
    create(lake, 1)
    bodies = [append(lake, *[number] * number) for number in (2, 3, 4)]
    before = metadata_files(lake, "*.json")
    calls = [partial(send, lake, body, **{"x-request-id": f"r{place}"}) for place, body in enumerate(bodies)]
    (location,) = {ok(reply)["metadata-location"] for reply in together(lake, *calls)}
    assert len(metadata_files(lake, "*.json") - before) == 2  # the other is the property's
    logged = [entry["metadata-file"] for entry in lake.load()["metadata"]["metadata-log"]]
    assert len(logged) == len(set(logged)) == len(before) + 1
    events = lake.events("lakepact.table.updated")[-3:]
    assert [event["requestid"] for event in events] == ["r0", "r1", "r2"]
    assert [event["data"]["previous_metadata_location"] for event in events] == [
        logged[-1],
        location,
        location,
    ]
    assert [[(c["snapshot_id"], c["rows_added"]) for c in event["data"]["changes"]] for event in events] == [
        [(snapshot_of(body)["snapshot-id"], rows)] for rows, body in enumerate(bodies, 2)
    ]
    table = lake.catalog.load_table(NAME)
    assert [len(table.scan(snapshot_id=each.snapshot_id).to_arrow()) for each in table.snapshots()] == [
        1,
        3,
        6,
        10,
    ]


def test_a_refused_append_fails_alone(lake):
    create(lake, 1)
    lake.apply(PROMISED)
    bodies = [append(lake, amount) for amount in (2, -3, 4, 5)]
    lists = metadata_files(lake, "snap-*")
    replies = together(lake, *bodies)
    assert [reply.status_code for reply in replies] == [200, 403, 200, 200]
    assert amounts(lake) == [1, 2, 4, 5]
    assert len(lake.events("lakepact.commit.refused")) == 1
    assert len(metadata_files(lake, "snap-*") - lists) == 2  # those of the two that were rebased


def test_an_append_is_judged_with_the_rows_of_those_before_it(sqlite_server):
    lake = sqlite_server
    create(lake, 1)
    unique = PROMISED.replace("integer}", "integer, unique: true}")
    lake.apply(unique, sla=terms(uniqueness="commit"))
    keys_and_amounts = [(2, 2), (2, 3), (4, -4), (4, 5)]  # the last repeats only a key that is refused
    replies = together(lake, *(append(lake, amount, first=key) for key, amount in keys_and_amounts))
    assert [reply.status_code for reply in replies] == [200, 403, 403, 200]
    assert violated_rules(replies[1]) != violated_rules(replies[2])
    assert amounts(lake) == [1, 2, 5]


@pytest.mark.filterwarnings("ignore:Delete operation did not match")
def test_a_key_stops_two_overwrites_that_both_found_nothing_to_delete(sqlite_server):
    lake = sqlite_server
    create(lake, 1)
    lake.apply(PROMISED.replace("integer}", "integer, unique: true}"), sla=terms(uniqueness="commit"))
    bodies = [prepared(lake, lambda table: table.overwrite(orders(7, first=7), "id = 7")) for _ in range(2)]
    assert [reply.status_code for reply in together(lake, *bodies)] == [200, 403]
    assert amounts(lake) == [1, 7]


def test_a_rebased_append_has_its_failing_rows_quarantined(sqlite_server):
    lake = sqlite_server
    create(lake, 1)
    lake.apply(PROMISED, sla=terms(onViolation="quarantine"))
    for reply in together(lake, append(lake, 2), append(lake, 3, -3), append(lake, 4)):
        ok(reply)
    assert (amounts(lake), amounts(lake, QUARANTINE)) == ([1, 2, 3, 4], [-3])


def test_a_request_that_is_sent_twice_is_committed_once(lake):
    create(lake, 1)
    twice = partial(send, lake, append(lake, 2), **{"idempotency-key": str(uuid.uuid4())})
    replies = [*together(lake, append(lake, 3), twice, twice), *together(lake, append(lake, 4), twice)]
    assert len({ok(replies[place])["metadata-location"] for place in (1, 2, 4)}) == 1
    assert amounts(lake) == [1, 2, 3, 4]


def test_a_group_whose_transaction_fails_tells_every_writer_and_commits_none(sqlite_server):
    lake = sqlite_server
    create(lake, 1)
    bodies = [append(lake, 2), append(lake, 3)]
    outcomes = [mock.DEFAULT, mock.DEFAULT, OperationalError("", None, OSError())]
    with mock.patch.object(
        commit_events, "record_commit", wraps=commit_events.record_commit, side_effect=outcomes
    ):
        replies = together(lake, *bodies)
    assert [reply.json()["error"]["type"] for reply in replies] == ["CommitStateUnknownException"] * 2
    assert amounts(lake) == [1]


def test_each_append_in_a_group_needs_its_own_grant(tmp_path, provider):
    with secured(tmp_path, provider) as lake:
        create(lake, 1)
        reader = lake.user("bob")
        lake.grant("read", "table:sales.orders", "bob")
        replies = together(lake, partial(send, reader, append(lake, 2)), append(lake, 3), append(lake, 4))
        assert [reply.status_code for reply in replies] == [403, 200, 200]
        assert amounts(lake) == [1, 3, 4]


def roll_back(lake, table):
    table.manage_snapshots().rollback_to_snapshot(table.snapshots()[0].snapshot_id).commit()


def append_and_undo(lake, table):
    head = table.current_snapshot().snapshot_id
    table.append(orders(7))
    table.manage_snapshots().rollback_to_snapshot(head).commit()


def replace_table(lake, table):
    ok(lake.commit([{"action": "remove-snapshot-ref", "ref-name": "main"}]))
    table.refresh().append(orders(7))


def expire_parent(lake, table):
    parent = table.current_snapshot().snapshot_id
    table.append(orders(7))
    ok(lake.commit([{"action": "remove-snapshots", "snapshot-ids": [parent]}]))


def change_schema(lake, table):
    table.update_schema().delete_column("note").commit()
    table.append(orders(7).drop_columns("note"))


@pytest.mark.parametrize(
    ("happens", "reason"),
    [
        (roll_back, "rolled back or replaced"),
        (append_and_undo, "rolled back or replaced"),
        (replace_table, "rolled back or replaced"),
        (expire_parent, "parent snapshot has expired"),
        (change_schema, "the schema has changed"),
        (lambda lake, _: lake.write(operation="replace"), "has replaced files"),
        (lambda _, table: table.append(orders(7), {"flink.job-id": "j"}), "same streaming job"),
    ],
)
def test_an_append_is_not_rebased_over_what_its_writer_must_see(sqlite_server, happens, reason):
    lake = sqlite_server
    table = create(lake, 1)
    table.append(orders(2))
    stale = append(lake, 3, **{"flink.job-id": "j"})
    happens(lake, table)
    head = lake.load()["metadata"]["current-snapshot-id"]
    assert reason in error(send(lake, stale), 409)
    assert [reply.status_code for reply in together(lake, stale, stale)] == [409, 409]
    assert lake.load()["metadata"]["current-snapshot-id"] == head


def test_appends_that_began_after_a_rollback_are_rebased_until_the_next_one(sqlite_server):
    lake = sqlite_server
    table = create(lake, 1)
    append_and_undo(lake, table)
    bodies = [append(lake, amount) for amount in (2, 3, 4)]
    assert [reply.status_code for reply in together(lake, *bodies[:2])] == [200, 200]
    assert amounts(lake) == [1, 2, 3]
    roll_back(lake, table.refresh())
    assert "rolled back or replaced" in error(send(lake, bodies[2]), 409)


def test_an_append_is_rebased_over_a_delete_another_job_and_another_branch(sqlite_server):
    lake = sqlite_server
    table = create(lake, 1, 2)
    stale = append(lake, 3, **{"flink.job-id": "j"})
    table.append(orders(9), branch="audit")
    ok(send(lake, stale))
    stale = append(lake, 4, **{"flink.job-id": "j"})
    table.refresh().delete("amount = 1")
    table.append(orders(5), {"flink.job-id": "other"})
    ok(send(lake, stale))
    assert amounts(lake) == [2, 3, 4, 5]


@pytest.mark.parametrize("operation", [None, "append"])
@pytest.mark.parametrize(
    "write", [lambda table: table.delete("amount = 1"), lambda table: table.delete("id > 0")]
)
def test_only_added_files_are_rebased_whatever_the_summary_says(sqlite_server, write, operation):
    lake = sqlite_server
    table = create(lake, 1, 2)
    stale = prepared(lake, write)
    snapshot_of(stale)["summary"] |= {"operation": operation} if operation else {}
    table.append(orders(3))
    assert ("more than add data files" if operation else "branch main has changed") in error(
        send(lake, stale), 409
    )
    assert amounts(lake) == [1, 2, 3]


def test_an_append_whose_list_is_damaged_does_not_spoil_its_group(sqlite_server):
    lake = sqlite_server
    create(lake, 1)
    bodies = [append(lake, amount) for amount in (2, 3, 4, 5)]
    damaged, lost = (Path(snapshot_of(body)["manifest-list"].removeprefix("file://")) for body in bodies[1:3])
    damaged.write_bytes(b"Obj")
    lost.unlink()
    replies = together(lake, *bodies)
    assert "not a valid Avro file" in error(replies[1], 409)
    assert "does not exist" in error(replies[2], 409)
    assert amounts(lake) == [1, 2, 5]


def test_an_unexpected_error_in_one_append_does_not_fail_the_others(sqlite_server):
    lake = sqlite_server
    create(lake, 1)
    bodies = [append(lake, 2), append(lake, 3, unlucky="yes"), append(lake, 4)]

    def read_manifest(self, own, append, original=Rebaser._read_manifest):
        if "unlucky" in append.snapshot["summary"]:
            raise RuntimeError
        original(self, own, append)

    with mock.patch.object(Rebaser, "_read_manifest", read_manifest):
        assert [reply.status_code for reply in together(lake, *bodies)] == [200, 500, 200]
    assert amounts(lake) == [1, 2, 4]


def test_appends_through_two_servers_all_succeed(lake, tmp_path):
    create(lake)
    bodies = [append(lake, number) for number in range(24)]
    with (
        in_thread(tmp_path, database_url=lake.settings.database_url, workers=False) as other,
        ThreadPoolExecutor(8) as pool,
    ):
        list(pool.map(lambda number: ok(send((lake, other)[number % 2], bodies[number])), range(24)))
    assert amounts(lake) == list(range(24))


def test_appends_wait_for_a_commit_that_has_taken_a_turn_until_it_expires(lake, monkeypatch):
    create(lake, 1)
    warehouse = lake.container.warehouses.find("default")
    first, second = (Turn(lake.container.database, warehouse, [("sales", "orders")]) for _ in range(2))
    monkeypatch.setattr(turns, "TURN_SECONDS", 60)
    first.give_way()
    first.wait()
    with pytest.raises(ConcurrentModificationError):
        second.give_way()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(send, lake, append(lake, 2))
        with pytest.raises(TimeoutError):
            waiting.result(0.3)
        first.close()
        ok(waiting.result())
    second.give_way()
    monkeypatch.setattr(turns, "TURN_SECONDS", 0.2)
    second.wait()  # and is never closed, as if its process had crashed
    ok(send(lake, append(lake, 3)))


def test_commits_that_wait_for_one_table_leave_threads_and_room_for_others(sqlite_server, monkeypatch):
    lake = sqlite_server
    lake.create()
    lake.create("sales.other")
    monkeypatch.setattr(commit_queue, "MAX_WAITING", 71)  # more than there are threads
    change = [{"action": "set-properties", "updates": {"a": "b"}}]
    with (
        mock.patch.object(commit_queue, "_wait", wraps=commit_queue._wait) as arrived,
        ThreadPoolExecutor(71) as pool,
    ):
        with held(lake, NAME):
            waiting = [pool.submit(lake.commit, change)]
            eventually(lambda: arrived.await_count == 1)
            waiting += [pool.submit(lake.commit, change) for _ in range(70)]
            eventually(lambda: arrived.await_count == 71)
            ok(lake.commit(change, "sales.other"))
            assert "Too many commits are waiting for this table" in error(lake.commit(change), 429)
        assert {future.result().status_code for future in waiting} == {200}


def test_a_commit_that_waits_too_long_is_not_made(sqlite_server, monkeypatch):
    lake = sqlite_server
    create(lake, 1)
    bodies = [append(lake, 2), append(lake, 3)]
    monkeypatch.setattr(commit_queue, "WAIT_SECONDS", 0.2)
    with (
        mock.patch.object(commit_queue, "_wait", wraps=commit_queue._wait) as arrived,
        ThreadPoolExecutor(1) as pool,
    ):
        with held(lake, NAME):
            first = pool.submit(send, lake, bodies[0])
            eventually(lambda: arrived.await_count == 1)
            error(send(lake, bodies[1]), 503)
        ok(first.result())
    assert amounts(lake) == [1, 2]
