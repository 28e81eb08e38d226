"""Tests the traces of a real server and a worker. They arrive over OTLP, and OpenTelemetry's own classes decode them."""

import sqlite3
from contextlib import ExitStack, closing

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import lakes, orders
from tests.support.lakes import error, without
from tests.support.services import eventually

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
CALLER_SPAN = "00f067aa0ba902b7"

pytestmark = pytest.mark.slow


def spans(receiver):
    requests = [ExportTraceServiceRequest.FromString(request.body) for request in receiver.at("v1/traces")]
    resources = [resource for request in requests for resource in request.resource_spans]
    return {
        span.span_id.hex(): span
        for resource in resources
        for scope in resource.scope_spans
        for span in scope.spans
    }


def path_to(receiver, traceparent):
    """Returns the names of the spans from the root to this one, once all have arrived."""

    def names():
        received, span_id, found = spans(receiver), traceparent.split("-")[2], []
        while span_id not in ("", CALLER_SPAN):
            if span_id not in received:
                return None
            found.insert(0, received[span_id].name)
            span_id = received[span_id].parent_span_id.hex()
        return found

    return eventually(names, 60, "the spans")


def wait_until_idle(lake, data):
    """A job that is already scheduled stays in the trace of whatever scheduled it first."""
    orders.caught_up(lake)
    with closing(sqlite3.connect(data / "catalog.db")) as database:
        eventually(
            lambda: not database.execute("SELECT 1 FROM jobs WHERE kind IN ('check', 'trigger')").fetchall()
        )


@pytest.fixture
def lake(receiver, tmp_path):
    receiver.answers["v1/traces"] = lambda _: 200
    server, worker = (
        lakes.Process(flags=["--no-workers"], data=tmp_path),
        lakes.Process("worker", data=tmp_path),
    )
    with ExitStack() as stack:
        for process in (server, worker):
            process.environment |= {
                "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
                "OTEL_BSP_SCHEDULE_DELAY": "50",
            }
            stack.enter_context(process)
        yield server.lake


def test_a_trace_runs_from_a_commit_through_its_checks_and_events_to_each_delivery(lake, receiver, tmp_path):
    table = orders.create(lake)
    lake.apply(
        orders.PROMISED, quality="[{type: sql, query: 'SELECT count(*) FROM {object}', mustBeLessThan: 2}]"
    )
    lake.resource(
        "Subscription", "all", events=["commit.refused", "slo.breached"], to=receiver.hook("hunter2")
    )
    lake.create("sales.other")
    lake.resource("Trigger", "model", inputs="sales.other", to=receiver.hook("train"))

    wait_until_idle(lake, tmp_path)

    fields = lake.load()["metadata"]["schemas"][0]["fields"]
    error(
        lake.commit(without("amount", fields), headers={"traceparent": f"00-{TRACE_ID}-{CALLER_SPAN}-01"}),
        403,
    )
    refusal = receiver.hears("hunter2", "commit.refused")
    assert (
        refusal.headers["traceparent"].split("-")[1] == refusal.json["traceparent"].split("-")[1] == TRACE_ID
    )
    assert path_to(receiver, refusal.headers["traceparent"]) == [
        "update_table",
        "event commit.refused",
        "job delivery",
    ]
    (check,) = (
        span
        for span in spans(receiver).values()
        if (span.name, span.trace_id.hex()) == ("check contracts", TRACE_ID)
    )
    assert {each.key: each.value.int_value for each in check.attributes} == {"lakepact.violations": 1}

    commit = ["update_table", "apply commit", "event table.updated"]
    lake.write("sales.other")
    request = receiver.hears("train")
    assert path_to(receiver, request.headers["traceparent"]) == [
        *commit,
        *["job trigger", "apply commit", "event retraining.requested", "job delivery"],
    ]
    table.append(orders.orders(1.0, 2.0, note="a private value"))
    breach = receiver.hears("hunter2", "slo.breached")
    assert path_to(receiver, breach.headers["traceparent"]) == [
        *commit,
        "job check",
        "event slo.breached",
        "job delivery",
    ]
    assert "check data" in {span.name for span in spans(receiver).values()}
    exported = b"".join(each.body for each in receiver.at("v1/traces"))
    assert b"hunter2" not in exported
    assert b"a private value" not in exported


def test_a_request_that_is_not_sampled_leaves_no_trace(lake, receiver):
    lake.create()
    lake.resource("Subscription", "all", to=receiver.hook("hook"))
    update = [{"action": "set-properties", "updates": {"a": "b"}}]
    lake.commit(update, headers={"traceparent": f"00-{TRACE_ID}-{CALLER_SPAN}-00"})
    request = receiver.hears("hook")
    assert "traceparent" not in request.headers | request.json
