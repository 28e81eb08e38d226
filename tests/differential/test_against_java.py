"""Lakepact and Iceberg's Java library read the same rows from random tables that three engines wrote."""

import os
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lakepact_iceberg.manifest import delete_index, manifests
from lakepact_iceberg.scan import parquet, projection
from lakepact_iceberg.write import data_files
from tests.differential import scenario
from tests.differential.duckdb_process import DuckDb

LONG = bool(os.environ.get("LAKEPACT_TEST_LONG"))
SEEDS, BATCH = (100, 20) if LONG else (11, 11)  # the first eleven include every kind of step


@pytest.fixture(scope="module")
def duckdb():
    yield (process := DuckDb())
    process.close()


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_rows_plans_and_promises_agree_before_and_after_maintenance(sqlite_server, java, duckdb, first):
    done = Counter()
    for seed in range(first, first + BATCH):
        print(f"seed {seed}")
        done += scenario.Scenario(sqlite_server, java, duckdb, seed).play()
    # A step that an engine fails is skipped, so a broken step could otherwise go unnoticed.
    expected = {"refusal", "quarantine", "planning", "compact", "manifests", "expire", "orphans"}
    if first == 0:
        expected |= {step.__name__ for step in (*scenario.APPENDS, *scenario.DELETES, *scenario.ALTERS)}
    assert expected <= set(done), expected - set(done)


def compare_partitions_as_encoded(patch):
    """A day that Avro marks as a date differs from the same day as a plain integer."""

    class Date(int):
        pass

    def partition(data_file, spec, right=manifests._partition):
        is_marked = "'date'" in str(data_file.fields[102])
        return tuple(
            Date(each) if is_marked and type(each) is int else each for each in right(data_file, spec)
        )

    def on(self, data, right=delete_index.DeleteIndex.for_file):
        return [
            each
            for each in right(self, data)
            if list(map(type, each.partition)) == list(map(type, data.partition))
        ]

    patch.setattr(manifests, "_partition", partition)
    patch.setattr(delete_index.DeleteIndex, "for_file", on)


def read_int96_as_nanoseconds(patch):
    def primitive(self, array, of, right=projection.Projection._primitive):
        return right(
            self,
            array.cast(pa.timestamp("us"), safe=False) if array.type == pa.timestamp("ns") else array,
            of,
        )

    patch.setattr(
        parquet.ParquetReader, "_open", lambda self, **options: pq.ParquetFile(self._source, **options)
    )
    patch.setattr(projection.Projection, "_primitive", primitive)


def write_no_nan_counts(patch):
    def describe(*arguments, right=data_files.describe):
        statistics, offsets = right(*arguments)
        return replace(statistics, nans={}), offsets

    patch.setattr(data_files, "describe", describe)


@pytest.mark.parametrize(
    ("fault", "seed"),
    [(compare_partitions_as_encoded, 25), (read_int96_as_nanoseconds, 78), (write_no_nan_counts, 3)],
)
def test_an_injected_bug_is_detected(sqlite_server, java, duckdb, monkeypatch, fault, seed):
    scenario.Scenario(sqlite_server, java, duckdb, seed).play()
    fault(monkeypatch)
    with pytest.raises(AssertionError):
        scenario.Scenario(sqlite_server, java, duckdb, seed).play()
