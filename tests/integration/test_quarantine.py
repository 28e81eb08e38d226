"""With `onViolation: quarantine`, a batch's good rows land and the others are set aside."""

from datetime import UTC, date, datetime
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from pyiceberg.exceptions import ForbiddenError
from pyiceberg.transforms import BucketTransform, DayTransform
from pyiceberg.types import LongType, StringType

from lakepact_common.durations import DAY
from tests.support import identity, lakes
from tests.support.lakes import error, ok
from tests.support.maintenance import files, maintain
from tests.support.orders import NAME, PROMISED, QUARANTINE, SCHEMA, amounts, caught_up, create, orders, terms
from tests.support.services import eventually
from tests.support.workers import run_workers

QUARANTINING = terms(onViolation="quarantine")


def quarantining(lake, *first_amounts, **options):
    table = create(lake, *first_amounts, **options)
    lake.apply(PROMISED, sla=QUARANTINING)
    return table


def replay(lake, *options):
    result = lake.cli("table", "replay", NAME, *options, "--json").json
    return result["rows_replayed"], result["rows_left"]


@pytest.mark.parametrize("version", ["1", "2"])
def test_good_rows_land_under_the_writers_own_snapshot(lake, version):
    table = quarantining(lake, 1, properties={"format-version": version})
    transaction = table.transaction()
    transaction.append(orders(2, -3, 4, first=2), snapshot_properties={"job.checkpoint": "7"})
    written = transaction._updates[0].snapshot
    transaction.commit_transaction()

    assert (amounts(lake), amounts(lake, QUARANTINE)) == ([1, 2, 4], [-3])
    snapshot = table.refresh().current_snapshot()
    assert snapshot.snapshot_id == written.snapshot_id
    assert snapshot.summary.additional_properties.keys() == written.summary.additional_properties.keys()
    assert [snapshot.summary[key] for key in ("job.checkpoint", "added-records", "total-records")] == [
        "7",
        "2",
        "3",
    ]
    sizes = [task.file.file_size_in_bytes for task in table.scan().plan_files()]
    assert int(snapshot.summary["total-files-size"]) == sum(sizes)
    (row,) = lake.catalog.load_table(QUARANTINE).scan().to_arrow().to_pylist()
    assert abs((datetime.now(UTC) - row.pop("_lakepact_quarantined_at")).total_seconds()) < 600
    assert row == {
        "id": 3,
        "amount": -3,
        "note": "n",
        "_lakepact_rule": "value-too-small",
        "_lakepact_column": "amount",
        "_lakepact_snapshot_id": written.snapshot_id,
    }
    (event,) = lake.events("commit.quarantined")
    assert [event["data"][key] for key in ("quarantine", "rows_committed", "rows_quarantined")] == [
        QUARANTINE,
        2,
        1,
    ]
    assert lake.events("table.updated", table=NAME)[-1]["data"]["changes"][0]["rows_added"] == 2
    assert lake.events("commit.refused") == []


def test_duckdb_inserts_and_creates_are_split(sqlite_server):
    sqlite_server.apply(PROMISED, sla=QUARANTINING)
    duck = sqlite_server.duckdb()
    duck.execute("CREATE SCHEMA lake.sales")
    duck.execute(
        "CREATE TABLE lake.sales.orders AS SELECT range AS id, range::DOUBLE - 1 AS amount FROM range(3)"
    )
    duck.execute(
        "BEGIN; INSERT INTO lake.sales.orders VALUES (3, -2), (4, 5); INSERT INTO lake.sales.orders VALUES (5, -3); COMMIT"
    )
    assert (amounts(sqlite_server), amounts(sqlite_server, QUARANTINE)) == ([0, 1, 5], [-3, -2, -1])


def test_several_snapshots_in_one_commit_are_split_even_if_their_manifests_are_merged(sqlite_server):
    merging = {"commit.manifest-merge.enabled": "true", "commit.manifest.min-count-to-merge": "3"}
    table = quarantining(sqlite_server, 1, properties=merging)
    with table.transaction() as transaction:
        for batch in (orders(2, -2), orders(-3), orders(4), orders(5, -5)):
            transaction.append(batch)
    assert (amounts(sqlite_server), amounts(sqlite_server, QUARANTINE)) == ([1, 2, 4, 5], [-5, -3, -2])
    table.refresh()
    in_each = [
        sorted(table.scan(snapshot_id=item.snapshot_id).to_arrow()["amount"].to_pylist())
        for item in table.snapshots()
    ]
    assert in_each == [[1], [1, 2], [1, 2], [1, 2, 4], [1, 2, 4, 5]]
    assert [int(item.summary["total-records"]) for item in table.snapshots()] == list(map(len, in_each))
    assert maintain(sqlite_server, "compact")["new_files"] == 1
    assert amounts(sqlite_server) == [1, 2, 4, 5]


def test_an_append_is_split_although_java_forgets_the_partition_values_of_a_dropped_column(
    sqlite_server, java
):
    def run(command, **arguments):
        return java.run(sqlite_server, NAME, command, **arguments)

    table = create(sqlite_server, properties={"commit.manifest.min-count-to-merge": "3"})
    run("add_partition_field", column="note", transform="identity")
    for number in (1, 2):
        run("append", rows=[{"id": number, "amount": 1.0, "note": "n"}])
    run("remove_partition_field", name="note")
    run("drop_column", column="note")
    sqlite_server.apply(PROMISED, sla=QUARANTINING)
    run("append", rows=[{"id": 3, "amount": 3.0}, {"id": 4, "amount": -4.0}])
    assert table.refresh().current_snapshot().summary["manifests-replaced"] == "2"
    assert (sorted(row["id"] for row in run("rows")), amounts(sqlite_server, QUARANTINE)) == ([1, 2, 3], [-4])


def test_a_row_with_a_failing_nested_value_is_quarantined_once(sqlite_server):
    rows = pa.Table.from_pylist(
        [
            {"id": 1, "tags": ["ok"], "customer": {"country": "FR"}},
            {"id": 2, "tags": ["", "ok", ""], "customer": {"country": None}},
            {"id": 3, "tags": None, "customer": None},
        ]
    )
    sqlite_server.catalog.create_namespace("sales")
    table = sqlite_server.catalog.create_table(NAME, rows.schema)
    promised = """
    - {name: tags, logicalType: array, items: {logicalType: string, logicalTypeOptions: {minLength: 1}}}
    - {name: customer, logicalType: object, properties: [{name: country, required: true}]}
    """
    sqlite_server.apply(promised, sla=QUARANTINING)
    table.append(rows)
    assert table.refresh().scan().to_arrow().to_pylist() == rows.take([0, 2]).to_pylist()
    (held,) = sqlite_server.catalog.load_table(QUARANTINE).scan().to_arrow().to_pylist()
    assert {key: held[key] for key in rows.schema.names} == rows.to_pylist()[1]
    failures = set(zip(held["_lakepact_rule"].split(","), held["_lakepact_column"].split(","), strict=True))
    assert failures == {("value-too-short", "tags.element"), ("null-values", "customer.country")}


def test_a_commit_that_cannot_be_split_safely_is_refused_with_the_reason(sqlite_server):
    table = quarantining(sqlite_server, 1, 2)
    before = files(table)
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "audit").commit()
    table.append(orders(-1, 3), branch="audit")
    audited = table.refs()["audit"].snapshot_id
    for attempt, reason in (
        (lambda: table.upsert(orders(-1), ["id"]), "only an append can be split"),
        (lambda: table.overwrite(orders(5, -1)), "only an append can be split"),
        (
            lambda: sqlite_server.duckdb().execute("UPDATE lake.sales.orders SET amount = -1 WHERE id = 1"),
            "only an append",
        ),
        (lambda: table.manage_snapshots().set_current_snapshot(audited).commit(), "written earlier"),
    ):
        with pytest.raises(
            (ForbiddenError, duckdb.Error), match=f"cannot be quarantined, because .*{reason}"
        ):
            attempt()
        table.refresh()
    with pytest.raises(ForbiddenError, match="column-dropped"):
        table.update_schema().delete_column("amount").commit()
    assert amounts(sqlite_server) == [1, 2]
    assert not sqlite_server.catalog.table_exists(QUARANTINE)
    assert before <= files(table)


def test_a_table_of_that_name_which_is_not_the_quarantine_is_left_alone(sqlite_server):
    table = quarantining(sqlite_server, 1)
    create(sqlite_server, 9, name=QUARANTINE)
    with pytest.raises(ForbiddenError, match="another table has the name"):
        table.append(orders(2, -1))
    assert "is not the quarantine" in sqlite_server.cli("table", "replay", NAME).err
    assert (amounts(sqlite_server), amounts(sqlite_server, QUARANTINE)) == ([1], [9])


@pytest.mark.parametrize(
    ("promised", "quality", "rule"),
    [
        ("- {name: note, quality: [{metric: nullValues, mustBeLessThan: 2}]}", "[]", "null-values"),
        ("", "[{metric: rowCount, mustBeGreaterThan: 2}]", "row-count"),
    ],
)
def test_a_tolerance_or_a_row_count_that_still_fails_is_refused(sqlite_server, promised, quality, rule):
    table = create(sqlite_server)
    sqlite_server.apply(PROMISED + promised, quality=quality, sla=QUARANTINING)
    with pytest.raises(ForbiddenError, match=rf"\[{rule}\][^$]*even without the rows") as refusal:
        table.append(orders(1, 2, -1, note=None))
    assert "value-too-small" not in str(refusal.value)
    assert len(list((sqlite_server.data / "warehouse").rglob("*.parquet"))) == 1  # the writer's own
    table.append(pa.concat_tables([orders(1, 2, 3), orders(-1, -2, note=None)]))
    assert (amounts(sqlite_server), amounts(sqlite_server, QUARANTINE)) == ([1, 2, 3], [-2, -1])


def test_every_contract_on_the_table_must_allow_the_quarantine(sqlite_server):
    table = quarantining(sqlite_server, 1)
    sqlite_server.apply("- {name: amount, logicalTypeOptions: {maximum: 10}}", id="strict")
    with pytest.raises(ForbiddenError, match="No row was quarantined, because the commit also breaks"):
        table.append(orders(2, -1, 11))
    table.append(orders(2, -1))
    assert (amounts(sqlite_server), amounts(sqlite_server, QUARANTINE)) == ([1, 2], [-1])


def test_repaired_rows_are_replayed_exactly_once_into_their_partitions(lake):
    schema = SCHEMA.append(pa.field("day", pa.date32()))
    lake.catalog.create_namespace("sales")
    table = lake.catalog.create_table(NAME, schema)
    table.update_spec().add_field("day", DayTransform(), "d").add_field(
        "id", BucketTransform(4), "b"
    ).commit()
    lake.apply(PROMISED, sla=QUARANTINING)
    days = pa.array([date(2026, 1, day) for day in (1, 2, 3, 4)])
    table.append(orders(1, -2, -3, -4).append_column("day", days))
    assert replay(lake) == (0, 3)

    lake.duckdb().execute(f"UPDATE lake.{QUARANTINE} SET amount = -amount WHERE id IN (2, 3)")
    assert (replay(lake, "--dry-run"), amounts(lake)) == ((2, 1), [1])
    assert [replay(lake), replay(lake)] == [(2, 1), (0, 1)]
    assert (amounts(lake), amounts(lake, QUARANTINE)) == ([1, 2, 3], [-4])
    for row in (2, 3):  # a wrong partition value would prune the row's file away
        assert table.refresh().scan(f"id = {row} AND day = '2026-01-0{row}'").to_arrow()[
            "amount"
        ].to_pylist() == [row]

    lake.apply(PROMISED.replace("minimum: 0", "minimum: -10"), sla=QUARANTINING, version="2.0.0")
    assert replay(lake) == (1, 0)
    assert (amounts(lake), amounts(lake, QUARANTINE)) == ([-4, 1, 2, 3], [])


def test_a_replay_that_loses_a_race_moves_nothing(sqlite_server, monkeypatch):
    quarantining(sqlite_server, 1).append(orders(-2, -3, first=2))
    sqlite_server.duckdb().execute(f"UPDATE lake.{QUARANTINE} SET amount = 2 WHERE id = 2")
    pipeline = type(sqlite_server.container.pipeline)
    commit = pipeline.commit

    def after_a_rival(*arguments):
        monkeypatch.setattr(pipeline, "commit", commit)
        assert ok(sqlite_server.manage("POST", f"tables/{NAME}/replay", {}))["rows_replayed"] == 1
        return commit(*arguments)

    monkeypatch.setattr(pipeline, "commit", after_a_rival)
    assert "Try again" in error(sqlite_server.manage("POST", f"tables/{NAME}/replay", {}), 409)
    assert (amounts(sqlite_server), amounts(sqlite_server, QUARANTINE)) == ([1, 2], [-3])


def test_the_quarantine_follows_the_schema_of_its_table(sqlite_server):
    table = quarantining(sqlite_server, 1)
    table.append(orders(-2, first=2, note="old"))
    table.update_schema().rename_column("note", "remark").add_column("extra", LongType()).commit()
    sqlite_server.catalog.load_table(QUARANTINE).update_schema().add_column("ticket", StringType()).commit()
    table.append(pa.table({"id": [3], "amount": [-3.0], "remark": ["new"], "extra": [7]}))
    held = sqlite_server.catalog.load_table(QUARANTINE).scan(
        selected_fields=("id", "remark", "extra", "ticket")
    )
    expected = [{"id": 2, "remark": "old", "extra": None}, {"id": 3, "remark": "new", "extra": 7}]
    assert held.to_arrow().sort_by("id").to_pylist() == [row | {"ticket": None} for row in expected]

    table.update_schema().rename_column("remark", "comment").commit()
    sqlite_server.apply("- {name: id}", sla=QUARANTINING, version="2.0.0")
    assert replay(sqlite_server) == (2, 0)
    assert table.refresh().scan().to_arrow().sort_by("id")["comment"].to_pylist() == ["n", "old", "new"]


def test_rows_from_before_a_rebuild_with_other_field_ids_are_kept_apart(sqlite_server):
    create(sqlite_server, 1)
    sqlite_server.apply(PROMISED, sla=terms(onViolation="quarantine", rebuildWindow="1h"))
    sqlite_server.catalog.load_table(NAME).append(orders(-1))
    sqlite_server.catalog.drop_table(NAME)
    reordered = orders(2, -2).select(["note", "amount", "id"])
    rebuilt = sqlite_server.catalog.create_table(NAME, reordered.schema)
    with pytest.raises(ForbiddenError, match="leave the rebuilt table empty"):
        rebuilt.append(reordered.slice(1))
    rebuilt.append(reordered)
    _, current, earlier = (".".join(name) for name in sqlite_server.catalog.list_tables("sales"))
    assert [amounts(sqlite_server, name) for name in (NAME, current, earlier)] == [[2], [-2], [-1]]


def test_a_table_that_is_renamed_in_during_a_rebuild_is_split_too(sqlite_server):
    create(sqlite_server, 1)
    sqlite_server.apply(PROMISED, sla=terms(onViolation="quarantine", rebuildWindow="1h"))
    create(sqlite_server, 2, -2, name="sales.new")
    sqlite_server.catalog.drop_table(NAME)
    sqlite_server.catalog.rename_table("sales.new", NAME)
    assert (amounts(sqlite_server), amounts(sqlite_server, QUARANTINE)) == ([2], [-2])


def rebuild(lake, rows):
    lake.catalog.drop_table(NAME)
    lake.catalog.create_table(NAME, rows.schema).append(rows)


def test_a_row_that_each_rebuild_quarantines_again_is_replayed_once(sqlite_server):
    create(sqlite_server, 1)
    sqlite_server.apply(PROMISED, sla=terms(onViolation="quarantine", rebuildWindow="1h"))
    for _ in range(3):
        rebuild(sqlite_server, orders(1, -2))
    sqlite_server.duckdb().execute(f"UPDATE lake.{QUARANTINE} SET amount = 2")
    assert [replay(sqlite_server) for _ in range(2)] == [(1, 2), (0, 2)]
    assert amounts(sqlite_server) == [1, 2]

    sqlite_server.duckdb().execute(f"UPDATE lake.{QUARANTINE} SET _lakepact_quarantined_at = now()")
    assert replay(sqlite_server) == (2, 0)


def test_a_rebuild_quarantines_only_the_failing_rows_that_are_new(sqlite_server):
    create(sqlite_server, -1, 2)
    sqlite_server.apply(
        PROMISED, sla=terms(onViolation="quarantine", rebuildWindow="1h", existingData="ignore")
    )
    rebuild(sqlite_server, orders(-1, 2, -9))
    assert (amounts(sqlite_server), amounts(sqlite_server, QUARANTINE)) == ([-1, 2], [-9])


def test_a_replay_before_any_row_was_quarantined_moves_nothing(sqlite_server):
    quarantining(sqlite_server, 1)
    assert replay(sqlite_server) == (0, 0)


def test_the_quarantine_is_renamed_with_its_table(sqlite_server):
    quarantining(sqlite_server, 1).append(orders(-2))
    sqlite_server.step("terminate")
    sqlite_server.catalog.rename_table(NAME, "sales.sold")
    assert sqlite_server.cli("table", "replay", "sales.sold", "--json").json["rows_replayed"] == 1
    assert [name[-1] for name in sqlite_server.catalog.list_tables("sales")] == ["sold", "sold__quarantine"]


def test_the_quarantine_of_a_dropped_table_makes_way_for_that_of_the_next(sqlite_server):
    quarantining(sqlite_server, 1).append(orders(-2))
    sqlite_server.step("override", reason="A fresh start.")
    sqlite_server.catalog.drop_table(NAME)
    table = create(sqlite_server)
    assert replay(sqlite_server) == (0, 0)
    table.append(orders(3, -4))
    _, current, earlier = (".".join(name) for name in sqlite_server.catalog.list_tables("sales"))
    assert [amounts(sqlite_server, name) for name in (NAME, current, earlier)] == [[3], [-4], [-2]]


def test_rows_past_their_retention_are_deleted(database_url, tmp_path):
    with lakes.in_thread(tmp_path, database_url=database_url, workers=False) as lake:
        table = create(lake, 1)
        lake.apply(PROMISED, sla=terms(onViolation="quarantine", quarantineRetention="3d"))
        table.append(orders(-1))
        held = lake.catalog.load_table(QUARANTINE)
        (first,) = (Path(task.file.file_path.removeprefix("file://")) for task in held.scan().plan_files())
        run_workers(lake)
        lake.clock.ahead = 2 * DAY
        table.append(orders(-2))
        for days, left in ((2.9, [-2, -1]), (3.1, [-2]), (5.1, [])):
            lake.clock.ahead = days * DAY
            run_workers(lake)
            assert sorted(held.refresh().scan().to_arrow()["amount"].to_pylist()) == left
        assert not first.exists()
        assert table.refresh().scan().count() == 1


def test_both_sides_are_told_once_for_a_burst_with_counts_and_without_values(lake, receiver):
    table = create(lake)
    support = f"[{{channel: owner, tool: webhook, url: '{receiver.url}/owner'}}]"
    lake.apply(PROMISED, sla=QUARANTINING, support=support)
    lake.step("sign", consumer="finance", notify=f"{receiver.url}/signer")
    for size in (1, 2, 3):
        table.append(orders(5, *[-123456] * size, note="private"))
    for side in ("owner", "signer"):
        eventually(lambda side=side: len(_quarantine_alerts(receiver, side)) == 1)
    caught_up(lake)
    lake.clock.ahead = 1000
    for side in ("owner", "signer"):
        eventually(lambda side=side: len(_quarantine_alerts(receiver, side)) == 2)
        first, burst = _quarantine_alerts(receiver, side)
        assert f"Rows committed: 1. Rows moved to {QUARANTINE}: 1." in first["detail"]
        assert f"Rows committed: 2. Rows moved to {QUARANTINE}: 5." in burst["detail"]
        assert "2 more commits" in burst["title"]
    published = str(lake.events()) + str([request.body for request in receiver.requests])
    assert "private" not in published
    assert "-123456" not in published


def _quarantine_alerts(receiver, path):
    return [request.json["data"]["alert"] for request in receiver.at(path, "commit.quarantined")]


@pytest.mark.parametrize("authorizer", ["built-in", "openfga", "cedar"])
def test_the_quarantine_has_the_readers_and_tags_of_its_table(provider, tmp_path, request, authorizer):
    settings = identity.authorizer(authorizer, request)
    with identity.secured(tmp_path, provider, **settings) as root:
        quarantining(root, 1)
        alice, bob, carol = map(root.user, ("alice", "bob", "carol"))
        root.grant("write", NAME, "bob")
        root.grant("describe", NAME, "carol")
        ok(root.manage("POST", "tags", {"on": f"{NAME}.note", "add": ["pii"]}))
        bob.catalog.load_table(NAME).append(orders(2, -2))
        root.grant("read", NAME, "alice")

        assert amounts(alice, QUARANTINE) == [-2]
        assert "lacks 'read'" in error(carol.iceberg("GET", carol.path(QUARANTINE)), 403)
        assert "lacks 'write'" in error(alice.manage("POST", f"tables/{NAME}/replay", {}), 403)
        assert "lacks 'own'" in error(bob.iceberg("DELETE", bob.path(QUARANTINE)), 403)
        columns = ok(alice.manage("GET", f"tables/{QUARANTINE}"))["columns"]
        assert [column["name"] for column in columns if column["tags"] == ["pii"]] == ["note"]
        assert QUARANTINE in [table["name"] for table in ok(alice.manage("GET", "tables?tag=pii"))["tables"]]
        root.revoke("read", NAME, "alice")
        eventually(lambda: alice.iceberg("GET", alice.path(QUARANTINE)).status_code == 404)
