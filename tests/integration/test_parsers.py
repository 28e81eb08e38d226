"""Fuzzes Lakepact's parsers. Any input is accepted or rejected with a message, and never crashes."""

import copy
import os
import uuid
from contextlib import suppress
from decimal import Decimal

import orjson
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lakepact_app.cli import resource_files
from lakepact_catalog.commit import change_summary
from lakepact_catalog.model import identifiers
from lakepact_common.errors import CatalogError
from lakepact_common.json_types import decode_json
from lakepact_common.models import validate
from lakepact_common.names import format_name, parse_name
from lakepact_common.yaml_nodes import DocumentError
from lakepact_contracts.parser import parse_contract
from lakepact_events.filters import Filter
from lakepact_iceberg.io import locations
from lakepact_iceberg.manifest.manifests import ContentFile, FileStatistics
from lakepact_iceberg.manifest.partitions import PartitionField
from lakepact_iceberg.metadata import requests, requirements, table_builder
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.scan import expressions, pruning
from tests.support.lakes import ORDERS, field, new_schema, schema
from tests.support.services import ROOT

RUNS = settings(max_examples=20_000 if os.environ.get("LAKEPACT_TEST_LONG") else 400)
ODD = [
    None,
    True,
    -1,
    0,
    1,
    4,
    2**31,
    2**63,
    -(2**63),
    1e308,
    0.5,
    "",
    "main",
    "long",
    "\x00",
    "é",
    "decimal(99,1)",
    "fixed[0]",
    "bucket[0]",
    [],
    {},
    [[]],
    [None],
]
BASE = table_builder.create(
    requests.CreateTableRequest.model_validate({"name": "t", "schema": ORDERS}),
    uuid.UUID(int=1),
    "s3://b/t",
    1,
)
SNAPSHOT = {
    "snapshot-id": 1,
    "sequence-number": 1,
    "timestamp-ms": 5,
    "manifest-list": "s3://b/t/m",
    "schema-id": 0,
}
COMMIT = {
    "requirements": [
        {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": None},
        {"type": "assert-current-schema-id", "current-schema-id": 0},
    ],
    "updates": [
        {"action": "upgrade-format-version", "format-version": 3},
        *new_schema(
            [
                *ORDERS["fields"],
                field(
                    7, "n", {"type": "list", "element-id": 8, "element": "date", "element-required": False}
                ),
                field(9, "d", "int", **{"initial-default": 1}),
            ]
        ),
        {"action": "add-spec", "spec": {"fields": [{"source-id": 1, "name": "b", "transform": "bucket[4]"}]}},
        {"action": "set-default-spec", "spec-id": -1},
        {
            "action": "add-sort-order",
            "sort-order": {
                "order-id": 1,
                "fields": [
                    {"source-id": 2, "transform": "identity", "direction": "asc", "null-order": "nulls-first"}
                ],
            },
        },
        {
            "action": "add-snapshot",
            "snapshot": SNAPSHOT
            | {"summary": {"operation": "append", "added-records": "1"}, "first-row-id": 0, "added-rows": 1},
        },
        {
            "action": "set-snapshot-ref",
            "ref-name": "main",
            "type": "branch",
            "snapshot-id": 1,
            "max-ref-age-ms": 5,
        },
        {"action": "set-properties", "updates": {"write.metadata.previous-versions-max": "3"}},
        {"action": "remove-snapshots", "snapshot-ids": [2]},
    ],
}
FILTER = {
    "type": "and",
    "left": {"type": "not", "child": {"type": "in", "term": "d", "values": ["1.5", "2.5"]}},
}
FILTER["right"] = {
    "type": "or",
    "left": {"type": "lt", "left": {"type": "reference", "id": 2}, "right": "2026-01-01T00:00:00"},
    "right": {"type": "eq", "term": "b", "value": "00"},
}


@st.composite
def mutated(draw, original):
    """Draws a valid document with a few values replaced or removed."""
    document = copy.deepcopy(original)
    for _ in range(draw(st.integers(0, 3))):
        places, waiting = [], [document]
        while waiting:
            if isinstance(node := waiting.pop(), dict | list):
                keys = list(node) if isinstance(node, dict) else range(len(node))
                places += [(node, key) for key in keys]
                waiting += [node[key] for key in keys]
        if places:
            node, key = draw(st.sampled_from(places))
            node[key] = copy.deepcopy(draw(st.sampled_from(ODD)))
            if draw(st.integers(0, 5)) == 0:
                del node[key]
    return document


@st.composite
def edited(draw, file):
    """Draws a valid file with a few words replaced."""
    words = (ROOT / file).read_text().replace("\n", " \n ").split(" ")
    pieces = [
        "",
        "~",
        "[]",
        "{}",
        "[[a]]",
        "&a",
        "*a",
        "!!binary",
        "|",
        "-",
        ":",
        ".nan",
        "-1",
        "1e999",
        "0x1F",
        '"\\0"',
        '"\\ud800"',
        "a.b.",
        '"',
        "${X}",
        "9" * 5000,
    ]
    for _ in range(draw(st.integers(0, 3))):
        words[draw(st.integers(0, len(words) - 1))] = draw(st.sampled_from(pieces) | st.text(max_size=4))
    return " ".join(words).replace(" \n ", "\n")


@pytest.mark.slow
@RUNS
@given(mutated(COMMIT))
def test_a_commit_body_is_refused_or_gives_metadata_that_can_be_registered(body):
    try:
        request = validate(requests.CommitTableRequest, decode_json(orjson.dumps(body), "It"), "It")
        requirements.check(request.requirements, BASE)
        after = Table(table_builder.apply_updates(BASE, "s3://b/t/0.json", request.updates, 10))
        document = MetadataFile.of(after, None)
    except CatalogError:
        return
    change_summary.between(Table(BASE), after)
    MetadataFile.read(document.location, document.text).check(is_view=False)


@pytest.mark.slow
@RUNS
@given(edited("examples/orders.odcs.yaml"))
def test_any_contract_text_parses_or_reports_an_error(text):
    reading = parse_contract(text)
    assert (reading.contract is None) == any(each.severity == "error" for each in reading.problems)


@pytest.mark.slow
@RUNS
@given(edited("examples/alerts.yaml") | edited("examples/retraining/trigger.yaml"))
def test_any_subscription_or_trigger_text_parses_or_reports_an_error(text):
    with suppress(DocumentError):
        assert resource_files.read(text, {})


@pytest.mark.slow
@RUNS
@given(
    st.lists(
        st.text(
            st.sampled_from('a.A"`* /%\\\x1fßİ\n') | st.characters(codec="utf-8"), min_size=1, max_size=6
        ),
        min_size=1,
        max_size=3,
    )
)
def test_any_name_round_trips_matches_itself_and_stays_inside_its_location(parts):
    assert parse_name(name := format_name(parts)) == tuple(parts)
    assert Filter([name]).matches({"type": "", "subject": name, "data": {}})
    assert locations.is_within(
        locations.normalize("/".join(["s3://b/w", *map(locations.slug, parts)])), "s3://b/w"
    )
    with suppress(CatalogError):
        assert identifiers.key(tuple(parts)).count(identifiers.SEPARATOR) == len(parts) - 1


@pytest.mark.slow
@RUNS
@given(mutated(FILTER))
@example({"type": "and", "left": {"type": "eq"}, "right": True})
def test_any_scan_filter_is_refused_or_can_be_evaluated(given):
    fields = schema(field(1, "d", "decimal(9,1)"), field(2, "t", "timestamp"), field(3, "b", "binary"))
    try:
        expression = expressions.parsed(given, [expressions.Columns(fields, True)])
    except CatalogError:
        return
    bounds = {1: b"\x01", 2: bytes(8), 3: b"a"}
    statistics = FileStatistics({}, {}, dict.fromkeys(bounds, 0), {}, bounds, bounds)
    file = ContentFile("/f", 0, "parquet", 1, 1, 0, (Decimal(0), 0, 0), statistics)
    spec = [
        PartitionField(1000, "d", "truncate[10]", 1, "decimal(9,1)", False),
        PartitionField(1001, "t", "day", 2, "timestamp", False),
        PartitionField(1002, "b", "bucket[2]", 3, "binary", False),
    ]
    assert pruning.file_may_match(expression, file) in (True, False)
    assert pruning.PartitionFilter(expression, spec).file_may_match(file) in (True, False)
