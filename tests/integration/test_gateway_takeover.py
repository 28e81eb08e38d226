"""Takeovers and hand-backs that meet a mirror which is behind, or files that the upstream also uses."""

from pathlib import Path

import pytest
from pyiceberg.catalog import load_catalog

from lakepact_catalog.upstream.rest import RestUpstream
from lakepact_common.errors import UnavailableError
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from tests.support.gateways import poll, upstreams
from tests.support.lakes import error, ok
from tests.support.orders import NAME, SCHEMA, create, orders
from tests.support.views import create_view, replace_view
from tests.support.workers import run_workers

VIEW = "sales.big"


def take_over(gateway, **options):
    return gateway.manage("POST", "gateway/take-over", {"namespace": "sales", **options})


def stored_sql(gateway):
    """Reads the view from storage, because the server's cache would hide a lost file."""
    location = ok(gateway.iceberg("GET", gateway.path(VIEW, "views")))["metadata-location"]
    content = gateway.container.warehouses.find("front").store.read(location)
    return MetadataFile.read(location, content).table.metadata["versions"][-1]["representations"][0]["sql"]


def direct_amounts(upstream, name):
    return upstream.direct.load_table(name).scan().to_arrow()["amount"].to_pylist()


@upstreams("reference", "nessie", "hive", "sql")
def test_a_view_keeps_a_metadata_file_when_its_upstream_drops_it(gateway, upstream):
    create(gateway)
    create_view(gateway, VIEW, "SELECT id FROM sales.orders", id="long")
    assert ok(take_over(gateway))["moved"] == [VIEW, NAME]
    assert stored_sql(gateway) == "SELECT id FROM sales.orders"
    ok(replace_view(gateway, VIEW, "SELECT 1 AS id", id="long"))
    assert (stored_sql(gateway), poll(gateway)["mirrored"]) == ("SELECT 1 AS id", 0)


@upstreams("reference")
@pytest.mark.parametrize("is_made", [False, True])
def test_a_views_takeover_resumes_around_its_drop(gateway, upstream, monkeypatch, is_made):
    def interrupted(*arguments, drop=RestUpstream.drop, **keywords):
        if is_made:
            drop(*arguments, **keywords)
        raise UnavailableError("It is down.")

    create_view(gateway, VIEW, "SELECT 1 AS id", id="long")
    with monkeypatch.context() as patch:
        patch.setattr(RestUpstream, "drop", interrupted)
        error(take_over(gateway), 503)
    assert ok(take_over(gateway))["remaining"] == 0
    assert (stored_sql(gateway), upstream.direct.list_views("sales")) == ("SELECT 1 AS id", [])
    assert [event["type"] for event in gateway.events("view.*")] == ["lakepact.view.created"]


@upstreams("sql", "reference")
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_takeover_sees_a_direct_write_that_no_poll_has_found(gateway, upstream, dry_run):
    create(gateway, 1.0)
    upstream.direct.load_table(NAME).append(orders(2.0))
    reply = take_over(gateway, dry_run=dry_run)
    assert NAME in (ok(reply)["written_directly"] if dry_run else error(reply, 409))
    assert upstream.direct.table_exists(NAME)


@upstreams("sql", "reference")
@pytest.mark.parametrize("is_polled", [False, True])
def test_a_table_with_a_second_name_in_another_namespace_is_not_taken_over(gateway, upstream, is_polled):
    location = create(gateway, 1.0).metadata_location
    upstream.direct.create_namespace("other")
    upstream.direct.register_table("other.copy", location)
    if is_polled:
        poll(gateway)
    assert f"{NAME}: Another table of the upstream" in error(take_over(gateway), 409)
    assert upstream.direct.table_exists(NAME)


@upstreams("sql", "reference")
@pytest.mark.parametrize("case", ["a new table", "a name that is taken here", "a second name"])
def test_no_file_is_deleted_under_an_upstream_table_that_is_not_mirrored(gateway, upstream, case):
    upstream.direct.create_namespace("sales")
    table = upstream.direct.create_table(NAME, SCHEMA)
    table.append(orders(1.0))
    ok(take_over(gateway, force=True))
    ok(gateway.rename(NAME, "sales.old"))
    name = NAME
    if case == "a name that is taken here":
        gateway.create(NAME)
    if case == "a second name":
        upstream.direct.create_namespace("other")
        upstream.direct.register_table(name := "other.copy", table.metadata_location)
    else:
        newcomer = upstream.direct.create_table(NAME, SCHEMA)
        newcomer.append(orders(1.0))
        assert newcomer.location() == table.location()

    task = ok(gateway.manage("POST", "tables/sales.old/maintenance", {"task": "metadata"}))
    run_workers(gateway)
    assert "same location" in gateway.manage("GET", f"tables/sales.old/maintenance/{task['id']}").text
    gateway.catalog.drop_table("sales.old")
    purged = gateway.cli("table", "purge", "sales.old", "--yes", "-w", "front")
    assert "may share its files" in purged.out + purged.err
    assert direct_amounts(upstream, name) == [1.0]


@upstreams("sql", "reference")
def test_other_upstream_tables_do_not_keep_a_table_from_being_purged(gateway, upstream):
    file = Path(create(gateway, 1.0).metadata_location.removeprefix("file://"))
    ok(take_over(gateway))
    upstream.direct.create_table("sales.orders_new", SCHEMA).append(orders(2.0))
    gateway.catalog.drop_table(NAME)
    assert gateway.cli("table", "purge", NAME, "--yes", "-w", "front").status == 0
    assert (file.exists(), direct_amounts(upstream, "sales.orders_new")) == (False, [2.0])


def test_a_table_that_no_poll_has_found_keeps_the_upstream_connected(gateway, upstream):
    upstream.direct.create_namespace("sales")
    upstream.direct.create_table(NAME, SCHEMA)
    disconnect = ("warehouse", "update", "front", "-o", "upstream.type=")
    assert "still owns 1" in gateway.cli(*disconnect).err
    ok(take_over(gateway, force=True))
    upstream.direct.create_table(NAME, SCHEMA)  # by a job that nobody has told
    assert f"not empty. {NAME}: Lakepact has a table or a view" in gateway.cli(*disconnect).err
    upstream.direct.drop_table(NAME)
    assert gateway.cli(*disconnect).status == 0


def test_no_snapshot_expires_while_its_files_could_not_be_deleted(gateway, upstream):
    table = create(gateway, 1.0)
    table.overwrite(orders(2.0))
    ok(take_over(gateway))
    upstream.direct.register_table("sales.copy", table.metadata_location)
    gateway.clock.ahead += 10 * 86400
    task = ok(gateway.manage("POST", f"tables/{NAME}/maintenance", {"task": "expire"}))
    run_workers(gateway)
    assert "same location" in gateway.manage("GET", f"tables/{NAME}/maintenance/{task['id']}").text
    assert table.refresh().metadata.snapshots == upstream.direct.load_table("sales.copy").metadata.snapshots


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_table_that_the_upstream_owns_is_not_handed_over(gateway, upstream, tmp_path, flags):
    create(gateway, 1.0)
    target = {"type": "sql", "uri": f"sqlite:///{tmp_path}/target.db"}
    properties = [f"--property={name}={value}" for name, value in target.items()]
    ran = gateway.cli("export", "target", *properties, "--unregister", *flags, "-w", "front")
    assert (ran.status, "gateway take-over" in ran.out + ran.err) == (1, True)
    assert not load_catalog("target", **target).table_exists(NAME)
