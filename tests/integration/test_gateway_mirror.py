"""Upstream catalogs whose tables do not fit the mirror, and commands that meet a mirror which is behind."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from pyiceberg.exceptions import BadRequestError, ForbiddenError
from pyiceberg.types import StringType

from lakepact_catalog.services.poller import Poller
from tests.support import lakes
from tests.support.gateways import commits, in_front_of, lakepact_upstream, poll, upstreams
from tests.support.lakes import error, ok
from tests.support.orders import NAME, PROMISED, SCHEMA, amounts, create, orders, terms
from tests.support.services import eventually
from tests.support.views import create_view, replace_view
from tests.support.workers import run_workers

SET_OWNER = [{"action": "set-properties", "updates": {"owner": "checkout"}}]


def test_each_kind_of_poll_runs_when_it_is_due_and_not_before(idle_server, upstream):
    gateway = in_front_of(idle_server, upstream, poll="1h")
    create(gateway, 1.0)
    gateway.apply(PROMISED)
    upstream.direct.load_table(NAME).append(orders(2.0))
    upstream.direct.create_table("sales.new", SCHEMA)
    with mock.patch.object(Poller, "_start") as started:
        gateway.container.poller.start_due()
    started.assert_not_called()

    gateway.clock.ahead += 3600
    eventually(lambda: ("updated", "unknown") in commits(gateway))
    assert commits(gateway, "sales.new") == []
    gateway.clock.ahead += 9 * 3600
    eventually(lambda: commits(gateway, "sales.new"))


@pytest.mark.parametrize("other", ["sales.Orders", "Sales.orders"])
def test_a_name_that_differs_only_in_case_never_reaches_the_mirrored_table(gateway, upstream, other):
    location = create(gateway, 1.0).metadata_location
    assert gateway.load(other)["metadata-location"] == location
    upstream.direct.create_namespace_if_not_exists(other.partition(".")[0])
    upstream.direct.create_table(other, SCHEMA)
    for refused in (
        gateway.iceberg("GET", gateway.path(other)),
        gateway.iceberg("DELETE", gateway.path(other), params={"purgeRequested": "true"}),
        gateway.commit(SET_OWNER, other),
        gateway.rename(other, "sales.renamed"),
    ):
        assert "ignores letter case" in error(refused, 400)
    assert [other.startswith(problem["name"]) for problem in poll(gateway)["problems"]] == [True]
    assert gateway.catalog.list_namespaces() == [("sales",)]
    assert (gateway.load()["metadata-location"], amounts(gateway)) == (location, [1.0])


def test_rows_that_cannot_be_checked_for_want_of_a_root_are_refused(idle_server, tmp_path):
    with lakes.in_thread(tmp_path / "origin", workers=False) as origin:
        create(origin, 1.0)
        upstream = lakepact_upstream(origin)
        gateway = in_front_of(idle_server, replace(upstream, location=(tmp_path / "other").as_uri()))
        gateway.apply(PROMISED)
        table = gateway.catalog.load_table(NAME)
        with pytest.raises(BadRequestError, match="outside the warehouse's roots"):
            table.append(orders(-1.0))
        gateway.cli("warehouse", "update", "front", "-o", f"extra-locations={upstream.location}")
        assert poll(gateway)["problems"] == []
        with pytest.raises(ForbiddenError, match="amount"):
            table.append(orders(-1.0))
        assert amounts(origin) == [1.0]


def test_commands_see_direct_writes_without_a_poll(gateway, upstream):
    upstream.direct.create_namespace("sales")
    table = upstream.direct.create_table(NAME, SCHEMA)
    assert gateway.cli("table", "show", NAME, "-w", "front").status == 0
    table.append(orders(1.0))
    table.manage_snapshots().create_branch(table.metadata.current_snapshot_id, "audit").commit()
    table.append(orders(2.0), branch="audit")
    ok(gateway.manage("POST", f"tables/{NAME}/publish", {"branch": "audit"}))
    table.refresh().update_schema().add_column("region", StringType()).commit()
    assert "region" in gateway.cli("contract", "init", NAME, "-w", "front").out
    assert table.refresh().scan().count() == 2


def test_a_table_that_is_exported_back_to_its_upstream_has_no_commit_announced_twice(gateway, upstream):
    create(gateway, 1.0).append(orders(2.0))
    ok(gateway.manage("POST", "gateway/take-over", {"namespace": "sales"}))
    endpoints = ok(gateway.http.get("/catalog/v1/config", params={"warehouse": "front"}))["endpoints"]
    assert any(endpoint.endswith("/unregister") for endpoint in endpoints)
    target = [f"--property={name}={value}" for name, value in upstream.properties.items()]
    export = ("export", "upstream", *target, "--unregister", "-w", "front")
    assert gateway.cli(*export).status == 0
    assert poll(gateway)["mirrored"] == 1
    again = gateway.cli(*export)
    assert (again.status, "nothing to hand over" in again.out + again.err) == (0, True)
    assert [verb for verb, _ in commits(gateway)] == ["created", "updated", "updated", "dropped", "created"]
    assert amounts(gateway) == [1.0, 2.0]


def test_a_direct_write_from_before_an_override_does_not_use_it_up(gateway, upstream):
    create(gateway, 1.0, 2.0)
    gateway.apply(PROMISED, sla=terms(appendOnly="true"))
    upstream.direct.load_table(NAME).delete("amount = 1.0")
    gateway.step("override", reason="A planned clean-up.")
    gateway.catalog.load_table(NAME).delete("amount = 2.0")
    assert [len(gateway.events(f"contract.{verb}")) for verb in ("bypassed", "broken")] == [1, 1]


@pytest.mark.parametrize("ends_by", ["a step", "a file"])
def test_a_direct_write_from_before_the_end_of_a_contract_is_a_bypass(gateway, upstream, ends_by):
    create(gateway, 1.0)
    gateway.apply(PROMISED)
    upstream.direct.load_table(NAME).update_schema().delete_column("amount").commit()
    if ends_by == "a step":
        gateway.step("terminate", reason="It is over.")
    else:
        gateway.apply(PROMISED, status="retired")
    assert len(gateway.events("contract.bypassed")) == 1


def test_a_promised_column_that_was_renamed_directly_cannot_be_dropped(gateway, upstream):
    create(gateway, 1.0)
    gateway.apply(PROMISED)
    upstream.direct.load_table(NAME).update_schema().rename_column("amount", "total").commit()
    table = gateway.catalog.load_table(NAME)
    with pytest.raises(ForbiddenError, match=r"'total'.*column-dropped.*promised as 'amount'"):
        table.update_schema().delete_column("total").commit()
    table.update_schema().delete_column("note").commit()
    table.update_schema().rename_column("total", "amount").commit()
    assert amounts(gateway) == [1.0]


def test_a_rename_of_the_letter_case_alone_is_a_rename(gateway, upstream):
    create(gateway, 1.0)
    upstream.direct.rename_table(NAME, "sales.Orders")
    poll(gateway)
    assert [event["type"] for event in gateway.events("table.*")][2:] == ["lakepact.table.renamed"]


@pytest.mark.parametrize("name_here", [NAME, "sales.kept"])
def test_clean_up_spares_a_new_upstream_table_in_the_location_of_one_that_was_taken_over(
    gateway, upstream, name_here
):
    upstream.direct.create_namespace("sales")
    location = upstream.direct.create_table(NAME, SCHEMA).location()
    ok(gateway.manage("POST", "gateway/take-over", {"namespace": "sales", "force": True}))
    if name_here != NAME:
        ok(gateway.rename(NAME, name_here))
    newcomer = upstream.direct.create_table(NAME, SCHEMA)
    newcomer.append(orders(1.0))
    assert (newcomer.location(), len(poll(gateway)["problems"])) == (location, 1)
    gateway.clock.ahead += 10 * 86400
    task = ok(gateway.manage("POST", f"tables/{name_here}/maintenance", {"task": "orphans"}))
    run_workers(gateway)
    assert "same location" in gateway.manage("GET", f"tables/{name_here}/maintenance/{task['id']}").text
    assert newcomer.scan().to_arrow()["amount"].to_pylist() == [1.0]


@upstreams("sql", "reference")
@pytest.mark.parametrize(("purged", "kept", "amount"), [("sales.old", NAME, 2.0), (NAME, "sales.old", 1.0)])
def test_either_of_two_tables_that_a_rename_has_left_in_one_location_can_be_purged(
    gateway, upstream, purged, kept, amount
):
    upstream.direct.create_namespace("sales")
    old = upstream.direct.create_table(NAME, SCHEMA)
    old.append(orders(1.0))
    poll(gateway)
    upstream.direct.rename_table(NAME, "sales.old")
    new = upstream.direct.create_table(NAME, SCHEMA)
    new.append(orders(2.0))
    assert (new.location(), len(poll(gateway)["problems"])) == (old.location(), 1)
    gateway.catalog.purge_table(purged)
    (event,) = eventually(lambda: gateway.events("table.purged"))
    assert not event["data"]["purged"]
    assert not upstream.direct.table_exists(purged)
    assert upstream.direct.load_table(kept).scan().to_arrow()["amount"].to_pylist() == [amount]


@upstreams("sql", "reference")
@pytest.mark.parametrize("first", ["load", "exists", "create", "rename"])
def test_a_table_that_is_exported_back_is_found_before_the_next_poll(gateway, upstream, first):
    create(gateway, 1.0)
    ok(gateway.manage("POST", "gateway/take-over", {"namespace": "sales"}))
    gateway.create("sales.own")
    upstream.direct.register_table(NAME, gateway.load()["metadata-location"])
    ok(gateway.iceberg("POST", f"{gateway.path(NAME)}/unregister"))
    finds_it = {
        "load": lambda: gateway.iceberg("GET", gateway.path(NAME)).status_code == 200,
        "exists": lambda: gateway.catalog.table_exists(NAME),
        "create": lambda: gateway.try_create().status_code == 409,
        "rename": lambda: gateway.rename("sales.own", NAME).status_code == 409,
    }
    assert finds_it[first]()
    gateway.catalog.load_table(NAME).append(orders(2.0))
    assert upstream.direct.load_table(NAME).scan().to_arrow().num_rows == 2


@upstreams("sql", "reference")
def test_a_second_name_in_the_upstream_cannot_purge_a_table_that_was_taken_over(gateway, upstream):
    location = create(gateway, 1.0).metadata_location
    ok(gateway.manage("POST", "gateway/take-over", {"namespace": "sales"}))
    upstream.direct.create_namespace("other")
    upstream.direct.register_table("other.copy", location)
    with pytest.raises(BadRequestError, match="without a purge"):
        gateway.catalog.purge_table("other.copy")
    assert amounts(gateway) == [1.0]


@upstreams("reference")
def test_a_rest_upstream_purges_a_table_whose_location_lakepact_would_refuse(gateway, upstream):
    upstream.direct.create_namespace("sales")
    upstream.direct.create_table(NAME, SCHEMA, location=f"{upstream.location}/odd//orders")
    gateway.catalog.purge_table(NAME)
    assert not upstream.direct.table_exists(NAME)


def test_a_purge_deletes_the_files_once_the_second_name_has_been_dropped_directly(gateway, upstream):
    location = create(gateway, 1.0).metadata_location
    upstream.direct.register_table("sales.copy", location)
    poll(gateway)
    upstream.direct.drop_table("sales.copy")
    gateway.catalog.purge_table(NAME)
    assert not Path(location.removeprefix("file://")).exists()


@upstreams("sql", "reference")
def test_a_purge_spares_the_files_of_a_table_that_is_registered_in_the_upstream(gateway, upstream):
    location = create(gateway, 1.0).metadata_location
    copy = upstream.direct.register_table("sales.copy", location)
    assert "overlaps" in poll(gateway)["problems"][0]["message"]
    for name in (NAME, "sales.copy"):
        with pytest.raises(BadRequestError, match="without a purge"):
            gateway.catalog.purge_table(name)
    upstream.direct.drop_table("sales.copy")

    ok(gateway.manage("POST", "gateway/take-over", {"namespace": "sales"}))
    upstream.direct.register_table(NAME, location)
    gateway.catalog.drop_table(NAME)
    purged = gateway.cli("table", "purge", NAME, "--yes", "-w", "front")
    assert "may share its files" in purged.out + purged.err
    poll(gateway)
    assert copy.scan().to_arrow()["amount"].to_pylist() == amounts(gateway) == [1.0]


@upstreams("nessie")
def test_appends_that_nessie_shows_as_one_commit_break_no_promise(gateway, upstream):
    create(gateway, 1.0)
    gateway.apply(PROMISED, sla=terms(appendOnly="true", timeTravel="3d"))
    table = upstream.direct.load_table(NAME)
    for amount in (2.0, 3.0):
        table.append(orders(amount))
    poll(gateway)
    (change,) = gateway.events("table.updated")[-1]["data"]["changes"]
    assert (change["kind"], change["rows_added"], gateway.events("contract.bypassed")) == (
        "rows-overwritten",
        2,
        [],
    )
    table.delete("amount = 1.0")
    table.append(orders(4.0))
    poll(gateway)
    (bypassed,) = gateway.events("contract.bypassed")
    assert [violation["rule"] for violation in bypassed["data"]["violations"]] == ["rows-removed"]


def test_a_commit_is_judged_against_a_view_as_it_is_in_the_upstream(idle_server, tmp_path):
    with lakes.in_thread(tmp_path / "origin", workers=False) as origin:
        create(origin)
        create_view(origin, "sales.big", "SELECT id FROM sales.orders WHERE note > ''", id="long")
        gateway = in_front_of(idle_server, lakepact_upstream(origin))
        gateway.apply("- {name: id, logicalType: integer}", "sales.big")
        gateway.step("sign", consumer="finance")
        ok(replace_view(origin, "sales.big", "SELECT id FROM sales.orders WHERE amount > 0", id="long"))
        table = gateway.catalog.load_table(NAME)
        with pytest.raises(ForbiddenError, match="view-broken"):
            table.update_schema().delete_column("amount").commit()
        table.update_schema().delete_column("note").commit()
