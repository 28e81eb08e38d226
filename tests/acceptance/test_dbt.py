"""Runs real dbt-duckdb, as docs/guides/dbt.md describes, while a consumer reads the table."""

import shlex
from importlib.util import find_spec
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from ruamel.yaml import YAML

from tests.support.docs import snippet, snippets
from tests.support.lakes import command
from tests.support.pipelines import (
    FEBRUARY,
    JANUARY,
    MARCH,
    Consumer,
    Project,
    create,
    departed,
    scheduled,
    sign_contract,
    terms,
    totals,
)
from tests.support.services import eventually

pytestmark = pytest.mark.pipelines

GUIDE = "docs/guides/dbt.md"
both_ways = pytest.mark.parametrize("renames", [True, False], ids=["swap", "drop-and-create"])


class Dbt(Project):
    def __init__(self, lake, folder):
        super().__init__(lake, folder)
        self.profiles = YAML().load(snippet(GUIDE, "Connect dbt", self))
        self.target = self.profiles["lake"]["outputs"]["prod"]
        self.target["config_options"] = {"autoinstall_known_extensions": False}
        self.write("dbt_project.yml", "{name: nyc, profile: lake}")
        self.write("models/flights.sql", snippet(GUIDE, "Allow rebuilds", self))
        self._install_extensions()

    def _install_extensions(self):
        """Puts the extensions in dbt's home directory, so that DuckDB does not download them."""
        with duckdb.connect(config={"extension_directory": str(self.folder / ".duckdb/extensions")}) as duck:
            for name in ("avro", "httpfs", "iceberg"):
                (file,) = Path(find_spec(f"duckdb_extension_{name}").origin).parent.rglob(
                    "*.duckdb_extension"
                )
                duck.install_extension(str(file))

    def allow_renames(self, renames):
        if not renames:
            self.target["attach"][0]["capabilities"]["supports_rename"] = False

    def build(self, source, *flags, succeeds=True):
        self.set_source(source)
        YAML().dump(self.profiles, self.folder / "profiles.yml")
        return self.run("dbt", "run", "--no-use-colors", *flags, succeeds=succeeds)

    def sign_with_window(self):
        sign_contract(self.lake, terms(snippets(GUIDE, "Allow rebuilds", self)[1]))


@pytest.fixture
def dbt(sqlite_server, tmp_path):
    with Dbt(sqlite_server, tmp_path / "project") as project:
        yield project


def tables(lake):
    return [name for _, name in lake.catalog.list_tables("nyc")]


@both_ways
def test_a_table_model_is_rebuilt_without_a_gap_and_a_breaking_one_is_not(dbt, renames):
    dbt.allow_renames(renames)
    dbt.build(departed(JANUARY))
    dbt.sign_with_window()
    with dbt.watched() as watch:
        dbt.build(departed(FEBRUARY))
        output = dbt.build(departed(MARCH).drop_columns("distance"), succeeds=False)
        assert snippet(GUIDE, "When a model breaks the contract", dbt).strip() in output
        assert Consumer(dbt.lake).read() == totals(departed(FEBRUARY))
        dbt.build(departed(MARCH))
    watch.saw_only(*(totals(departed(number)) for number in (JANUARY, FEBRUARY, MARCH)))
    assert {event["data"]["actor"] for event in dbt.lake.events("rebuild.started")} == {"dbt"}
    assert tables(dbt.lake) == ["flights"]


@both_ways
def test_an_incremental_model_grows_and_is_fully_refreshed_without_a_gap(dbt, renames):
    dbt.allow_renames(renames)
    dbt.write("models/flights.sql", snippet(GUIDE, "Load incrementally", dbt))
    dbt.build(departed(JANUARY))
    dbt.sign_with_window()
    with dbt.watched() as watch:
        assert "[null-values]" in dbt.build(scheduled(MARCH), "--full-refresh", succeeds=False)
        assert dbt.lake.cli("table", "cancel-rebuild", "nyc.flights").status == 0
        dbt.build(departed(FEBRUARY))
        dbt.build(departed(MARCH), "--full-refresh")
    watch.saw_only(
        totals(departed(JANUARY)), totals(departed(JANUARY), departed(FEBRUARY)), totals(departed(MARCH))
    )
    assert tables(dbt.lake) == ["flights"]


def test_a_merge_is_one_commit_but_the_default_strategy_loses_rows_to_a_refusal(dbt):
    model = snippet(GUIDE, "Load incrementally", dbt)
    dbt.write("models/flights.sql", model)
    create(dbt.lake, pa.concat_tables([departed(JANUARY), departed(FEBRUARY).slice(0, 10_000)]))
    sign_contract(dbt.lake)
    before = Consumer(dbt.lake).read()
    with dbt.watched() as watch:
        assert "[null-values]. Found: 1,261." in dbt.build(scheduled(FEBRUARY), succeeds=False)
        dbt.build(departed(FEBRUARY))
    watch.saw_only(before, totals(departed(JANUARY), departed(FEBRUARY)))

    dbt.write("models/flights.sql", model.replace(", incremental_strategy='merge'", ""))
    assert "[null-values]" in dbt.build(scheduled(FEBRUARY), succeeds=False)
    assert Consumer(dbt.lake).read() == totals(departed(JANUARY))


def test_without_a_window_the_output_of_dbt_names_the_term(dbt):
    create(dbt.lake, departed(JANUARY))
    sign_contract(dbt.lake)
    with dbt.watched() as watch:
        output = dbt.build(departed(FEBRUARY), succeeds=False)
    assert snippets(GUIDE, "Allow rebuilds", dbt)[2].strip() in output
    watch.saw_only(totals(departed(JANUARY)))


def test_without_a_name_of_its_own_dbt_shows_its_gap_to_other_nameless_clients(dbt):
    del dbt.target["secrets"]
    create(dbt.lake, departed(JANUARY))
    dbt.sign_with_window()
    with dbt.watched() as watch:
        dbt.build(departed(FEBRUARY))
    named, nameless = watch.answers
    assert named == [totals(departed(JANUARY)), totals(departed(FEBRUARY))]
    assert any("does not exist" in answer for answer in nameless)


def test_with_authentication_a_rebuild_belongs_to_the_client(dbt):
    lake = dbt.lake
    lake.catalog.create_namespace("nyc")
    admin = command("bootstrap", "--data", lake.data).out.strip().partition("=")[2]
    eventually(lambda: lake.iceberg("GET", "namespaces").status_code == 401)
    lake.sign_in(lake.cli("token", LAKEPACT_CREDENTIAL=admin).out.strip())
    del lake.catalog
    grant, secrets = snippets(GUIDE, "Use authentication", dbt)
    dbt.environment["DBT_ENV_SECRET_LAKEPACT"] = (
        lake.cli("client", "create", "dbt").out.strip().rpartition(":")[2]
    )
    assert lake.cli(*shlex.split(grant)[1:]).status == 0
    dbt.target["secrets"] = YAML().load(secrets)
    del dbt.target["attach"][0]["options"]["authorization_type"]

    dbt.build(departed(JANUARY))
    dbt.sign_with_window()
    with dbt.watched() as watch:
        dbt.build(departed(FEBRUARY))
    watch.saw_only(totals(departed(JANUARY)), totals(departed(FEBRUARY)))
    assert [event["data"]["actor"] for event in lake.events("rebuild.started")] == ["client:dbt"]
    assert tables(lake) == ["flights"]


DOCUMENTED = """
groups: [{name: ops, owner: {name: Flight operations, email: ops@example.com}}]
sources:
  - name: raw
    tables:
      - name: feed
        config: {loaded_at_field: at, freshness: {error_after: {count: 1, period: day}}}
        columns: [{name: id, data_tests: [not_null]}]
      - name: other
models:
  - name: flights
    config: {group: ops}
    columns:
      - {name: id, data_type: bigint, data_tests: [unique, not_null]}
      - name: month
        data_tests:
          - accepted_values: {arguments: {values: [1, 2], quote: false}}
          - not_null: {config: {severity: warn}}
      - name: distance
        data_tests:
          - not_null: {config: {where: "month = 1"}}
          - relationships: {arguments: {to: "ref('routes')", field: miles}}
  - name: routes
    config: {contract: {enforced: true}}
    constraints: [{type: primary_key, columns: [origin, miles]}]
    columns:
      - {name: origin, data_type: varchar}
      - {name: miles, data_type: "decimal(9,2)", constraints: [{type: check, expression: miles > 0}]}
"""


def test_contracts_are_imported_from_the_manifest_and_hold_dbt_to_its_tests(dbt):
    dbt.write("models/routes.sql", "{{ config(materialized='table') }} select 'JFK' as origin, 1 as miles")
    dbt.write("models/step.sql", "{{ config(materialized='ephemeral') }} select 1")
    dbt.write("models/schema.yml", DOCUMENTED)
    dbt.write("tests/few_flights.sql", "select 1 from {{ ref('flights') }} having count(*) > 1e9")
    dbt.build(departed(JANUARY), "--select", "flights")
    folder = dbt.folder / "contracts"
    arguments = ("contract", "import", "--dbt", dbt.folder / "target/manifest.json", "-o", folder)

    imported = command(*arguments, "--json").json
    assert sorted((entry["what"], entry["reason"][:21]) for entry in imported["not_enforced"]) == [
        ("the freshness check", "a source gets no cont"),
        ("the model", "it is ephemeral, so i"),
        ("the test few_flights", "it is a singular test"),
        ("the test not_null_flights_month", "it only warns"),
        ("the test source_not_null_raw_feed_id", "only models, seeds an"),
    ]
    assert command(*arguments).out.endswith("Wrote no drafts.\n")
    for file in folder.iterdir():
        file.write_text(file.read_text().replace("status: draft", "status: active"))
        assert dbt.lake.cli("contract", "apply", file).status == 0
    flights, routes = (
        dbt.lake.cli("contract", "show", name, "--json").json for name in ("nyc.flights", "nyc.routes")
    )
    assert flights["owner"] == "Flight operations"
    assert "(distance) refers to nyc.routes (miles)" in {clause["text"] for clause in flights["clauses"]}
    assert {"exists as decimal(9,2)", "no nulls", "no duplicates in (origin, miles)"} <= {
        clause["text"] for clause in routes["clauses"]
    }
    assert sum("miles > 0" in clause["text"] for clause in routes["clauses"]) == 1

    dbt.build(departed(FEBRUARY), "--select", "flights")
    assert "[value-not-allowed]" in dbt.build(departed(MARCH), "--select", "flights", succeeds=False)
