"""Walks every key in the standard's JSON Schema. Each is enforced, reported as not enforced, or listed as descriptive."""

import json
import re
from dataclasses import asdict

import pytest
import yaml

from lakepact_contracts.model import Enforcement
from lakepact_contracts.parser import odcs, parse_contract
from tests.support.services import ROOT

STANDARD = odcs._json_schema()
DOCS = (ROOT / "docs/reference/odcs.md").read_text()

# Each kind of object in the standard, by its name in the docs.
DEFINITIONS = {
    "A schema object": ["SchemaElement", "SchemaObject"],
    "A property": ["SchemaElement", "SchemaBaseProperty", "SchemaItemProperty"],
    "An enum value": ["EnumValue"],
    "A quality rule": [f"DataQuality{part}" for part in ("", "Operators", "Library", "Sql", "Custom")],
    "A relationship": ["RelationshipBase", "RelationshipSchemaLevel"],
    "A service level": ["ServiceLevelAgreementProperty"],
    "A custom property": ["CustomProperty"],
    "A support channel": ["SupportItem"],
    "The team": ["Team"],
    "A team member": ["TeamMember"],
    "A server": ["Server"],
}
# These are only under a key that is descriptive or not enforced as a whole.
WITHIN_OTHERS = ["Context", "Synonym", "Pricing", "Role"]

# A small document for each kind of object. `...` stands for the object's keys.
TABLE = "schema: [{name: s.t, properties: [{name: a, logicalType: timestamp}, {name: b}], %s}]"
COLUMN = "schema: [{name: s.t, properties: [{name: a, %s}, {name: b}]}]"
PLACES = {
    "The contract": "...",
    "A schema object": "schema: [{...}]",
    "A property": "schema: [{name: s.t, properties: [{...}, {name: b}]}]",
    "An option": COLUMN % "logicalTypeOptions: {...}",
    "An enum value": COLUMN % "enum: [{...}]",
    "A quality rule": COLUMN % "quality: [{...}]",
    "A relationship": TABLE % "relationships: [{...}]",
    "A service level": TABLE % "" + ", slaProperties: [{...}]",
    "A custom property": "customProperties: [{...}]",
    "A support channel": "support: [{...}]",
    "The team": "team: {...}",
    "A team member": "team: {members: [{...}]}",
    "A server": "schema: [{name: t}, {name: lake.s.u}], servers: [{...}]",
}
OPTION_TYPES = {"timezone": "timestamp", "required": "object"}  # the others fit a column of any type
FRESHNESS = "property: freshness, value: 1, unit: d"
NULLS = "metric: nullValues, mustBe: 0"
FOREIGN_KEY = "from: [t.a], to: [s.u.id]"
WEBHOOK = "channel: c, tool: webhook, url: 'https://hooks.example/a'"

# For each key, the object's keys to start from, and a value of that key that must change what is read.
ENFORCED = {
    "The contract": {
        "id": ("", "other"),
        "name": ("", "Orders"),
        "version": ("", "2.0.0"),
        "status": ("", "draft"),
        "kind": ("", "DataProduct"),
        "apiVersion": ("", "v2.2.0"),
        "schema": ("", "[{name: s.t}]"),
        "servers": ("schema: [{name: t}]", "[{type: postgres, schema: s}]"),
        "team": ("", "{name: a}"),
        "support": ("", f"[{{{WEBHOOK}}}]"),
        "slaProperties": (TABLE % "", f"[{{{FRESHNESS}}}]"),
        "slaDefaultElement": (f"{TABLE % ''}, slaProperties: [{{{FRESHNESS}}}]", "t.a"),
        "customProperties": ("", "[{property: owner, value: a}]"),
    },
    "A schema object": {
        "name": ("name: s.t", "s.u"),
        "physicalName": ("name: s.t", "s.u"),
        "id": ("name: s.t, properties: [{name: a, relationships: [{to: schema/x/properties/a}]}]", "x"),
        "properties": ("name: s.t", "[{name: a}]"),
        "quality": ("name: s.t", "[{metric: rowCount, mustBeGreaterThan: 0}]"),
        "relationships": ("name: s.t, properties: [{name: a}]", f"[{{{FOREIGN_KEY}}}]"),
        "tags": ("name: s.t", "[pii]"),
    },
    "A property": {
        key: ("name: a", value)
        for key, value in {
            "id": "x",
            "name": "c",
            "physicalName": "c",
            "logicalType": "string",
            "physicalType": "int",
            "logicalTypeOptions": "{minimum: 1}",
            "primaryKey": "true",
            "required": "true",
            "unique": "true",
            "partitioned": "true",
            "classification": "secret",
            "tags": "[pii]",
            "enum": "[{value: x}]",
            "relationships": "[{to: s.u.id}]",
            "quality": f"[{{{NULLS}}}]",
            "properties": "[{name: c}]",
            "items": "{logicalType: string}",
            "map": "{key: {logicalType: string}, value: {logicalType: string}}",
            "customProperties": "[{property: renamedFrom, value: c}]",
        }.items()
    },
    "An option": {
        **dict.fromkeys(
            ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"], ("", "2")
        ),
        **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems", "dimensions"], ("", "2")),
        **dict.fromkeys(["minProperties", "maxProperties"], ("", "2")),
        "pattern": ("", "x"),
        "format": ("", "email"),
        "uniqueItems": ("", "true"),
        "required": ("", "[c]"),
        "timezone": ("", "true"),
        "defaultTimezone": ("minimum: '2024-01-01T00:00:00'", "Europe/Paris"),
    },
    "An enum value": {"value": ("value: x", "z")},
    "A quality rule": {
        **dict.fromkeys(["mustBe", "mustNotBe", "mustBeGreaterThan", "mustBeLessThan"], (NULLS, "5")),
        **dict.fromkeys(["mustBeGreaterOrEqualTo", "mustBeLessOrEqualTo"], (NULLS, "5")),
        **dict.fromkeys(["mustBeBetween", "mustNotBeBetween"], (NULLS, "[1, 5]")),
        "type": ("engine: e", "custom"),
        "metric": (NULLS, "missingValues"),
        "rule": ("mustBe: 0, rule: nullCheck", "duplicateCount"),
        "arguments": ("metric: missingValues, mustBe: 0", "{missingValues: [x]}"),
        "unit": ("metric: nullValues, mustBeLessThan: 5", "percent"),
        "severity": (NULLS, "warning"),
        "query": ("type: sql, mustBe: 0, query: SELECT 1", "SELECT 2"),
        "engine": ("type: custom, engine: e", "f"),
        "implementation": ("type: custom, engine: e", "x"),
    },
    "A relationship": {"from": (FOREIGN_KEY, "[t.b]"), "to": (FOREIGN_KEY, "[s.u.key]")},
    "A service level": {
        "property": (f"{FRESHNESS}, element: t.a", "retention"),
        "value": (FRESHNESS, "2"),
        "unit": (FRESHNESS, "h"),
        "element": (FRESHNESS, "t.a"),
    },
    "A custom property": {"property": ("property: x, value: a", "owner"), "value": ("property: owner", "a")},
    "A support channel": {
        "channel": (WEBHOOK, "d"),
        "url": (WEBHOOK, "'https://hooks.example/b'"),
        "tool": (f"{WEBHOOK}, tool: teams", "webhook"),
    },
    "The team": {"name": ("", "a"), "members": ("", "[{username: a, role: owner}]")},
    "A team member": {"username": ("role: owner", "a"), "role": ("username: a", "owner")},
    "A server": {
        "type": ("type: postgres, database: s", "mysql"),
        **dict.fromkeys(["namespace", "schema", "dataset"], ("type: iceberg", "s")),
        **dict.fromkeys(["database", "catalog", "project", "warehouse"], ("type: iceberg", "lake")),
    },
}
REPORTED = {
    "The contract": {"roles": ("", "[{role: reader}]"), "price": ("", "{priceAmount: 1}")},
    "An option": dict.fromkeys(
        ["elementType", "distanceMetric", "embeddingModel", "embeddingModelVersion", "normalized"], ("", "x")
    ),
    "A quality rule": dict.fromkeys(["schedule", "scheduler"], (NULLS, "x")),
    "A relationship": {"type": (FOREIGN_KEY, "lookup")},  # the standard has only foreignKey so far
    "A service level": dict.fromkeys(["schedule", "scheduler", "valueExt"], (FRESHNESS, "5")),
}


def keys_of(schema):
    """Returns the keys that a JSON Schema allows, under any of its conditions, each with its own schemas."""
    found = {key: [value] for key, value in schema.get("properties", {}).items()}
    parts = [part for word in ("allOf", "oneOf", "anyOf") for part in schema.get(word, [])]
    for part in parts + [schema[word] for word in ("then", "else") if word in schema]:
        for key, values in keys_of(part).items():
            found.setdefault(key, []).extend(values)
    return found


def standard_keys(place):
    if place == "The contract":
        return keys_of(STANDARD).keys()
    if place == "An option":
        schemas = keys_of(STANDARD["$defs"]["SchemaBaseProperty"])["logicalTypeOptions"]
    else:
        schemas = [STANDARD["$defs"][name] for name in DEFINITIONS[place]]
    if place == "A server":
        schemas += STANDARD["$defs"]["ServerSource"].values()
    return {key for schema in schemas for key in keys_of(schema)}


def descriptive_keys(place):
    rows = re.findall(rf"^\| (?:{place}|Anywhere) \|(.*)", DOCS, re.MULTILINE)
    return set(re.findall(r"`(\w+)`", "".join(rows)))


def read(place, keys, key, value=None):
    own = yaml.safe_load(f"{{{keys}}}") | ({key: yaml.safe_load(value)} if value else {})
    document = PLACES[place].replace("...", json.dumps(own)[1:-1])
    if place == "An option" and key in OPTION_TYPES:
        document = document.replace("name: a,", f"name: a, logicalType: {OPTION_TYPES[key]},")
    top = {"apiVersion": "v3.2.0", "kind": "DataContract", "id": "c", "version": "1.0.0", "status": "active"}
    return parse_contract(json.dumps(top | yaml.safe_load(f"{{{document}}}"))).contract


def unenforced(contract):
    return [clause for clause in contract.clauses if clause.enforcement == Enforcement.NONE]


def cases(table):
    return [
        pytest.param(place, key, *case, id=f"{place}: {key}")
        for place in table
        for key, case in table[place].items()
    ]


def test_every_kind_of_object_in_the_standard_is_walked():
    with_keys = {name for name, schema in STANDARD["$defs"].items() if keys_of(schema)}
    assert with_keys == {*WITHIN_OTHERS, *(name for names in DEFINITIONS.values() for name in names)}


@pytest.mark.parametrize("place", PLACES)
def test_every_key_is_enforced_or_reported_or_listed_as_descriptive(place):
    tested = ENFORCED[place].keys() | REPORTED.get(place, {}).keys()
    assert tested <= standard_keys(place)
    assert not tested & descriptive_keys(place)
    assert standard_keys(place) - tested - descriptive_keys(place) == set()


@pytest.mark.parametrize(("place", "key", "keys", "value"), cases(ENFORCED))
def test_an_enforced_key_changes_the_contract(place, key, keys, value):
    before, after = read(place, keys, key), read(place, keys, key, value)
    if key in ("kind", "apiVersion"):
        assert before
        assert after is None
    else:
        assert unenforced(after) == []
        assert asdict(after) | {"clauses": ()} != asdict(before) | {"clauses": ()}


@pytest.mark.parametrize(("place", "key", "keys", "value"), cases(REPORTED))
def test_a_key_that_is_not_enforced_is_reported_with_a_reason(place, key, keys, value):
    assert unenforced(read(place, keys, key)) == []
    (clause,) = unenforced(read(place, keys, key, value))
    assert clause.reason
