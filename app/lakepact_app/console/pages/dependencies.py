"""The picture of tables, the contracts and triggers on them, and their consumers and runs."""

from collections.abc import Iterator

from starlette.responses import Response

from lakepact_app.console import charts
from lakepact_app.console.charts import GraphNode
from lakepact_app.console.context import PageContext, route
from lakepact_catalog.services.contract_views import ContractView
from lakepact_workers.runs import RunRecord
from lakepact_workers.services.resources import ResourceView

_CONTRACTS_PER_PAGE = 25
_TRIGGERS_PER_PAGE = 200
_RECENT_RUNS = 10

_Edge = tuple[GraphNode, GraphNode]


@route("GET", "/dependencies")
def dependencies(page: PageContext) -> Response:
    """Each page goes on through both the contracts and the triggers."""
    within = (page.caller, page.warehouse)
    after = page.param("after")
    skipped = page.number("skip") or 0
    listed = page.services.contract_lists.list_after(*within, after, _CONTRACTS_PER_PAGE)
    triggers = page.services.resources.list_all(*within, "Trigger").resources[skipped:]
    edges = [edge for contract in listed.contracts for edge in _contract_edges(page, contract)]
    edges += [edge for trigger in triggers[:_TRIGGERS_PER_PAGE] for edge in _trigger_edges(page, trigger)]
    if not (after or skipped):
        shown = {trigger.name for trigger in triggers[:_TRIGGERS_PER_PAGE]}
        for run in page.services.runs.list_recent(*within, "", "", _RECENT_RUNS).runs:
            edges += _run_edges(page, run, run.trigger in shown)
    following = None
    if listed.next or triggers[_TRIGGERS_PER_PAGE:]:
        last = listed.contracts[-1].id if listed.contracts else after
        following = page.link("dependencies", after=last, skip=skipped + _TRIGGERS_PER_PAGE)
    return page.render(
        "dependencies", picture=charts.layout_graph(edges), edges=list(dict.fromkeys(edges)), next=following
    )


def _table_node(page: PageContext, name: str) -> GraphNode:
    return GraphNode(0, "table", name, page.link("table", name=name))


def _trigger_node(page: PageContext, name: str) -> GraphNode:
    return GraphNode(1, "trigger", name, page.link("trigger", name=name))


def _contract_edges(page: PageContext, contract: ContractView) -> Iterator[_Edge]:
    if contract.status not in ("retired", "proposed"):
        kind = "draft contract" if contract.status == "draft" else "contract"
        node = GraphNode(1, kind, contract.id, page.link("contract", id=contract.id))
        yield from ((_table_node(page, table), node) for table in contract.tables)
        for signature in contract.signatures:
            yield (
                node,
                GraphNode(2, "consumer", signature.consumer, page.link("contracts", q=signature.consumer)),
            )


def _trigger_edges(page: PageContext, trigger: ResourceView) -> list[_Edge]:
    return [(_table_node(page, table), _trigger_node(page, trigger.name)) for table in trigger.spec["inputs"]]


def _run_edges(page: PageContext, run: RunRecord, has_trigger: bool) -> list[_Edge]:
    node = GraphNode(2 if has_trigger else 1, f"run, {run.status}", run.id, page.link("run", id=run.id))
    if has_trigger:
        return [(_trigger_node(page, run.trigger or ""), node)]
    return [(_table_node(page, pin.table), node) for pin in run.inputs]
