"""Tests promises about values, row counts, uniqueness and SQL rules."""

import struct
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.exceptions import ForbiddenError

from lakepact_contracts.checks.cache import CheckCache
from tests.support import lakes
from tests.support.lakes import error, field, ok, schema, violated_rules
from tests.support.services import eventually
from tests.support.snapshots import Writer

NO_NULLS = "- {name: v, required: true}"
AT_LEAST_0 = "- {name: v, logicalType: number, logicalTypeOptions: {minimum: 0}}"
STRUCT = pa.struct([("a", pa.int64())])


def options(text):
    return f"logicalTypeOptions: {{{text}}}"


def quality(text):
    return f"quality: [{{{text}}}]"


def allowed(values):
    return quality(f"metric: invalidValues, mustBe: 0, arguments: {{validValues: [{values}]}}")


def column(values, kind=None):
    return pa.table({"v": pa.array(values, kind)})


def table_of(lake, kind=None, **properties):
    lake.catalog.create_namespace("sales")
    return lake.catalog.create_table(
        "sales.orders", pa.schema([("v", kind or pa.int64())]), properties=properties
    )


@pytest.fixture
def writer(sqlite_server):
    sqlite_server.create(schema=schema(field(1, "id"), field(2, "v", "double")))
    return Writer(sqlite_server)


CASES = [
    (pa.int64(), "required: true", [1], [1, None], "null-values"),
    (pa.int32(), options("minimum: 0.5"), [1, None], [0, 5], "value-too-small"),
    (pa.int64(), options("maximum: 9007199254740992"), [2**53], [1, 2**53 + 1], "value-too-large"),
    (pa.int64(), options("exclusiveMinimum: 0, maximum: 1e30"), [1], [0, 1], "value-too-small"),
    (pa.float64(), options("minimum: 0"), [-0.0, 1.5], [1.0, float("nan")], "value-too-small"),
    (pa.float32(), options("maximum: 0.1"), [0.1], [0.0, 0.11], "value-too-large"),
    (
        pa.decimal128(9, 2),
        options("exclusiveMaximum: 1.005"),
        [Decimal("1.00")],
        [Decimal(0), Decimal("1.01")],
        "value-too-large",
    ),
    (
        pa.date32(),
        options("minimum: 2020-01-01"),
        [date(2020, 1, 1)],
        [date(2019, 12, 31), date.max],
        "value-too-small",
    ),
    (
        pa.time64("us"),
        options("maximum: '17:00:00'"),
        [time(17)],
        [time(9), time(17, 0, 1)],
        "value-too-large",
    ),
    (
        pa.timestamp("us", "UTC"),
        options("minimum: '2020-01-01T00:00:00+01:00'"),
        [datetime(2019, 12, 31, 23, tzinfo=UTC)],
        [datetime(2019, 12, 31, 22, tzinfo=UTC), datetime(2021, 1, 1, tzinfo=UTC)],
        "value-too-small",
    ),
    (
        pa.string(),
        allowed("x" * 20 + "a"),
        ["x" * 20 + "a"],
        ["x" * 20 + "b"],
        "value-not-allowed",
    ),  # equal when truncated
    (pa.string(), allowed("no, 1.10"), ["no", "1.10", None], ["1.1"], "value-not-allowed"),
    (pa.int64(), allowed("1, 3"), [1, 3], [1, 2, 3], "value-not-allowed"),
    (pa.bool_(), allowed("true"), [True], [True, False], "value-not-allowed"),
    (pa.uuid(), allowed(uuid.UUID(int=1)), [uuid.UUID(int=1).bytes], [bytes(16)], "value-not-allowed"),
    (pa.string(), options("pattern: '^[A-Z]{2}$'"), ["DE"], ["DE", "DEU", "FR"], "pattern-mismatch"),
    (pa.string(), options("maxLength: 2"), ["表表"], ["abc"], "value-too-long"),
    (pa.string(), options("minLength: 1"), ["a", None], [""], "value-too-short"),
    (
        pa.string(),
        quality("metric: missingValues, mustBe: 0, arguments: {missingValues: [N/A]}"),
        [""],
        ["N/A"],
        "missing-values",
    ),
    (STRUCT, "required: true", [{"a": None}], [None], "null-values"),
    (STRUCT, "properties: [{name: a, required: true}]", [None, {"a": 1}], [{"a": None}], "null-values"),
    (pa.list_(pa.int64()), "items: {required: true}", [None, [], [1]], [[1, None]], "null-values"),
    (
        pa.list_(pa.int64()),
        "logicalType: array, " + options("maxItems: 1"),
        [[1]],
        [[1, 2]],
        "value-too-long",
    ),
    (
        pa.list_(STRUCT),
        f"items: {{properties: [{{name: a, {options('minimum: 0')}}}]}}",
        [[None, {"a": 0}]],
        [[{"a": -1}]],
        "value-too-small",
    ),
    (
        pa.map_(pa.string(), pa.int64()),
        f"map: {{key: {{}}, value: {{{options('maximum: 5')}}}}}",
        [None, [("k", 5)]],
        [[("k", 6)]],
        "value-too-large",
    ),
]


@pytest.mark.parametrize(
    ("kind", "promise", "good", "bad", "rule"), CASES, ids=[f"{case[0]}-{case[4]}" for case in CASES]
)
def test_a_batch_gets_the_same_result_with_and_without_statistics(
    sqlite_server, kind, promise, good, bad, rule
):
    table = table_of(sqlite_server, kind)
    sqlite_server.apply(f"- {{name: v, {promise}}}")
    for metrics in ("truncate(16)", "none"):
        table.transaction().set_properties({"write.metadata.metrics.default": metrics}).commit_transaction()
        table.append(column(good, kind))
        with pytest.raises(ForbiddenError, match=rule):
            table.append(column(bad, kind))
    assert not [each for each in sqlite_server.events("table.updated") if each["data"]["unchecked"]]


def test_other_branches_are_not_checked_until_they_are_published(lake):
    table = table_of(lake)
    table.append(column([None], pa.int64()))
    dirty = table.current_snapshot().snapshot_id
    assert "nulls in column 'v'" in error(lake.try_apply(NO_NULLS), 409)
    table.overwrite(column([1]))
    lake.apply(NO_NULLS)
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "audit").commit()
    table.append(column([2, None]), branch="audit")

    def point_main(snapshot_id):
        return lake.commit(
            [{"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": snapshot_id}]
        )

    assert violated_rules(point_main(table.refs()["audit"].snapshot_id)) == ["null-values"]
    assert violated_rules(point_main(dirty)) == ["null-values"]
    table.delete("v IS NULL", branch="audit")
    ok(point_main(table.refs()["audit"].snapshot_id))


def test_tolerances_and_row_counts_apply_to_the_whole_table(sqlite_server):
    table = table_of(sqlite_server)
    tolerant = f"- {{name: v, {quality('metric: nullValues, mustBeLessOrEqualTo: 10, unit: percent')}}}"
    applied = sqlite_server.apply(tolerant, quality="[{metric: rowCount, mustBeBetween: [0, 12]}]")
    assert "no rows yet" in applied["warnings"][0]
    table.append(column(range(9)))
    table.append(column([None], pa.int64()))
    for attempt, rule in (
        (lambda: table.append(column([None], pa.int64())), "null-values"),
        (lambda: table.delete("v = 0"), "null-values"),
        (lambda: table.append(column([1, 2])), "row-count"),
        (lambda: table.delete(), "row-count"),
    ):
        with pytest.raises(ForbiddenError, match=rule):
            attempt()
    assert violated_rules(sqlite_server.commit([{"action": "remove-snapshot-ref", "ref-name": "main"}])) == [
        "row-count"
    ]


@pytest.mark.parametrize("kind", ["position", "vector", "equality"])
def test_deleted_rows_are_ignored_until_their_delete_file_is_removed(sqlite_server, writer, kind):
    data = writer.file({"id": [1, 2, 3], "v": [1.0, None, 3.0]}, null_value_counts={2: 1})
    rows = writer.manifest(data)
    ok(writer.commit(rows))

    def deleting(*positions):
        if kind == "equality":
            return writer.manifest(writer.equality_deletes({"id": [each + 1 for each in positions]}))
        return writer.manifest(
            (writer.position_deletes if kind == "position" else writer.deletion_vector)(data, positions)
        )

    ok(writer.commit(rows, deleting(1)))
    sqlite_server.apply(NO_NULLS, quality="[{metric: rowCount, mustBeGreaterThan: 0}]")
    assert violated_rules(writer.commit(rows)) == ["null-values"]
    assert violated_rules(writer.commit(rows, deleting(0))) == ["null-values"]
    assert violated_rules(writer.commit(rows, deleting(0, 1, 2))) == ["row-count"]
    ok(writer.commit(rows, deleting(0, 1)))


def test_an_equality_delete_does_not_apply_to_rows_of_its_own_commit(sqlite_server, writer):
    sqlite_server.apply(NO_NULLS)
    rows, deletes = (
        writer.file({"id": [1], "v": pa.nulls(1, pa.float64())}),
        writer.equality_deletes({"id": [1]}),
    )
    assert violated_rules(writer.commit(writer.manifest(rows), writer.manifest(deletes))) == ["null-values"]


def test_loose_bounds_cause_no_refusal_and_bounds_do_not_rule_out_nan(sqlite_server, writer):
    sqlite_server.apply(AT_LEAST_0)

    def bounded(values, low):
        return writer.manifest(
            writer.file(
                {"v": values},
                lower_bounds={2: struct.pack("<d", low)},
                upper_bounds={2: struct.pack("<d", 9)},
            )
        )

    ok(writer.commit(bounded([1.0], -5)))
    assert violated_rules(writer.commit(bounded([1.0, float("nan")], 1))) == ["value-too-small"]


def test_a_column_that_a_file_lacks_reads_as_null_or_as_its_default(sqlite_server):
    sqlite_server.create(
        schema=schema(field(1, "id"), field(2, "v"), field(3, "d", **{"initial-default": 4})),
        properties={"format-version": "3"},
    )
    writer, lineage = Writer(sqlite_server), {"first-row-id": 0, "added-rows": 0}
    sqlite_server.apply(f"- {{name: d, required: true, {options('minimum: 4')}}}")
    ok(writer.commit(writer.manifest(writer.file({"id": [1]})), **lineage))
    assert "null-values" in error(sqlite_server.try_apply(NO_NULLS, id="other"), 409)


def test_imported_files_are_read_through_the_name_mapping(sqlite_server):
    table = table_of(sqlite_server, pa.string())
    sqlite_server.apply(f"- {{name: v, {options('maxLength: 1')}}}")
    for name, values in (("good", ["a"]), ("bad", ["ab"])):
        pq.write_table(column(values), sqlite_server.data / f"warehouse/{name}.parquet")
    table.add_files([f"file://{sqlite_server.data}/warehouse/good.parquet"])
    with pytest.raises(ForbiddenError, match="value-too-long"):
        table.add_files([f"file://{sqlite_server.data}/warehouse/bad.parquet"])


@pytest.mark.parametrize("limit", ["mustBe: 0", "mustBeLessThan: 2"])
def test_the_files_of_a_refused_batch_are_read_again_when_they_are_rewritten(sqlite_server, limit):
    table = table_of(sqlite_server, pa.string())
    sqlite_server.apply(
        f"- {{name: v, {quality(f'metric: invalidValues, {limit}, arguments: {{pattern: ^A}}')}}}"
    )

    def add(**batch):
        paths = {sqlite_server.data / f"warehouse/{name}.parquet": values for name, values in batch.items()}
        for path, values in paths.items():
            pq.write_table(column(values), path, compression="none")  # so that each has the same size
        table.add_files([path.as_uri() for path in paths])

    good, bad = ["Aa", "Ab"], ["Ba", "Bb"]
    for batch in ({"x": good, "y": bad}, {"x": bad}):
        with pytest.raises(ForbiddenError, match=r"Found: (at least )?2"):
            add(**batch)
    add(y=good)
    assert table.scan().to_arrow()["v"].to_pylist() == good


def test_a_manifest_that_another_snapshot_adds_at_the_same_path_is_read_again(sqlite_server, writer):
    sqlite_server.apply(NO_NULLS)
    refused, repaired = (
        writer.manifest(writer.file({"v": values}, null_value_counts={2: values.count(None)}))
        for values in ([1.0, None], [1.0, 2.0])
    )
    assert violated_rules(writer.commit(refused)) == ["null-values"]
    Path(repaired["manifest_path"]).replace(refused["manifest_path"])
    ok(writer.commit(refused | {"added_snapshot_id": 2}))


def test_unreadable_files_are_refused(sqlite_server, writer):
    sqlite_server.apply(NO_NULLS)
    assert violated_rules(sqlite_server.commit(lakes.new_snapshot(sqlite_server.load()["metadata"]))) == [
        "data-unreadable"
    ]
    for damage in (lambda path: path.unlink(), lambda path: path.write_bytes(b"PAR1 and then rubbish")):
        manifest = writer.manifest(file := writer.file({"v": [1.0]}))
        damage(Path(file["file_path"]))
        assert violated_rules(writer.commit(manifest)) == ["data-unreadable"]
        damage(Path(manifest["manifest_path"]))
        assert violated_rules(writer.commit(manifest | {"sequence_number": 7})) == ["data-unreadable"]


def test_checking_a_commit_opens_only_its_new_files(sqlite_server, writer, monkeypatch):
    old = [writer.manifest(writer.file({"v": [1.0]})) for _ in range(30)]
    ok(writer.commit(*old))
    sqlite_server.apply(AT_LEAST_0, quality="[{metric: rowCount, mustBeGreaterThan: 0}]")
    store, opened = sqlite_server.container.warehouses.find("default").store, []
    eventually(lambda: ok(sqlite_server.manage("GET", "contracts/orders"))["checks"])
    sqlite_server.container.checker.cache = CheckCache()
    real = store.open
    monkeypatch.setattr(store, "open", lambda location: opened.append(location) or real(location))
    ok(writer.commit(*old, writer.manifest(writer.file({"v": [2.0]}))))
    assert len(opened) == 4  # two manifest lists, the new manifest and the new file


def checks(lake):
    return {each["rule"]: each for each in lake.cli("contract", "show", "orders", "--json").json["checks"]}


def test_a_commit_over_the_budget_is_checked_afterwards_or_refused(tmp_path):
    with lakes.in_thread(tmp_path, check_mib=0.05) as lake:
        table, large = table_of(lake, pa.string()), column([f"{n:030}" for n in range(5000)] + ["bad"])
        digits = "- {name: v, logicalTypeOptions: {pattern: '^[0-9]+$'}}"
        lake.apply(digits, sla="[{property: unprovenData, value: refuse}]")
        with pytest.raises(ForbiddenError, match=r"data-unproven.*more than 0.05 MiB"):
            table.append(large)
        lake.apply(digits, version="2.0.0")
        table.append(large)
        assert lake.events("table.updated")[-1]["data"]["unchecked"] == ["orders"]
        (breach,) = eventually(lambda: lake.events("slo.breached"))
        assert (breach["data"]["rule"], checks(lake)["pattern-mismatch"]["state"]) == (
            "pattern-mismatch",
            "breached",
        )
        table.overwrite(column(["1"]))
        eventually(lambda: lake.events("slo.recovered"))


def test_an_unsupported_file_format_is_reported_as_unproven(sqlite_server, writer):
    sqlite_server.apply(NO_NULLS)
    ok(writer.commit(writer.manifest(writer.file({"v": [1.0]}, file_format="ORC"))))
    found = eventually(lambda: checks(sqlite_server).get("null-values"))
    assert found["state"] == "unproven"
    assert "ORC files" in found["message"]


def test_uniqueness_and_sql_are_checked_after_the_commit(lake):
    table = table_of(lake)
    table.append(column([1, 2, None, None]))
    rule = "[{type: sql, query: 'SELECT sum(v) FROM {object}', mustBeLessThan: 5}]"
    assert "sql-rule" in error(lake.try_apply("- {name: v}", quality=rule.replace("5", "3")), 409)
    lake.apply("- {name: v, unique: true}", quality=rule)
    table.append(column([2]))
    eventually(lambda: len(lake.events("slo.breached")) == 2)
    table.append(column([0]))
    table.delete("v = 2")
    eventually(lambda: len(lake.events("slo.recovered")) == 2)
    assert sorted(each["data"]["rule"] for each in lake.events("slo.breached")) == [
        "duplicate-values",
        "sql-rule",
    ]


def test_a_sql_rule_is_limited(tmp_path):
    with lakes.in_thread(tmp_path, query_time=1, query_mib=64, workers=False) as lake:
        table_of(lake).append(column([1]))
        hostile = {
            "SELECT count(*) FROM range(1000000000000) a, range(9) b WHERE a.range % 7 = b.range": "ran for more than",
            "SELECT length(repeat('x', 3000000000))": "unproven",
            "SELECT nonsense FROM orders": "nonsense",
        }
        queries = [*hostile, "SELECT count(*) - 1 FROM sales.orders JOIN orders USING (v)"]
        rules = ", ".join(f'{{type: sql, query: "{query}", mustBe: 0}}' for query in queries)
        warnings = lake.apply("- {name: v}", quality=f"[{rules}]")["warnings"]
        for cause, warning in zip(hostile.values(), warnings, strict=True):
            assert cause in warning
        assert not warnings[-1].endswith("A worker will check it.")
