"""PyIceberg, DuckDB and Java race to append, and Java reads what the catalog has made of their snapshots."""

import itertools
from functools import partial

import pyarrow as pa
import pytest

from tests.support.java import started
from tests.support.lakes import field, schema
from tests.support.races import REBASING, race

NAME = "sales.orders"
COLUMNS = schema(field(1, "id"), field(2, "shop"))
BY_SHOP = {"fields": [{"source-id": 2, "name": "shop", "transform": "identity"}]}


class Writers:
    """Each call returns a writer of a new batch. A batch's size is its own, so its snapshot can be told from others."""

    def __init__(self, lake, java):
        self._lake, self._java, self._ids, self.batches = lake, java, itertools.count(), []

    def _rows(self):
        self.batches.append(ids := list(itertools.islice(self._ids, len(self.batches) + 2)))
        return [{"id": each, "shop": each % 2} for each in ids]

    def pyiceberg(self):
        return partial(self._lake.catalog.load_table(NAME).append, pa.Table.from_pylist(self._rows()))

    def java(self):
        return partial(self._java.run, self._lake, NAME, "append", rows=self._rows())

    def duckdb(self):
        values = ", ".join(f"({row['id']}, {row['shop']})" for row in self._rows())
        return partial(self._lake.duckdb().execute, f"INSERT INTO lake.{NAME} VALUES {values}")


def run_race(lake, *writers):
    futures, retries = race(lake, NAME, *writers)
    for future in futures:
        future.result()
    assert retries == 0


def check(lake, java, writers, deleted=()):
    """Each row is there once, with the sequence number of its snapshot and a row id from that snapshot's range."""
    metadata = lake.load(NAME)["metadata"]
    snapshots = metadata["snapshots"]
    assert [each.get("parent-snapshot-id") for each in snapshots[1:]] == [
        each["snapshot-id"] for each in snapshots[:-1]
    ]
    assert [each["sequence-number"] for each in snapshots] == list(range(1, len(snapshots) + 1))
    appends = [each for each in snapshots if each["summary"]["operation"] == "append"]
    written_by = {
        row: snapshot for batch, snapshot in zip(writers.batches, appends, strict=True) for row in batch
    }
    rows = java.run(lake, NAME, "lineage")
    assert sorted(row[0] for row in rows) == sorted(written_by.keys() - set(deleted))
    for row, data_sequence, file_sequence, row_id in rows:
        snapshot = written_by[row]
        assert data_sequence == file_sequence == snapshot["sequence-number"]
        if metadata["format-version"] == 3:
            assert 0 <= row_id - snapshot["first-row-id"] < snapshot["added-rows"]
    if not deleted:
        totals = [int(each["summary"]["total-records"]) for each in appends]
        assert totals == list(itertools.accumulate(map(len, writers.batches)))
    with lake.duckdb() as duck:
        assert sorted(duck.sql(f"SELECT id FROM lake.{NAME}").fetchall()) == sorted((row[0],) for row in rows)
        if metadata["format-version"] == 3:
            assert len({row[3] for row in rows}) == len(rows)
            seen = duck.sql(f"SELECT id, _row_id FROM lake.{NAME}").fetchall()
            assert dict(seen) == {row[0]: row[3] for row in rows}
    assert java.run(lake, NAME, "misdescribed") == []


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("layout", [{}, {"partition-spec": BY_SHOP}], ids=["plain", "partitioned"])
def test_every_engines_append_lands_once_without_a_retry(sqlite_server, java, version, layout):
    lake, writers = sqlite_server, Writers(sqlite_server, java)
    merging = {"commit.manifest.min-count-to-merge": "2"}  # Java then merges manifests in each append
    lake.create(NAME, COLUMNS, properties={"format-version": str(version), **REBASING, **merging}, **layout)
    third = writers.pyiceberg if version == 2 else writers.duckdb  # PyIceberg cannot write format 3
    run_race(lake, writers.duckdb(), third(), writers.java(), writers.duckdb())
    run_race(lake, writers.java(), writers.duckdb(), third())
    run_race(lake, third(), writers.duckdb(), writers.java())
    check(lake, java, writers)

    # A delete by equality applies to older rows only, so it must spare those of an append that is rebased over it.
    victim = writers.batches[0][0]
    delete = partial(
        java.run, lake, NAME, "delete_by_equality", ids=[victim], columns=["shop"], everywhere=False
    )
    deleted = [row for batch in writers.batches for row in batch if row % 2 == victim % 2]
    run_race(lake, delete, writers.duckdb(), third())
    check(lake, java, writers, deleted)


@pytest.mark.parametrize("version", [2, 3])
def test_a_merge_of_manifests_is_undone_if_another_writer_has_merged_them(
    sqlite_server, java, tmp_path, version
):
    lake, writers = sqlite_server, Writers(sqlite_server, java)
    merging = {"commit.manifest.min-count-to-merge": "2"}
    lake.create(NAME, COLUMNS, properties={"format-version": str(version), **REBASING, **merging})
    writers.duckdb()()
    writers.duckdb()()
    with started(tmp_path) as other_java:
        first = writers.java()
        writers._java = other_java
        run_race(lake, first, writers.java())
    check(lake, java, writers)


@pytest.mark.parametrize("version", [2, 3])
def test_a_delete_or_an_update_that_loses_a_race_is_not_rebased(sqlite_server, java, version):
    lake, writers = sqlite_server, Writers(sqlite_server, java)
    lake.create(NAME, COLUMNS, properties={"format-version": str(version), **REBASING})
    writers.java()()
    statements = (f"DELETE FROM lake.{NAME} WHERE id = 0", f"UPDATE lake.{NAME} SET shop = 7 WHERE id = 1")
    (first, *losers), _ = race(
        lake, NAME, writers.java(), *(partial(lake.duckdb().execute, each) for each in statements)
    )
    first.result()
    assert all("409" in str(loser.exception()) for loser in losers)
    check(lake, java, writers)
