"""Each promise's history, in the API, the CLI, the client, the metrics and the system tables."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lakepact import Client
from tests.support import lakes
from tests.support.lakes import ok
from tests.support.orders import create, housekeep, orders
from tests.support.workers import states

HOUR = 3600
DAY = 24 * HOUR
UNIQUE = "- {name: id, unique: true}"


def close_to(seconds):
    return pytest.approx(seconds, abs=120)


def history(lake, **query):
    return ok(lake.manage("GET", "contracts/orders/promises", params=query))["promises"]


@pytest.fixture
def lake(database_url, tmp_path):
    """Yields a server whose one promise was kept for 6 days, breached for 2, and has been kept for 2 since."""
    with lakes.in_thread(
        tmp_path, database_url=database_url, workers=False, system_warehouse="default"
    ) as lake:
        table = create(lake, 1, 2)
        lake.apply(UNIQUE)
        states(lake)
        lake.clock.ahead += 6 * DAY
        for first in (2, 3):
            table.append(orders(1, first=first))
            states(lake)
            lake.clock.ahead += DAY
        table.delete("id = 2")
        states(lake)
        lake.clock.ahead += 2 * DAY
        yield lake


def test_every_surface_gives_the_time_in_breach_and_the_share_kept(lake):
    (promise,) = history(lake)
    assert (promise["promise"], promise["state"]) == ("no duplicates in (id)", "kept")
    assert [period["state"] for period in promise["periods"]] == ["kept", "breached", "kept"]
    assert (promise["kept_seconds"], promise["breached_seconds"]) == (close_to(8 * DAY), close_to(2 * DAY))
    assert promise["kept_share"] == pytest.approx(0.8, abs=0.001)

    assert len(history(lake, days=99_999_999)) == 1
    (recent,) = Client(lake.url).contracts.promises("orders", days=3)
    assert (recent.kept_seconds, recent.breached_seconds) == (close_to(2 * DAY), close_to(DAY))
    assert "66.6" in lake.cli("contract", "promises", "orders", "--days", 3).out

    families = text_string_to_metric_families(lake.http.get("/metrics").text)
    metrics = {family.name: family.samples[0].value for family in families if "_promise_" in family.name}
    assert metrics == {
        "lakepact_promise_breached": 0,
        "lakepact_promise_breach_seconds": close_to(2 * DAY),
        "lakepact_promise_kept_ratio": pytest.approx(0.8, abs=0.001),
    }

    assert lake.cli("refresh-system").status == 0
    states(lake)
    (breach,) = (
        lake.catalog.load_table("system.promise_history").scan("state = 'breached'").to_arrow().to_pylist()
    )
    seconds = (breach["ended_at"] - breach["started_at"]).total_seconds()
    assert (breach["table_name"], seconds) == ("sales.orders", close_to(2 * DAY))


def test_a_promise_that_ends_keeps_its_history_for_the_audit_retention(lake):
    lake.apply("- {name: id}", version="2.0.0")
    states(lake)
    lake.clock.ahead += DAY
    (promise,) = history(lake)
    assert (promise["state"], promise["kept_seconds"]) == (None, close_to(8 * DAY))
    lake.clock.ahead += lake.settings.audit_retention
    housekeep(lake)
    lake.clock.ahead -= lake.settings.audit_retention
    assert history(lake) == []


def test_a_table_that_is_created_under_its_contract_has_a_history(idle_server):
    idle_server.apply("- {name: id, required: true}")
    states(idle_server)
    create(idle_server, 1)
    states(idle_server)
    assert [(promise["rule"], promise["state"]) for promise in history(idle_server)] == [
        ("null-values", "kept")
    ]


def test_a_breach_that_outlasts_a_rename_is_the_last_word(idle_server):
    table = create(idle_server, 1)
    idle_server.apply("- {id: k, name: id, unique: true}")
    table.append(orders(1))
    states(idle_server)
    idle_server.apply("- {id: k, name: key, unique: true}", version="2.0.0")
    assert states(idle_server) == {"duplicate-values": "breached"}
    verbs = [event["type"].rpartition(".")[2] for event in idle_server.events("slo.*")]
    assert verbs == ["breached", "recovered", "breached"]
