"""A draft refuses nothing, tells its owner, and keeps count of what it would have refused."""

from tests.support import orders
from tests.support.lakes import ok


def trial(lake):
    entries = ok(lake.manage("GET", "contracts/orders"))["would_have_refused"]
    return {(entry["rule"], entry["column"]): entry["times"] for entry in entries}


def test_a_draft_counts_the_commits_that_it_would_have_refused(lake, receiver):
    table = orders.create(lake, 1.0)
    support = f"[{{channel: alerts, tool: webhook, url: '{receiver.url}/owner'}}]"
    lake.apply(orders.PROMISED, status="draft", support=support)
    shown = lake.cli("contract", "show", "orders").out
    assert "A draft refuses nothing" in shown
    assert "It would have refused no commit so far" in shown

    for amount in (-4321.0, 2.0, -4321.0):
        table.append(orders.orders(amount))
    table.update_schema().delete_column("id").commit()
    assert orders.amounts(lake) == [-4321.0, -4321.0, 1.0, 2.0]
    assert trial(lake) == {("value-too-small", "amount"): 2, ("column-dropped", "id"): 1}
    shown = lake.cli("contract", "show", "orders").out
    assert "Dropping column 'id'" in shown
    assert "4321" not in shown
    (advisory,) = receiver.hears("owner", "table.updated").json["data"]["advisories"]
    assert (advisory["contract"], advisory["rule"]) == ("orders", "value-too-small")


def test_the_trial_survives_an_edit_of_the_draft_and_ends_when_it_is_put_in_force(sqlite_server):
    lake = sqlite_server
    table = orders.create(lake, 1.0)
    lake.apply(orders.PROMISED, status="draft")
    table.append(orders.orders(-1.0))
    looser = orders.PROMISED.replace("minimum: 0", "minimum: -5")
    lake.apply(looser, status="draft")
    assert trial(lake) == {("value-too-small", "amount"): 1}
    assert {
        clause["enforcement"] for clause in lake.cli("contract", "show", "orders", "--json").json["clauses"]
    } == {"not enforced"}
    lake.apply(looser)
    assert trial(lake) == {}
