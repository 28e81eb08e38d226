"""The commands for subscriptions, deliveries, triggers and runs."""

from typing import Annotated

import typer

from lakepact_app.cli import output
from lakepact_app.cli.output import AsJson, Before, Failure, Limit, Warehouse, Yes, counted, echo

RunId = Annotated[str, typer.Argument(metavar="ID")]

subscriptions = output.group("Manage subscriptions, which send events as alerts.")
deliveries = output.group("List and retry alert deliveries.")
triggers = output.group("Manage triggers, which request model retraining.")
runs = output.group("Inspect runs and release their pinned snapshots.")


def _add_resource_commands(app: typer.Typer, noun: str, fields: list[str]) -> None:
    @app.command("list", help=f"List the {noun}s.")
    def list_(warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
        resources = output.client(warehouse).within("GET", f"{noun}s")["resources"]
        output.records(
            resources if as_json else [resource["spec"] | resource for resource in resources],
            fields,
            as_json,
            f"No {noun}s.",
        )

    @app.command(help=f"Show a {noun}, without its secrets.")
    def show(name: str, warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
        output.record(output.client(warehouse).within("GET", f"{noun}s", name), as_json)

    @app.command(help=f"Delete a {noun}.")
    def delete(name: str, warehouse: Warehouse = "default", yes: Yes = False) -> None:
        output.confirm(f"Delete {noun} {name}?", yes)
        output.client(warehouse).within("DELETE", f"{noun}s", name)
        echo(f"Deleted {noun} {name}.")


_add_resource_commands(subscriptions, "subscription", ["name", "tables", "events", "to", "status"])
_add_resource_commands(
    triggers, "trigger", ["name", "inputs", "to", "rows_changed", "fired_at", "waiting_for", "status"]
)


@subscriptions.command("test")
def send_test(name: str, warehouse: Warehouse = "default") -> None:
    """Send a test message now."""
    result = output.client(warehouse).subscriptions.test(name)
    if not result.delivered:
        raise Failure(f"Not delivered. {result.error}")
    echo("Delivered.")


@deliveries.command("list")
def list_deliveries(
    state: Annotated[str | None, typer.Option(help="pending, done or dead.")] = None,
    before: Before = None,
    limit: Limit = 50,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """List deliveries, newest first. `--state dead` shows those that were given up on."""
    page = output.client(warehouse).within("GET", "deliveries", state=state, before=before, limit=limit)
    output.records(
        page["deliveries"],
        ["id", "state", "to", "type", "subject", "attempts", "error"],
        as_json,
        "No deliveries.",
    )


@deliveries.command()
def retry(
    ids: Annotated[list[int] | None, typer.Argument()] = None,
    all_dead: Annotated[bool, typer.Option("--all", help="Retry every dead delivery.")] = False,
    warehouse: Warehouse = "default",
) -> None:
    """Retry deliveries now."""
    if bool(ids) == all_dead:
        raise typer.BadParameter("give either some ids or --all")
    client = output.client(warehouse)
    count = client.deliveries.retry(ids) if ids else client.deliveries.retry_dead()
    if ids and count < len(set(ids)):
        raise Failure(
            f"Retrying only {count} of these. The others are unknown, in progress or already delivered."
        )
    echo(f"Retrying {counted(count, 'delivery', 'deliveries')}.")


@triggers.command()
def fire(name: str, warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """Request a retraining run now."""
    run = output.client(warehouse).within("POST", "triggers", name, "fire")
    if as_json:
        output.dump(run)
    else:
        echo(f"Requested run {run['id']}.")


@triggers.command()
def pause(name: str, warehouse: Warehouse = "default") -> None:
    """Stop a trigger from firing. It keeps counting changed rows."""
    output.client(warehouse).triggers.pause(name)
    echo(f"Paused trigger {name}.")


@triggers.command()
def resume(name: str, warehouse: Warehouse = "default") -> None:
    """Let a paused trigger fire again."""
    output.client(warehouse).triggers.resume(name)
    echo(f"Resumed trigger {name}.")


@runs.command("list")
def list_runs(
    trigger: Annotated[str | None, typer.Option(help="Show only this trigger's runs.")] = None,
    before: Annotated[str | None, typer.Option(help="Show only runs older than this id.")] = None,
    limit: Limit = 50,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    page = output.client(warehouse).within("GET", "runs", trigger=trigger, before=before, limit=limit)
    output.records(page["runs"], ["id", "status", "trigger", "started_at", "released"], as_json, "No runs.")


@runs.command("show")
def show_run(run: RunId, warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """Show a run's inputs, and what its job reported."""
    output.record(output.client(warehouse).within("GET", "runs", run), as_json)


@runs.command()
def release(
    run: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    trigger: Annotated[str | None, typer.Option(help="Release this trigger's runs.")] = None,
    older_than: Annotated[str | None, typer.Option(help="Release runs older than this, such as 30d.")] = None,
    keep: Annotated[
        int | None, typer.Option(min=0, help="Leave this many of the trigger's newest runs.")
    ] = None,
    include_running: Annotated[
        bool, typer.Option("--include-running", help="Release runs that are still running too.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the runs.")] = False,
    warehouse: Warehouse = "default",
    yes: Yes = False,
) -> None:
    """Unpin the snapshots of some runs. Once they expire, those runs cannot be repeated."""
    if bool(run) == bool(trigger or older_than or keep is not None):
        raise typer.BadParameter("give either some ids, or --trigger or --older-than")
    api = output.client(warehouse).runs
    chosen = run or api.release_many(
        trigger=trigger, older_than=older_than, keep=keep, include_running=include_running, dry_run=True
    )
    if not chosen:
        echo("No pinned run matches.")
    elif dry_run:
        for run_id in chosen:
            echo(f"Would release run {run_id}.")
    else:
        output.confirm(
            f"Release {f'run {chosen[0]}' if len(chosen) == 1 else counted(len(chosen), 'run')}?", yes
        )
        for run_id in chosen:  # by id, so that only what was confirmed is released
            api.release(run_id)
            echo(f"Released run {run_id}.")
