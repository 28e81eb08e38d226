"""Tests the OpenLineage events with a real Marquez, and against the specification's JSON Schemas.

The schemas are in no package. To check against them, set `LAKEPACT_TEST_OPENLINEAGE_SPEC` to the `spec` folder of a
clone of OpenLineage.
"""

import json
import os
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from pyiceberg.exceptions import ForbiddenError
from pyiceberg.types import StringType
from referencing import Registry, Resource

import lakepact
from tests.support import identity, orders
from tests.support.docs import snippet
from tests.support.lakes import ok
from tests.support.marquez import Marquez
from tests.support.orders import NAME
from tests.support.views import create_view
from tests.support.workers import run_workers

NAMESPACE = "iceberg://default"


def subscribe(lake, url, tmp_path):
    (tmp_path / "lineage.yaml").write_text(
        snippet("docs/guides/lineage.md", "Subscribe a lineage server", lake)
    )
    assert lake.cli("apply", tmp_path / "lineage.yaml", LINEAGE_URL=url).status == 0
    assert lake.cli("subscription", "test", "lineage").out == "Delivered.\n"


def tell_story(lake):
    """Does one of each thing that lineage describes. Returns the table and the snapshot that the run pinned."""
    table = orders.create(lake)
    lake.apply(orders.PROMISED, sla="[{property: latency, value: 1, unit: h}]")
    table.append(orders.orders(1.0, 2.0))
    pinned = table.current_snapshot().snapshot_id
    table.update_schema().add_column("coupon", StringType(), doc="A code").commit()
    with pytest.raises(ForbiddenError):
        table.update_schema().delete_column("amount").commit()
    lake.create("sales.draft")
    lake.write("sales.draft")
    ok(lake.rename("sales.draft", "sales.scores"))
    lake.resource("Trigger", "churn", inputs=NAME)
    with lakepact.run(id=ok(lake.manage("POST", "triggers/churn/fire"))["id"], url=lake.url) as run:
        run.wrote("sales.scores")
    lake.create("sales.scratch")
    lake.catalog.drop_table("sales.scratch")
    create_view(lake, "sales.big", "SELECT id FROM sales.orders")
    run_workers(lake)
    lake.clock.ahead += 7200
    run_workers(lake)
    assert {each["state"] for each in ok(lake.manage("GET", "deliveries?limit=1000"))["deliveries"]} == {
        "done"
    }
    return table, pinned


@pytest.fixture
def sent(idle_server, receiver, tmp_path):
    subscribe(idle_server, receiver.url, tmp_path)
    tell_story(idle_server)
    return [request.json for request in receiver.at("api/v1/lineage")]


@pytest.mark.marquez
def test_marquez_shows_the_schema_the_contract_results_and_the_run(idle_server, postgres, tmp_path):
    with Marquez(postgres.database()) as marquez:
        subscribe(idle_server, marquez.url, tmp_path)
        table, pinned = tell_story(idle_server)
        dataset = marquez.get("namespaces", NAMESPACE, "datasets", NAME)
        jobs = {job["name"]: job for job in marquez.get("namespaces", NAMESPACE, "jobs")["jobs"]}
        commits = marquez.get("namespaces", NAMESPACE, "jobs", f"{NAME}.commit", "runs")["runs"]
        scores = marquez.get("namespaces", NAMESPACE, "datasets", "sales.scores")
        listed = marquez.get("namespaces", NAMESPACE, "datasets")["datasets"]
        by_location = marquez.get("namespaces", "file", "datasets", table.location().removeprefix("file://"))
    assert [field["name"] for field in dataset["fields"]] == ["id", "amount", "note", "coupon"]
    assert by_location["fields"] == dataset["fields"]
    assert scores["fields"]
    assert {each["name"] for each in listed if not each["deleted"]} == {NAME, "sales.scores", "sales.big"}
    assertions = dataset["facets"]["dataQualityAssertions"]["assertions"]
    assert [(each["assertion"], each["success"]) for each in assertions] == [("data-late", False)]
    assert sorted(run["state"] for run in commits) == ["COMPLETED", "COMPLETED", "COMPLETED", "FAILED"]
    churn = jobs["churn"]
    assert churn["latestRun"]["state"] == "COMPLETED"
    assert [[each["name"] for each in churn[side]] for side in ("inputs", "outputs")] == [
        [NAME],
        ["sales.scores"],
    ]
    assert dataset["facets"]["version"]["datasetVersion"] == str(pinned)


def test_each_change_is_one_run_of_its_tables_job(sent):
    def lifecycle(event):
        return event["outputs"] and event["outputs"][0]["facets"].get("lifecycleStateChange", {}).get(
            "lifecycleStateChange"
        )

    commits = [event for event in sent if event["job"]["name"].endswith(".commit")]
    assert [
        (event["job"]["name"].split(".")[1], event["eventType"], lifecycle(event) or None)
        for event in commits
    ] == [
        ("orders", "COMPLETE", "CREATE"),
        ("orders", "COMPLETE", None),
        ("orders", "COMPLETE", "ALTER"),
        ("orders", "FAIL", None),
        ("draft", "COMPLETE", "CREATE"),
        ("draft", "COMPLETE", None),
        ("scores", "COMPLETE", "RENAME"),
        ("scratch", "COMPLETE", "CREATE"),
        ("scratch", "COMPLETE", "DROP"),
        ("big", "COMPLETE", "CREATE"),
    ]
    assert commits[1]["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] == 2
    assert len(commits[1]["outputs"][0]["facets"]["schema"]["fields"]) == 3  # as it was then
    customer = commits[4]["outputs"][0]["facets"]["schema"]["fields"][2]
    assert [field["name"] for field in customer["fields"]] == ["country", "city"]
    run = [event for event in sent if event["job"]["name"] == "churn"]
    assert [event["eventType"] for event in run] == ["START", "RUNNING", "COMPLETE"]
    assert len({event["run"]["runId"] for event in run}) == 1
    assert {event["run"]["facets"]["processing_engine"]["name"] for event in sent} == {"Lakepact"}


def test_a_passing_commit_does_not_hide_an_open_breach(sent, idle_server, receiver):
    idle_server.catalog.load_table(NAME).update_schema().add_column("more", StringType()).commit()
    run_workers(idle_server)
    latest = receiver.requests[-1].json
    assertions = latest["inputs"][0]["inputFacets"]["dataQualityAssertions"]["assertions"]
    assert [(each["assertion"], each["success"]) for each in assertions] == [
        ("contract", True),
        ("data-late", False),
    ]
    assert latest["eventType"] == "FAIL"


def test_a_rebuild_counts_its_rows(idle_server, receiver):
    orders.create(idle_server, 1.0)
    idle_server.apply(orders.PROMISED, sla=orders.terms(rebuildWindow="1h"))
    idle_server.resource("Subscription", "lineage", to={"openlineage": {"url": receiver.url}})
    idle_server.catalog.drop_table(NAME)
    orders.create(idle_server, 1.0, 2.0, 3.0)
    run_workers(idle_server)
    (output,) = (output for request in receiver.requests for output in request.json["outputs"])
    assert output["outputFacets"]["outputStatistics"]["rowCount"] == 3


def test_a_runs_output_has_no_schema_that_the_subscriber_may_not_see(provider, receiver, tmp_path):
    with identity.secured(tmp_path, provider, workers=False) as root:
        for name in (NAME, "sales.secret"):
            root.create(name)
        root.grant("read", NAME, "bob")
        bob = root.user("bob")
        bob.resource("Subscription", "lineage", events=["run.*"], to={"openlineage": {"url": receiver.url}})
        run_id = ok(bob.manage("POST", "runs", {"inputs": [NAME]}))["id"]
        outputs = [{"table": name} for name in (NAME, "sales.secret", "not..a name")]
        ok(bob.manage("POST", f"runs/{run_id}/report", {"status": "succeeded", "outputs": outputs}))
        run_workers(root)
    assert ["schema" in each["facets"] for each in receiver.requests[-1].json["outputs"]] == [
        True,
        False,
        False,
    ]


def test_an_endpoint_a_token_and_a_namespace_can_be_chosen(idle_server, receiver):
    to = {"url": f"{receiver.url}/openapi/lineage", "token": "hunter2", "namespace": "lake"}
    idle_server.resource("Subscription", "lineage", to={"openlineage": to})
    location = idle_server.create()["location"]
    for file in Path(location.removeprefix("file://")).rglob("*.metadata.json"):
        file.unlink()
    run_workers(idle_server)
    (request,) = receiver.at("openapi/lineage")
    (output,) = request.json["outputs"]
    assert (request.headers["authorization"], output["namespace"]) == ("Bearer hunter2", "lake")
    assert "schema" not in output["facets"]


@pytest.mark.skipif(
    "LAKEPACT_TEST_OPENLINEAGE_SPEC" not in os.environ, reason="OpenLineage's schemas are not at hand"
)
def test_every_event_and_facet_is_valid_against_the_specification(sent):
    spec = Path(os.environ["LAKEPACT_TEST_OPENLINEAGE_SPEC"])
    schemas = {
        file.name: json.loads(file.read_text())
        for file in [spec / "OpenLineage.json", *spec.glob("facets/*.json")]
    }
    registry = Registry().with_resources(
        (each["$id"], Resource.from_contents(each)) for each in schemas.values()
    )

    def validate(value, url):
        """A facet's schema is found by its file name, since the clone may have another version of it."""
        file, _, fragment = url.rpartition("/")[0].partition("#")
        reference = f"{schemas[file.rpartition('/')[2]]['$id']}#{fragment}/{url.rpartition('/')[2]}"
        checker = Draft202012Validator.FORMAT_CHECKER
        Draft202012Validator({"$ref": reference}, registry=registry, format_checker=checker).validate(value)

    for event in sent:
        validate(event, event["schemaURL"])
        for owner in [event["run"], event["job"], *event["inputs"], *event["outputs"]]:
            for key in ("facets", "inputFacets", "outputFacets"):
                for facet in owner.get(key, {}).values():
                    validate(facet, facet["_schemaURL"])
