"""Counts the requests that checks and scan plans make to an object store."""

from collections import Counter

import pyarrow as pa
import pytest

from lakepact_iceberg.io import read_ahead
from tests.support import lakes
from tests.support.buckets import prepared_append, warehouse_on
from tests.support.lakes import field, ok, schema, violated_rules
from tests.support.services import DelayedStorage, eventually

NAME = "sales.orders"
DIGITS = "- {name: code, logicalTypeOptions: {pattern: '^[0-9]+$'}}"
FEW = (
    "- {name: code, quality: [{metric: invalidValues, mustBeLessThan: %d, arguments: {pattern: '^[0-9]+$'}}]}"
)


def codes(*values):
    return pa.table({"code": pa.array(values, pa.large_string())})


@pytest.fixture(scope="module")
def storage(minio):
    with DelayedStorage(minio, seconds=0) as running:
        yield running


def orders_on(server, storage):
    lake = warehouse_on(server, storage)
    lake.create(NAME, schema(field(1, "code", "string")))
    return lake


def test_each_small_file_takes_one_request_and_only_the_failing_one_is_read_again(
    idle_server, minio, storage
):
    lake = orders_on(idle_server, storage)
    lake.apply(DIGITS)
    updates = prepared_append(lake, NAME, minio, [codes("1")] * 79 + [codes("x")], per_manifest=30)
    storage.requests()
    assert violated_rules(lake.commit(updates)) == ["pattern-mismatch"]
    assert Counter(Counter(storage.requests(".parquet")).values()) == {1: 79, 2: 1}
    assert eventually(lambda: read_ahead.memory.reserved == 0)


def test_a_large_file_is_read_in_parts_and_no_part_twice(idle_server, minio, storage, monkeypatch):
    monkeypatch.setattr(read_ahead, "SMALL_FILE_BYTES", 150_000)
    lake = warehouse_on(idle_server, storage)
    lake.create(NAME, schema(field(1, "code", "string"), field(2, "noise", "double")))
    lake.apply(DIGITS)
    wide = codes(*["1"] * 40_000).append_column("noise", pa.compute.random(40_000))
    updates = prepared_append(lake, NAME, minio, [wide] * 5)
    storage.requests()
    ok(lake.commit(updates))
    assert Counter(method for method, _ in storage.requests(".parquet")) == {"HEAD": 5, "GET": 10}
    assert lake.events("table.updated")[-1]["data"]["unchecked"] == []


def test_another_server_judges_a_tolerance_from_the_stored_counts(database_url, tmp_path, minio, storage):
    settings = {"database_url": database_url, "workers": False, "secret_key": "shared"}
    with lakes.in_thread(tmp_path, **settings) as first, lakes.in_thread(tmp_path, **settings) as server:
        lake = orders_on(first, storage)
        ok(
            lake.commit(
                prepared_append(lake, NAME, minio, [codes("x")] * 2 + [codes("1")] * 18, per_manifest=1)
            )
        )
        lake.apply(FEW % 3)  # with no room to spare, it has to count every file
        other = lakes.TestServer(server.url, lake.warehouse)
        within, beyond = (prepared_append(lake, NAME, minio, [codes(code)]) for code in "1x")
        storage.requests()
        assert violated_rules(other.commit(beyond)) == ["pattern-mismatch"]
        ok(other.commit(within))
        assert len(set(storage.requests(".parquet"))) == 2
        assert other.events("table.updated")[-1]["data"]["unchecked"] == []


def test_stored_counts_do_not_answer_for_another_promise(idle_server, minio, storage):
    lake = orders_on(idle_server, storage)
    ok(lake.commit(prepared_append(lake, NAME, minio, [codes("1")] * 20, per_manifest=1)))
    lake.apply(FEW % 4)
    with lakes.in_thread(idle_server.data, workers=False) as server:
        other = lakes.TestServer(server.url, lake.warehouse)
        assert other.try_apply((FEW % 4).replace("0-9", "a-z"), version="2.0.0").is_client_error


def test_a_repeated_scan_plan_makes_no_request(idle_server, minio, storage):
    lake = orders_on(idle_server, storage)
    ok(lake.commit(prepared_append(lake, NAME, minio, [codes(str(n)) for n in range(70)], per_manifest=1)))

    def planned():
        storage.requests()
        tasks = ok(lake.iceberg("POST", f"{lake.path(NAME)}/plan", {}))["file-scan-tasks"]
        return [task["data-file"]["file-path"] for task in tasks], len(storage.requests())

    expected = [
        task.file.file_path
        for task in lake.pyiceberg(**minio.keys).load_table(NAME).scan()._plan_files_local()
    ]
    assert [planned(), planned()] == [(expected, 71), (expected, 0)]
