"""The commands for a warehouse that stands in front of an upstream catalog."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from lakepact_app.cli import output
from lakepact_app.cli.output import AsJson, DryRun, Limit, Warehouse, Yes, counted, echo

app = output.group("Watch an upstream catalog, and take tables over.")


@app.command()
def status(
    days: Annotated[int, typer.Option(min=1, help="Count the commits of this many days.")] = 7,
    limit: Limit = 50,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Show how current the mirror is, and the share of each table's commits that go around Lakepact."""
    _print(output.client(warehouse).within("GET", "gateway", days=days, limit=limit), as_json)


@app.command()
def poll(warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """Poll all of the upstream catalog now, and wait for that to end."""
    client = output.client(warehouse)
    failure = client.gateway.poll().failure
    _print(client.within("GET", "gateway"), as_json)
    raise typer.Exit(1 if failure else 0)


@app.command("take-over")
def take_over(
    namespace: str,
    dry_run: DryRun = False,
    force: Annotated[
        bool,
        typer.Option("--force", help="Move even tables that have had a direct write within the last day."),
    ] = False,
    yes: Yes = False,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Move a namespace from the upstream catalog to Lakepact.

    Its tables leave the upstream catalog, and no file moves. Run it again to resume.
    """
    if not dry_run:
        output.confirm(
            f"Remove the tables in {namespace} from the upstream catalog, and keep them here?", yes
        )
    result = output.client(warehouse).gateway.take_over(namespace, dry_run=dry_run, force=force)
    if as_json:
        output.dump({"dry_run": dry_run, **asdict(result)})
    elif dry_run:
        for name in result.moved:
            is_direct = name in result.written_directly
            echo(
                f"would move: {name}{', which has had a direct write within the last day' if is_direct else ''}."
            )
        echo(f"Dry run: {counted(len(result.moved), 'table or view', 'tables and views')} to move.")
    else:
        echo(
            f"Moved {counted(len(result.moved), 'table or view', 'tables and views')}. Lakepact now owns {namespace}."
        )


@app.command()
def acknowledge(
    table: Annotated[str, typer.Argument(metavar="NS.TABLE")],
    reason: Annotated[str, typer.Option(help="Why the table is fit for use. The signers are told.")],
    warehouse: Warehouse = "default",
) -> None:
    """Accept the direct writes that have broken a table's contracts, so that retraining goes on."""
    closed = output.client(warehouse).gateway.acknowledge(table, reason=reason)
    echo(
        f"Acknowledged {counted(closed, 'broken promise')}."
        if closed
        else f"{table} has nothing to acknowledge."
    )


def _print(state: dict[str, Any], as_json: bool) -> None:
    if as_json:
        output.dump(state)
        return
    echo(
        f"The {state['upstream']} upstream owns {counted(state['mirrored'], 'table or view', 'tables and views')}."
    )
    if state["current_as_of"]:
        echo(
            f"All were current at {state['current_as_of']}, and the contracted or busy ones at {state['active_as_of']}."
        )
    else:
        echo("The first poll has not ended yet.")
    if state["failure"]:
        echo(f"The last poll failed. {state['failure']}")
    if state["in_doubt"]:
        echo(f"The outcome of {counted(state['in_doubt'], 'forwarded commit')} is not known yet.")
    if state["taken_over"]:
        echo(f"Taken over: {', '.join(state['taken_over'])}.")
    for problem in state["problems"]:
        echo(f"problem: {problem['name']}. {problem['message']}")
    echo("")
    rows = (
        [
            item["table"],
            item["commits"],
            item["direct"],
            f"{item['share']:.0%}",
            item["last_direct_at"],
            "held" if item["held"] else "",
        ]
        for item in state["tables"]
    )
    output.table(
        ["table", "commits", "direct", "share", "last direct", "retraining"],
        rows,
        "No commits in this period.",
    )
