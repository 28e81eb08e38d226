"""A rule with `severity: warning` is reported and stops nothing. Events say what was checked, and what was not."""

import pytest
from pyiceberg.exceptions import ForbiddenError

from tests.support import lakes
from tests.support.orders import NAME, PROMISED, amounts, create, let_in, orders, terms
from tests.support.workers import run_workers, states

WARNING = PROMISED + "- {name: note, quality: [{metric: nullValues, mustBe: 0, severity: warning}]}"


def last_commit(lake):
    return lake.events("table.updated")[-1]["data"]


def lists(lake):
    return [
        name for name in ("unchecked", "checked_after", "failing") if last_commit(lake)[name] == ["orders"]
    ]


@pytest.mark.parametrize("on_violation", ["refuse", "quarantine"])
def test_a_failing_commit_lands_with_a_warning_and_an_alert(lake, receiver, on_violation):
    table = create(lake, 1)
    support = f"[{{channel: alerts, tool: webhook, url: '{receiver.url}/owner'}}]"
    lake.apply(WARNING, support=support, sla=terms(onViolation=on_violation))
    table.append(orders(2, first=2, note=None))
    assert amounts(lake) == [1, 2]
    (advisory,) = last_commit(lake)["advisories"]
    assert (advisory["rule"], advisory["column"], advisory["severity"]) == ("null-values", "note", "warning")
    assert "with a warning from contract 'orders'" in receiver.hears("owner", "table.updated").body.decode()
    assert receiver.hears("owner", "slo.warned").json["data"]["severity"] == "warning"
    assert lake.cli("contract", "check", "orders").status == 0

    table.delete("id = 2")
    receiver.hears("owner", "slo.recovered")
    assert lake.events("slo.breached") == []


def test_a_warning_hides_no_error_and_holds_up_no_trigger(idle_server):
    lake = idle_server
    table = create(lake)
    table.append(orders(1, note=None))
    assert any("only warns" in warning for warning in lake.apply(WARNING)["warnings"])
    assert states(lake) == {"null-values": "warned", "value-too-small": "kept"}
    with pytest.raises(ForbiddenError, match="value-too-small") as refusal:
        table.append(orders(-1, note=None))
    assert "null-values" not in str(refusal.value)

    lake.resource("Trigger", "model", inputs=[NAME], when={"rowsChanged": 1})
    table.append(orders(2, note=None))
    run_workers(lake)
    states(lake, 60)
    assert len(lake.events("retraining.requested")) == 1


def test_a_sql_rule_can_warn(idle_server):
    table = create(idle_server, 1)
    rule = "[{type: sql, query: 'SELECT count(*) FROM {object}', mustBe: 1, severity: info}]"
    idle_server.apply("- {name: id}", quality=rule)
    table.append(orders(2))
    assert states(idle_server) == {"sql-rule": "warned"}


def test_an_event_tells_unproven_rules_from_later_ones_and_from_failing_ones(tmp_path):
    with lakes.in_thread(tmp_path, workers=False) as lake:
        table = create(lake, 1)
        lake.apply(PROMISED)
        table.append(orders(2, first=2))
        assert lists(lake) == []
        let_in(lake, table, orders(-1, first=3))
        assert lists(lake) == ["failing"]
        lake.apply(
            PROMISED + "- {name: note, unique: false}", quality="[{type: sql, query: SELECT 0, mustBe: 0}]"
        )
        table.append(orders(4, first=4))
        assert lists(lake) == ["checked_after"]
    with lakes.in_thread(tmp_path / "small", workers=False, check_mib=0.0001) as lake:
        table = create(lake)
        lake.apply("- {name: note, logicalTypeOptions: {pattern: n}}")
        table.append(orders(1))
        assert lists(lake) == ["unchecked"]
