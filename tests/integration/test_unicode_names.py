"""A name is the same however its accents are typed, and may hold joined emoji."""

import pytest
from sqlalchemy import update

from lakepact_workers.resources.resource_store import resources
from tests.support.lakes import contract, error, ok

COMPOSED = "Caf\u00e9"
DECOMPOSED = "Cafe\u0301"
JOINED = "team \U0001f469\u200d\U0001f4bb \u0633\u0641\u0627\u0631\u0634\u200c\u0647\u0627"
EMAIL = {"email": {"address": "team@example.com"}}


def test_decomposed_and_composed_accents_name_one_resource(lake):
    lake.resource("Subscription", COMPOSED, to=EMAIL)
    assert lake.resource("Subscription", DECOMPOSED, to=EMAIL)["resources"][0]["result"] == "updated"
    assert len(lake.cli("subscription", "list", "--json").json) == 1
    assert lake.cli("subscription", "delete", COMPOSED.upper()).status == 0


def test_runs_and_events_are_found_by_either_spelling(sqlite_server):
    lake = sqlite_server
    lake.create(f"sales.{COMPOSED}")
    lake.resource("Trigger", DECOMPOSED, inputs=[f"sales.{COMPOSED}"])
    run = ok(lake.manage("POST", f"triggers/{COMPOSED}/fire"))
    for name in (COMPOSED, DECOMPOSED):
        listed = lake.cli("run", "list", "--trigger", name, "--json").json
        assert [entry["id"] for entry in listed] == [run["id"]]
        assert len(lake.events("table.created", table=f"sales.{name}")) == 1


def test_twins_from_an_earlier_release_both_stay_reachable(lake):
    twins = {"first": COMPOSED, "second": DECOMPOSED, "third": "Stra\u00dfe", "fourth": "Strasse"}
    for placeholder, name in twins.items():
        lake.resource("Subscription", placeholder, tables=[f"sales.{placeholder}"], to=EMAIL)
        with lake.container.database.write() as connection:
            row = update(resources).where(resources.c.key == placeholder)
            connection.execute(row.values(name=name, key=name.lower()))
    for placeholder, name in twins.items():
        shown = lake.cli("subscription", "show", name, "--json").json
        assert shown["spec"]["tables"] == [f"sales.{placeholder}"]
    assert lake.cli("subscription", "delete", COMPOSED).status == 0
    assert lake.cli("subscription", "show", COMPOSED, "--json").json["name"] == DECOMPOSED


def test_joined_names_are_accepted_and_printed_intact(sqlite_server):
    lake = sqlite_server
    lake.create()
    lake.resource("Trigger", JOINED, inputs=["sales.orders"])
    lake.apply(id=JOINED)
    ok(lake.manage("POST", "tags", {"on": "sales.orders", "add": [JOINED]}))
    assert JOINED in lake.cli("trigger", "list").out
    assert JOINED in lake.cli("trigger", "show", JOINED).out
    assert JOINED in lake.cli("contract", "list").out
    assert lake.cli("contract", "show", JOINED, "--json").json["id"] == JOINED


@pytest.mark.parametrize("name", ["a\u202eb", "a\u200db"])
def test_names_that_mislead_a_reader_are_refused(sqlite_server, name):
    lake = sqlite_server
    lake.create()
    subscription = {"kind": "Subscription", "name": name, "to": EMAIL}
    assert "invisible" in error(lake.manage("POST", "resources", {"resources": [subscription]}), 400)
    assert "printable" in error(lake.manage("POST", "contracts", {"source": contract(id=name)}), 400)
    assert "printable" in error(lake.manage("POST", "tags", {"on": "sales.orders", "add": [name]}), 400)
