"""Telling whether a file that another engine wrote has the table's columns."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.write import data_files

FIELDS = [{"id": number, "name": f"c{number}", "type": "long", "required": False} for number in (1, 2)]
TABLE = Table({"current-schema-id": 0, "schemas": [{"type": "struct", "schema-id": 0, "fields": FIELDS}]})


@pytest.mark.parametrize(
    ("field_ids", "expected"),
    [([1, 2], True), ([2, 1], False), ([1], False), ([1, 2, 3], False), ([None, None], False)],
)
def test_a_file_must_have_the_tables_field_ids_in_order(field_ids, expected):
    fields = [
        pa.field(f"c{index}", pa.int64(), metadata=field_id and {"PARQUET:field_id": str(field_id)})
        for index, field_id in enumerate(field_ids, 1)
    ]
    file = io.BytesIO()
    pq.write_table(pa.schema(fields).empty_table(), file)
    assert data_files.has_schema(TABLE, file) == expected
