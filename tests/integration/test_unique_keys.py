"""`uniqueness: commit` refuses a duplicate key, and both kinds of check read only the files that could hold one."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.exceptions import CommitFailedException, ForbiddenError
from pyiceberg.transforms import BucketTransform

from tests.support import lakes
from tests.support.lakes import ok, violated_rules
from tests.support.orders import NAME, SCHEMA, amounts, create, let_in, orders, terms
from tests.support.snapshots import Writer
from tests.support.workers import states

UNIQUE = "- {name: id, unique: true}"
AT_COMMIT = terms(uniqueness="commit")


def with_ids(*ids, note="n"):
    return pa.table([list(ids), [1.0] * len(ids), [note] * len(ids)], schema=SCHEMA)


def refused(rule="duplicate-values"):
    return pytest.raises(ForbiddenError, match=rule)


def lose_files(table, row_filter="true"):
    """A check that opens one of these files can no longer pass."""
    for task in table.scan(row_filter).plan_files():
        Path(task.file.file_path.removeprefix("file://")).unlink()


def was_proven(lake):
    return lake.events("table.updated")[-1]["data"]["unchecked"] == []


def test_a_duplicate_is_refused_within_a_batch_and_against_the_table(lake):
    table = create(lake, 1, 2)
    lake.apply(UNIQUE, sla=AT_COMMIT)
    for ids in ((3, 3), (3, 2)):
        with refused():
            table.append(with_ids(*ids))
    (latest,) = lake.cli("refusal", "list", "--json").json
    assert [
        row["values"]["id"]
        for row in lake.cli("refusal", "show", latest["id"], "--rows", "--json").json["rows"]
    ] == [2]
    table.append(with_ids(3, None, None))
    assert len(amounts(lake)) == 5
    assert lake.events("table.updated")[-1]["data"]["checked_after"] == []


def test_updates_deletes_and_compaction_add_no_duplicate(sqlite_server):
    lake = sqlite_server
    table = create(lake, 1, 2, 3)
    lake.apply(UNIQUE, sla=AT_COMMIT)
    table.upsert(orders(7, 8, first=3), ["id"])
    with lake.duckdb() as duck:
        duck.execute("UPDATE lake.sales.orders SET amount = 9 WHERE id = 1")
        duck.execute("DELETE FROM lake.sales.orders WHERE id = 2")
        duck.execute("INSERT INTO lake.sales.orders VALUES (2, 5, 'back')")
        for statement in (
            "UPDATE lake.sales.orders SET id = 2 WHERE id = 1",
            "INSERT INTO lake.sales.orders (id) VALUES (1)",
        ):
            with pytest.raises(Exception, match="duplicate-values"):
                duck.execute(statement)
    assert amounts(lake) == [5, 7, 8, 9]
    table.refresh().overwrite(table.scan().to_arrow())
    assert was_proven(lake)


def test_an_upsert_by_equality_delete_passes_and_removing_the_delete_does_not(sqlite_server):
    lake = sqlite_server
    create(lake)
    lake.apply(UNIQUE, sla=AT_COMMIT)
    writer = Writer(lake)
    old = writer.manifest(writer.file({"id": [1, 2]}))
    ok(writer.commit(old))
    new, deletes = (
        writer.manifest(writer.file({"id": [2]})),
        writer.manifest(writer.equality_deletes({"id": [2]})),
    )
    assert violated_rules(writer.commit(old, new)) == ["duplicate-values"]
    ok(writer.commit(old, new, deletes))
    assert violated_rules(writer.commit(old, new)) == ["duplicate-values"]


def test_a_compound_key_compares_all_its_columns(sqlite_server):
    table = create(sqlite_server)
    key = "[{metric: duplicateValues, mustBe: 0, arguments: {properties: [id, note]}}]"
    sqlite_server.apply("- {name: id}\n- {name: note}", quality=key, sla=AT_COMMIT)
    long = "é" * 40  # longer than the bounds that writers keep
    for ids, note in (((1, 2), f"{long}a"), ((1,), f"{long}b")):
        table.append(with_ids(*ids, note=note))
    with refused():
        table.append(with_ids(2, note=f"{long}a"))


def test_of_concurrent_writers_only_one_lands_a_key(lake):
    create(lake, 0)
    lake.apply(UNIQUE, sla=AT_COMMIT)
    start = threading.Barrier(4)

    def write(writer):
        table = lake.pyiceberg().load_table(NAME)
        start.wait()
        while True:
            try:
                table.append(with_ids(7, 100 + writer))
            except CommitFailedException:
                table.refresh()
            except ForbiddenError:
                return False
            else:
                return True

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(write, range(4))) == [False, False, False, True]
    assert len(amounts(lake)) == 3


def test_a_stale_commit_without_requirements_cannot_bring_a_key_again(sqlite_server):
    lake = sqlite_server
    create(lake)
    lake.apply(UNIQUE, sla=AT_COMMIT)
    writer = Writer(lake)
    file = writer.file({"id": [1]})
    first = writer.manifest(file)
    ok(writer.commit(first))
    assert violated_rules(writer.commit(first, writer.manifest(file))) == ["duplicate-values"]


def test_duplicates_that_were_let_in_block_no_other_key(sqlite_server):
    table = create(sqlite_server, 1, 2)
    sqlite_server.apply(UNIQUE, sla=AT_COMMIT)
    let_in(sqlite_server, table, with_ids(1))
    table.append(with_ids(3))
    table.delete("id = 2")
    with refused():
        table.append(with_ids(1))


def test_files_outside_the_new_keys_bounds_are_not_opened(idle_server):
    table = create(idle_server)
    idle_server.apply(UNIQUE, sla=AT_COMMIT)
    table.append(with_ids(10, 20))
    lose_files(table)
    table.append(with_ids(9, 21))
    assert was_proven(idle_server)
    with refused():
        table.append(with_ids(15, 15))
    table.append(with_ids(15))
    assert not was_proven(idle_server)


def test_files_in_other_buckets_are_not_opened(idle_server):
    table = create(idle_server)
    table.update_spec().add_field("id", BucketTransform(4)).commit()
    idle_server.apply(UNIQUE, sla=AT_COMMIT)
    table.append(with_ids(*range(0, 200, 2)))
    (same_bucket,) = (task.file.file_path for task in table.scan("id = 101").plan_files())
    for task in table.scan().plan_files():
        if task.file.file_path != same_bucket:
            Path(task.file.file_path.removeprefix("file://")).unlink()
    table.append(with_ids(101))
    assert was_proven(idle_server)


def test_a_bloom_filter_spares_reading_a_file(idle_server):
    table = create(idle_server)
    idle_server.apply(UNIQUE, sla=AT_COMMIT)
    file = Path(table.location().removeprefix("file://"), "imported.parquet")
    pq.write_table(with_ids(*range(0, 200, 2)), file, bloom_filter_options={"id": {"ndv": 100, "fpp": 0.001}})
    table.add_files([file.as_uri()])
    with refused():
        table.append(with_ids(100))
    with file.open("r+b") as opened:  # the first page holds the keys
        opened.write(b"PAR1" + bytes(100))
    table.refresh().append(with_ids(101))
    assert was_proven(idle_server)
    table.append(with_ids(100))
    assert not was_proven(idle_server)


def test_a_key_that_is_too_large_to_check_can_be_refused(tmp_path):
    with lakes.in_thread(tmp_path, workers=False, check_mib=0.0001) as lake:
        table = create(lake)
        lake.apply(UNIQUE, sla=terms(uniqueness="commit", unprovenData="refuse"))
        with refused("data-unproven"):
            table.append(with_ids(1))


def test_the_check_after_a_commit_reads_only_the_files_that_could_hold_its_keys(idle_server):
    lake = idle_server
    table = create(lake, 1, 2)
    lake.apply(UNIQUE)
    assert states(lake) == {"duplicate-values": "kept"}
    lose_files(table)
    table.append(with_ids(3, 4))
    table.append(with_ids(5))
    assert states(lake) == {"duplicate-values": "kept"}
    table.append(with_ids(4))
    assert states(lake) == {"duplicate-values": "breached"}


def test_a_breach_lasts_until_its_duplicates_are_gone(idle_server):
    lake = idle_server
    table = create(lake, 1, 2)
    lake.apply(UNIQUE)
    states(lake)
    for ids in ((2,), (3,)):
        table.append(with_ids(*ids))
        assert states(lake) == {"duplicate-values": "breached"}
    table.delete("id = 2")
    assert states(lake) == {"duplicate-values": "kept"}


def test_a_duplicate_among_the_rows_that_quarantine_lets_through_is_refused(sqlite_server):
    lake = sqlite_server
    table = create(lake, 1)
    promised = f"{UNIQUE}\n- {{name: amount, logicalTypeOptions: {{minimum: 0}}}}"
    lake.apply(promised, sla=terms(uniqueness="commit", onViolation="quarantine"))
    with refused():
        table.append(orders(2, -1))
    table.append(orders(-1, 2))
    assert amounts(lake) == [1, 2]


@pytest.mark.parametrize(
    "keys", [[{"a": 1, "b": None}, {"a": 1, "b": 2}], [[1, 2], [2, 1]]], ids=["struct", "list"]
)
def test_a_key_may_be_nested(sqlite_server, keys):
    rows = pa.table({"id": [*keys, None, None]})
    sqlite_server.catalog.create_namespace("sales")
    table = sqlite_server.catalog.create_table(NAME, rows.schema)
    sqlite_server.apply(UNIQUE, sla=terms(uniqueness="commit", unprovenData="refuse"))
    table.append(rows[:1])
    table.append(rows[1:])
    with refused():
        table.append(rows[:1])
