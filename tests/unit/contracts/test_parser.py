"""Tests parsing contract files, and the errors and warnings that they produce."""

import codecs
from pathlib import Path

import pytest

from lakepact_contracts.model import Enforcement
from lakepact_contracts.parser import parse_contract
from tests.support.lakes import command, contract
from tests.support.orders import terms
from tests.support.services import ROOT

ORDERS = (ROOT / "examples/orders.odcs.yaml").read_text()
PUBLIC = ROOT.parent / "shared/public-contracts"


def errors(text):
    reading = parse_contract(text)
    assert reading.contract is None
    return [
        (each.line, f"{each.message}. {each.suggestion}")
        for each in reading.problems
        if each.severity == "error"
    ]


def test_every_clause_says_how_it_is_enforced():
    text = contract(
        "- {name: id, required: true, unique: true, logicalTypeOptions: {format: uuid}}",
        quality="[{type: text, description: be nice}]",
        sla="[{property: frequency, value: 6, unit: h}, {property: retention, value: 1, unit: y}]",
    )
    classes = {each.text: each.enforcement for each in parse_contract(text).contract.clauses}
    assert classes["no nulls"] == classes["is not dropped or renamed"] == Enforcement.AT_COMMIT
    assert (
        classes["no duplicates in (id)"]
        == classes["new data at least every 6 hours"]
        == Enforcement.AFTER_COMMIT
    )
    assert classes["no values that are not in the format uuid"] == Enforcement.AT_COMMIT
    assert classes["be nice"] == classes["retention 1 y"] == Enforcement.NONE


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + ORDERS.encode(),
        ORDERS.encode("utf-16"),
        ORDERS.replace("\n", "\r\n").encode(),
        ORDERS.replace("logicalType", "logical_type")
        .replace("active", "Active")
        .replace("true", "yes")
        .encode(),
    ],
    ids=["bom", "utf-16", "crlf", "spelling"],
)
def test_encoding_line_endings_and_key_spelling_do_not_change_a_contract(saved):
    assert parse_contract(saved).contract == parse_contract(ORDERS).contract is not None


def test_values_keep_their_spelling():
    found = parse_contract(
        contract("- {name: no}\n- {name: 2020-01-01}\n- {name: 007}", version="1.10")
    ).contract
    assert (found.version, [each.name for each in found.tables[0].columns]) == (
        "1.10",
        ["no", "2020-01-01", "007"],
    )


@pytest.mark.parametrize(
    ("properties", "said"),
    [
        ("- {name: a, requird: true}", "Did you mean 'required'?"),
        ("- {name: a, logicalType: strnig}", "Did you mean 'string'?"),
        ("- {name: a, required: maybe}", "true or false"),
        ("- {name: a, name: b}", "duplicate key 'name'"),
        ("- {name: a, quality: [{metric: nullValues}]}", "mustBe: 0"),
        ("- {name: a, quality: [{metric: nulValues, mustBe: 0}]}", "Did you mean 'nullValues'?"),
        ("- {name: a, logicalType: integer, logicalTypeOptions: {minimum: ten}}", "'ten' is not a value"),
        ("- {name: a, logicalTypeOptions: {pattern: '(?=a)'}}", "RE2"),
        ("- {name: a, logicalTypeOptions: {pattern: '((a{100}){100}){100}'}}", "pattern"),
        ("- {name: a", "not valid YAML"),
    ],
)
def test_a_mistake_in_an_enforced_part_is_an_error_with_its_line(properties, said):
    ((line, message),) = errors(contract(properties))
    assert line in (12, 13)
    assert said in message


def test_copy_and_paste_mistakes_get_a_hint():
    assert "Markdown fence" in errors(f"```yaml\n{ORDERS}```\n")[0][1]
    assert "no-break space" in errors(ORDERS.replace(": ", ":\xa0", 1))[0][1]


def test_a_support_channel_without_an_address_is_reported_as_not_enforced():
    support = "[{channel: mail, url: 'mailto:a@example.com'}, {channel: wiki, url: 'https://example.com'}]"
    clauses = parse_contract(contract(support=support)).contract.clauses
    assert [each.text for each in clauses if each.enforcement == Enforcement.NONE] == [
        "alerts to support channel wiki"
    ]


def test_a_mistake_in_an_unenforced_part_is_a_warning_that_quotes_no_value():
    reading = parse_contract(contract(servers="[{server: x, type: postgres, port: hunter2}]", extra="1"))
    assert reading.contract is not None
    assert {each.severity for each in reading.problems} == {"warning"}
    assert "hunter2" not in str(reading.problems)


def test_an_unknown_physical_type_falls_back_on_the_logical_one():
    reading = parse_contract(contract("- {name: a, logicalType: integer, physicalType: whatsit}"))
    assert reading.contract.tables[0].columns[0].accepts("long")
    assert "whatsit" in reading.problems[0].message


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)
)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (BOMB, "aliases expanded"),
        ("a: " + "[" * 100_000, "levels deep"),
        ("#" * (5 << 20), "larger than 4 MiB"),
        ("", "empty"),
        ("a: &a [*a]", "anchor"),
    ],
    ids=["bomb", "deep", "huge", "empty", "cycle"],
)
def test_a_hostile_file_is_refused_under_a_stated_limit(text, said):
    assert said in errors(text)[0][1]


def test_the_namespace_comes_from_the_name_then_the_flag_then_the_server():
    servers = "[{server: lake, type: iceberg, namespace: from_server}]"
    assert parse_contract(contract(table="a.b", servers=servers), ("flag",)).contract.tables[0].name == (
        "a",
        "b",
    )
    assert parse_contract(contract(table="b", servers=servers), ("flag",)).contract.tables[0].name == (
        "flag",
        "b",
    )
    assert parse_contract(contract(table="b", servers=servers)).contract.tables[0].name == (
        "from_server",
        "b",
    )


def test_the_data_contract_specification_is_converted():
    text = """
dataContractSpecification: 1.1.0
id: orders
info: {title: Orders, version: 1.0.0, owner: checkout, status: active}
definitions: {money: {type: decimal, minimum: 0}}
models:
  orders:
    fields:
      id: {type: bigint, required: true, unique: true}
      amount: {$ref: '#/definitions/money'}
"""
    found = parse_contract(text, ("sales",)).contract
    (table,) = found.tables
    assert (found.owner, table.name, table.columns[0].types) == ("checkout", ("sales", "orders"), ("long",))
    assert [(each.rule, each.path) for each in table.values] == [
        ("null-values", ("id",)),
        ("value-too-small", ("amount",)),
    ]


@pytest.mark.parametrize(
    "file",
    [ROOT / "examples/orders.odcs.yaml", *sorted(PUBLIC.glob("*.yaml"))],
    ids=lambda file: Path(file).stem,
)
def test_real_world_contracts_pass_lint(file):
    """The public samples are used only if they are next to the checkout, because they cannot be redistributed."""
    ran = command("contract", "lint", file)
    assert ran.status == 0, ran.err


@pytest.mark.skipif(not PUBLIC.exists(), reason="the public samples are not next to the checkout")
def test_few_clauses_of_real_world_contracts_are_not_enforced():
    """Another engine's checks and the terms that no catalog can see count on neither side."""
    unseen = ("schedule", "price", "roles", "generalAvailability", "endOfSupport", "endOfLife", "alerts to")
    clauses = [
        clause
        for file in PUBLIC.glob("*.yaml")
        for clause in parse_contract(file.read_bytes()).contract.clauses
        if not clause.text.startswith(("custom check", *unseen))
    ]
    assert sum(clause.enforcement == Enforcement.NONE for clause in clauses) <= 0.03 * len(clauses)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rebuildWindow": "8d"}, "at most 7 days"),
        ({"rebuildWindow": "1h", "timeTravel": "1d"}, "a rebuild ends its history"),
        ({"onViolation": "quarantaine"}, "cannot be 'quarantaine'"),
        ({"existingDate": "ignore"}, "cannot be 'existingDate'"),
        ({"quarantineRetention": 0}, "cannot be 0"),
    ],
)
def test_a_term_that_cannot_be_kept_is_an_error(values, message):
    result = parse_contract(contract(sla=terms(**values)))
    assert result.contract is None
    assert message in result.problems[0].message
