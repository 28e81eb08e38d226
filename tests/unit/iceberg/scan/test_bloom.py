"""Reads the Bloom filters that Arrow and DuckDB write."""

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lakepact_iceberg.io.budget import Budget
from lakepact_iceberg.scan.parquet import ParquetReader

PRESENT = list(range(-300, 300, 2))
ABSENT = list(range(-299, 300, 2))
COLUMNS = {
    "int": (pa.int32(), int),
    "long": (pa.int64(), lambda number: number << 40),
    "string": (pa.string(), lambda number: f"é{number}".encode()),
}


def by_arrow(table, file):
    pq.write_table(table, file, row_group_size=1000, bloom_filter_options={"v": {"ndv": 300, "fpp": 0.01}})


def by_duckdb(table, file):
    with duckdb.connect() as connection:
        connection.from_arrow(table).write_parquet(str(file))


def ruled_out(file, keys):
    with file.open("rb") as source:
        reader = ParquetReader(source, Budget.unlimited())
        return sum(reader.rules_out(reader.schema[0], pa.array([key])) for key in keys)


@pytest.mark.parametrize("write", [by_arrow, by_duckdb])
@pytest.mark.parametrize("kind", COLUMNS)
def test_no_present_value_is_ruled_out_and_most_others_are(tmp_path, write, kind):
    arrow_type, convert = COLUMNS[kind]
    # DuckDB writes a filter only for a column whose values repeat.
    write(pa.table({"v": pa.array(list(map(convert, PRESENT * 10)), arrow_type)}), tmp_path / "f.parquet")
    assert ruled_out(tmp_path / "f.parquet", map(convert, PRESENT)) == 0
    assert ruled_out(tmp_path / "f.parquet", map(convert, ABSENT)) > 0.9 * len(ABSENT)


def test_a_file_without_filters_rules_nothing_out(tmp_path):
    pq.write_table(pa.table({"v": PRESENT}), tmp_path / "f.parquet")
    assert ruled_out(tmp_path / "f.parquet", ABSENT) == 0
