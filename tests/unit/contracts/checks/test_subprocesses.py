"""The parser turns these queries away first, but the sandbox does not rely on that."""

import pyarrow as pa
import pyarrow.parquet as pq

from lakepact_contracts.checks import subprocesses
from lakepact_contracts.checks.results import QueryLimits


def test_a_query_can_read_its_tables_and_do_nothing_else(tmp_path):
    own, joined, hidden = (tmp_path / f"{name}.parquet" for name in ("own", "joined", "hidden"))
    for file in (own, joined, hidden):
        pq.write_table(pa.table({"v": [1, 2]}), file)
    expected = {
        f"SELECT count(*) FROM sales.orders JOIN {subprocesses.other_view(1)} USING (v)": 2,
        f"SELECT count(*) FROM read_parquet('{hidden}')": "it failed with PermissionException",
        f"COPY (SELECT 1) TO '{tmp_path}/written.csv'": "it is not a single SELECT",
        "SELECT 1; SET enable_external_access = true": "it is not a single SELECT",
    }
    answers = subprocesses.run_queries(
        own, ("sales", "orders"), "orders", list(expected), QueryLimits(), others=[joined]
    )
    assert answers == list(expected.values())
    assert not (tmp_path / "written.csv").exists()
