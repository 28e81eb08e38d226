"""A gateway whose upstream REST catalog is down, slow or throttling. The upstream is a second Lakepact."""

import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from pyiceberg.exceptions import CommitStateUnknownException

from lakepact_catalog.commit.gateway.polling import Poll
from lakepact_catalog.rest import gateway_pools
from lakepact_catalog.upstream import rest
from tests.support import lakes
from tests.support.faulty_proxy import http_reply
from tests.support.gateways import behind_proxy, commits, in_front_of, lakepact_upstream, poll
from tests.support.lakes import error, ok, violated_rules
from tests.support.orders import NAME, PROMISED, amounts, create, orders, terms
from tests.support.services import eventually

LOAD, COMMIT = (b"%b /catalog/v1/default/namespaces/sales/tables/orders" % verb for verb in (b"GET", b"POST"))
BODY = b'"updates"'  # a commit's body is sent after its headers
SET_OWNER = [{"action": "set-properties", "updates": {"owner": "checkout"}}]


@pytest.fixture
def origin(tmp_path):
    with lakes.in_thread(tmp_path / "origin", workers=False) as lake:
        create(lake, 1.0)
        yield lake


@pytest.fixture
def gateway(origin, idle_server):
    upstream = lakepact_upstream(origin)
    with behind_proxy(upstream) as (proxy, uri):
        gateway = in_front_of(idle_server, upstream, uri=uri)
        gateway.proxy = proxy
        yield gateway


def configure(gateway, **options):
    body = {"options": {f"upstream.{name}": value for name, value in options.items()}}
    ok(gateway.http.patch("/management/v1/warehouses/front", json=body))


def poll_active(gateway):
    container = gateway.container
    Poll(container.gateway.reconciler, container.warehouses.find("front")).active_tables()


def in_doubt(gateway):
    return ok(gateway.manage("GET", "gateway"))["in_doubt"]


def iceberg_error(kind):
    return json.dumps({"error": {"type": kind, "message": "It failed."}}).encode()


def test_no_failure_of_the_upstream_is_taken_for_a_missing_table_or_a_bad_commit(gateway, origin):
    unavailable, unknown = "ServiceUnavailableException", "CommitStateUnknownException"
    for reply, for_commit in (
        (http_reply(404, b"<html>No route</html>"), unavailable),
        (http_reply(400, b"<html>Bad gateway rule</html>"), unavailable),
        (http_reply(401, iceberg_error("NotAuthorizedException")), unavailable),
        (http_reply(403, iceberg_error("ForbiddenException")), unavailable),
        (http_reply(500, iceberg_error("NoSuchTableException")), unknown),
        (http_reply(503), unknown),
        (http_reply(504, b"<html>Timed out</html>"), unknown),
        (http_reply(200, b"<html>Sign in</html>"), unknown),
        (b"not HTTP\r\n\r\n", unknown),
    ):
        gateway.proxy.answer(LOAD, reply)
        assert "upstream" in error(gateway.iceberg("GET", gateway.path(NAME)), 503), reply
        gateway.proxy.answer(COMMIT, reply)
        failed = gateway.commit(SET_OWNER)
        assert (failed.is_server_error, failed.json()["error"]["type"]) == (True, for_commit), reply
    assert commits(gateway) == [("created", "unknown")]
    assert "owner" not in origin.load()["metadata"]["properties"]


def test_while_the_upstream_is_down_nothing_is_dropped_and_tables_that_were_taken_over_work(gateway):
    create(gateway, 2.0, name="stock.items")
    ok(gateway.manage("POST", "gateway/take-over", {"namespace": "stock"}))
    gateway.proxy.stop()
    for failed in (
        gateway.iceberg("GET", gateway.path(NAME)),
        gateway.iceberg("GET", "namespaces/sales/tables"),
        gateway.iceberg("DELETE", gateway.path(NAME)),
        gateway.commit(SET_OWNER),
        gateway.try_create("sales.new"),
    ):
        assert "not available" in error(failed, 503)
    status = poll(gateway)
    assert ("not available" in status["failure"], status["mirrored"], status["in_doubt"]) == (True, 1, 0)
    assert gateway.cli("gateway", "poll", "-w", "front").status == 1
    doctor = lakes.command("doctor", "--json", LAKEPACT_DATA=str(gateway.container.settings.data)).json
    assert [finding["ok"] for finding in doctor if finding["check"] == "upstream of front"] == [False]
    gateway.clock.ahead += 1000
    lag = re.search(
        r'lakepact_gateway_lag_seconds{warehouse="front"} (.+)', gateway.http.get("/metrics").text
    )
    assert 1000 < float(lag[1]) < 1300

    gateway.pyiceberg().load_table("stock.items").append(orders(3.0))
    assert amounts(gateway, "stock.items") == [2.0, 3.0]
    gateway.create("stock.new")


def test_an_upstream_that_has_been_shut_down_after_the_last_takeover_can_be_disconnected(gateway):
    ok(gateway.manage("POST", "gateway/take-over", {"namespace": "sales", "force": True}))
    gateway.proxy.stop()
    configure(gateway, type=None)
    assert amounts(gateway) == [1.0]


def test_an_upstream_that_hangs_holds_up_no_other_warehouse(gateway, idle_server):
    create(idle_server, 5.0)
    gateway.proxy.flowing.clear()
    with ThreadPoolExecutor(gateway_pools.MAX_REQUESTS + 1) as pool:
        loads = [
            pool.submit(gateway.iceberg, "GET", gateway.path(NAME))
            for _ in range(gateway_pools.MAX_REQUESTS + 1)
        ]
        (shed,) = eventually(lambda: [load.result() for load in loads if load.done()])
        assert (shed.status_code, shed.headers["retry-after"]) == (429, "1")
        idle_server.catalog.load_table(NAME).append(orders(6.0))
        assert amounts(idle_server) == [5.0, 6.0]
        assert sum(load.done() for load in loads) == 1
        gateway.proxy.flowing.set()
    assert sum(load.result().is_success for load in loads) == gateway_pools.MAX_REQUESTS


def test_a_throttled_commit_gets_a_429_and_can_be_retried_under_its_key(gateway, origin):
    key = {"headers": {"idempotency-key": str(uuid.uuid4())}}
    gateway.proxy.answer(COMMIT, http_reply(429, headers="retry-after: 1\r\n"))
    throttled = gateway.commit(SET_OWNER, **key)
    assert (throttled.status_code, throttled.headers["retry-after"], in_doubt(gateway)) == (429, "1", 0)
    eventually(lambda: gateway.commit(SET_OWNER, **key).is_success, 10)
    assert origin.load()["metadata"]["properties"]["owner"] == "checkout"


def test_a_poll_sits_out_throttling(gateway, origin):
    origin.catalog.load_table(NAME).append(orders(2.0))
    gateway.proxy.answer(LOAD, http_reply(429))
    status = poll(gateway)
    assert (status["failure"], status["problems"]) == (None, [])
    assert commits(gateway)[1:] == [("updated", "unknown")]


def test_a_commit_whose_reply_is_lost_stays_unknown_until_a_poll_finds_it(gateway, origin):
    table = gateway.catalog.load_table(NAME)
    gateway.proxy.cut_reply(BODY)
    with pytest.raises(CommitStateUnknownException):
        table.append(orders(2.0))
    assert (in_doubt(gateway), commits(gateway)[1:]) == (1, [])
    origin.catalog.load_table(NAME).append(orders(3.0))
    poll_active(gateway)
    assert (in_doubt(gateway), commits(gateway)[1:]) == (
        0,
        [("updated", "anonymous"), ("updated", "unknown")],
    )
    assert amounts(origin) == [1.0, 2.0, 3.0]


def test_a_retry_of_a_commit_in_doubt_does_not_undo_a_later_write(gateway, origin):
    key = {"headers": {"idempotency-key": str(uuid.uuid4())}}
    gateway.proxy.cut_reply(BODY)
    error(gateway.commit(SET_OWNER, **key), 500)
    ok(origin.commit([{"action": "set-properties", "updates": {"owner": "later"}}]))
    assert ok(gateway.commit(SET_OWNER, **key))["metadata"]["properties"]["owner"] == "checkout"
    assert origin.load()["metadata"]["properties"]["owner"] == "later"
    assert commits(gateway)[1:] == [("updated", "anonymous"), ("updated", "unknown")]


def test_a_commit_that_never_arrived_is_in_doubt_for_an_hour_and_gets_no_event(gateway):
    configure(gateway, timeout="1s")
    gateway.proxy.answer(COMMIT)
    assert "did not say whether" in error(gateway.commit(SET_OWNER), 500)
    poll_active(gateway)
    assert in_doubt(gateway) == 1
    gateway.clock.ahead += 3601
    poll_active(gateway)
    assert (in_doubt(gateway), commits(gateway)[1:]) == (0, [])


def test_a_direct_write_that_lands_after_the_verdict_has_the_commit_judged_again(gateway, origin):
    gateway.apply(PROMISED, sla=terms(appendOnly="true"))
    table = gateway.catalog.load_table(NAME)
    table.manage_snapshots().create_branch(table.metadata.current_snapshot_id, "audit").commit()
    table.append(orders(2.0), branch="audit")
    staged = table.refs()["audit"].snapshot_id
    publish = [{"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": staged}]
    discard = [{"action": "remove-snapshots", "snapshot-ids": [staged]}]
    gateway.proxy.before(BODY, lambda: ok(origin.commit(publish)))
    assert violated_rules(gateway.commit(discard)) == ["rows-removed"]
    assert amounts(origin) == [1.0, 2.0]


@pytest.mark.parametrize("is_made", [False, True])
@pytest.mark.parametrize("step", [b'"destination"', b"DELETE /"])
def test_an_interrupted_takeover_resumes_and_keeps_the_last_direct_commit(gateway, origin, step, is_made):
    def take_over():
        return gateway.manage("POST", "gateway/take-over", {"namespace": "sales", "force": True})

    direct = origin.catalog.load_table(NAME)
    gateway.proxy.before(b"tables/rename", lambda: direct.append(orders(2.0)))
    if is_made:
        gateway.proxy.cut_reply(step)
    else:
        gateway.proxy.answer(step, http_reply(502))
    error(take_over(), 500)
    assert ok(take_over())["remaining"] == 0
    assert origin.catalog.list_tables("sales") == []
    gateway.catalog.load_table(NAME).append(orders(3.0))
    assert amounts(gateway) == [1.0, 2.0, 3.0]
    assert commits(gateway) == [("created", "unknown"), ("updated", "unknown"), ("updated", "anonymous")]


def test_commits_whose_metadata_files_are_gone_share_the_next_event(gateway, origin):
    table = origin.catalog.load_table(NAME)
    old = [table.metadata_location]
    for amount in (2.0, 3.0, 4.0):
        table.append(orders(amount))
        old.append(table.metadata_location)
    for location in old[:2]:
        Path(urlsplit(location).path).unlink()
    poll(gateway)
    found = [event["data"] for event in gateway.events("table.updated")]
    assert [data["metadata_location"] for data in found] == old[2:]
    assert [sum(change.get("rows_added", 0) for change in data["changes"]) for data in found] == [2, 1]


def test_a_full_poll_pages_and_asks_conditionally_and_an_active_one_leaves_quiet_tables(
    gateway, origin, monkeypatch
):
    monkeypatch.setattr(rest, "PAGE_SIZE", 2)
    for number in range(4):
        origin.create(f"sales.quiet{number}")
    gateway.apply(PROMISED)
    assert [poll(gateway)["mirrored"] for _ in range(2)] == [5, 5]
    sent = gateway.proxy.sent
    sent.clear()
    poll(gateway)
    assert (sent.count(b"sales/tables?"), sent.count(b"sales/tables/"), sent.count(b"if-none-match")) == (
        3,
        5,
        5,
    )

    gateway.clock.ahead += 3601
    sent.clear()
    poll_active(gateway)
    assert (sent.count(b"GET "), sent.count(LOAD)) == (1, 1)
