"""The commands for a table's details, usage, history and recovery."""

from typing import Annotated, Any

import typer

from lakepact_app.cli import output
from lakepact_app.cli.output import AsJson, Before, Days, Limit, Table, Warehouse, Yes, echo

DroppedId = Annotated[
    str | None, typer.Option("--id", help="An id from `table dropped`. The default is the most recent drop.")
]

app = output.group("List, inspect, restore, drop and maintain tables.")


def _format_changes(changes: list[dict[str, Any]]) -> list[str]:
    return [
        " ".join(str(change[key]) for key in ("kind", "column", "new", "branch") if change.get(key))
        for change in changes
    ]


@app.command("list")
def list_(
    namespace: Annotated[
        str, typer.Argument(metavar="[NS]", help="The default is the whole warehouse.", show_default=False)
    ] = "",
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """List tables and views, with their contracts."""
    tables = output.fetch_all(warehouse, "inventory", key="tables", namespace=namespace)
    if not as_json:
        for table in tables:
            table["contracts"] = [f"{entry['id']} ({entry['status']})" for entry in table["contracts"]]
    output.records(tables, ["name", "kind", "contracts"], as_json, "No tables.")


@app.command()
def show(table: Table, warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """Show a table's columns, tags, contracts and policies."""
    details = output.client(warehouse).within("GET", "tables", table)
    if as_json:
        return output.dump(details)
    columns = details.pop("columns")
    contracts = [contract["id"] for contract in details["contracts"]]
    output.record(details | {"contracts": contracts}, False)
    return output.records(columns, ["name", "type", "tags", "promised_by"], False, "")


@app.command()
def usage(table: Table, days: Days = 30, warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """Show who reads and writes a table, and under which names. For a versioned name, show only its readers."""
    rows = output.client(warehouse).within("GET", "tables", table, "usage", days=days)["usage"]
    if not as_json:
        rows = [row | {"columns": "unknown"} if row["columns"] is None else row for row in rows]
        rows = [row | {"names": [item["name"] for item in row["names"]]} for row in rows]
    fields = ["actor", "engine", "loads", "scans", "commits", "last_read", "last_write", "columns", "names"]
    output.records(rows, fields, as_json, f"No usage in the last {days} days.")


@app.command()
def unused(days: Days = 90, warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """List tables that nobody has loaded or written recently."""
    tables = output.fetch_all(warehouse, "unused", key="tables", days=days)
    output.records(tables, ["name", "kind", "last_used", "signers"], as_json, "No unused tables.")


@app.command()
def history(
    table: Table,
    before: Before = None,
    limit: Limit = 50,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Show each change and who made it, newest first."""
    page = output.client(warehouse).within("GET", "tables", table, "history", before=before, limit=limit)
    rows = page["steps"]
    if not as_json:
        rows = [row | {"changes": _format_changes(row["changes"])} for row in rows]
    output.records(rows, ["id", "version", "at", "actor", "action", "changes"], as_json, "No changes.")


@app.command()
def restore(
    table: Table,
    to: Annotated[
        str, typer.Option(help="A metadata file, a version from `history`, a time, or an age like 2h.")
    ],
    dry_run: output.DryRun = False,
    warehouse: Warehouse = "default",
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Restore an earlier schema and data, as a new commit."""
    output.confirm(f"Restore {table} to {to}?", yes or dry_run)
    result = output.client(warehouse).within(
        "POST", "tables", table, "restore", body={"to": to, "dry_run": dry_run}
    )
    if as_json:
        return output.dump(result)
    if not result["changes"]:
        return echo("Already at that version.")
    return echo(
        f"{'This would restore' if dry_run else 'Restored'} {table}: {', '.join(_format_changes(result['changes']))}."
    )


@app.command()
def publish(
    table: Table,
    branch: Annotated[str, typer.Option("--from", metavar="BRANCH", help="The branch to publish.")],
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Put a branch's net result on main, if the contracts allow it."""
    result = output.client(warehouse).within("POST", "tables", table, "publish", body={"branch": branch})
    if as_json:
        return output.dump(result)
    if not result["published"]:
        return echo(f"main already has everything on {branch}.")
    added, removed = output.counted(result["rows_added"], "row"), result["rows_removed"]
    return echo(f"Published {branch} to main: {added} added, {removed:,} removed.")


@app.command()
def replay(
    table: Table, dry_run: output.DryRun = False, warehouse: Warehouse = "default", as_json: AsJson = False
) -> None:
    """Move quarantined rows that now pass the contracts to their table."""
    result = output.client(warehouse).within("POST", "tables", table, "replay", body={"dry_run": dry_run})
    if as_json:
        return output.dump(result)
    rows = output.counted(result["rows_replayed"], "row")
    again = " The limit of one replay was reached, so run it again." if result["more"] else ""
    return echo(
        f"{'This would replay' if dry_run else 'Replayed'} {rows}, "
        f"leaving {result['rows_left']:,} in {result['quarantine']}.{again}"
    )


@app.command()
def cancel_rebuild(table: Table, warehouse: Warehouse = "default") -> None:
    """End a rebuild before its window does, and keep the old table."""
    output.client(warehouse).tables.cancel_rebuild(table)
    echo(f"Cancelled the rebuild of {table}.")


@app.command()
def drop(
    table: Table,
    purge: Annotated[
        bool, typer.Option("--purge", help="Delete its files when the grace period ends.")
    ] = False,
    warehouse: Warehouse = "default",
    yes: Yes = False,
) -> None:
    """Drop a table, a view, a generic table or a volume."""
    output.confirm(f"Drop {table}?", yes)
    output.client(warehouse).tables.drop(table, purge=purge)
    echo(f"Dropped {table}.")


@app.command()
def rename(table: Table, to: str, warehouse: Warehouse = "default") -> None:
    """Rename a table, a view, a generic table or a volume."""
    output.client(warehouse).tables.rename(table, to)
    echo(f"Renamed {table} to {to}.")


@app.command()
def dropped(warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """List dropped tables that can still be recovered."""
    tables = output.client(warehouse).within("GET", "dropped", limit=10_000)["tables"]
    output.records(
        tables, ["name", "kind", "actor", "dropped_at", "until", "purge", "id"], as_json, "No dropped tables."
    )


@app.command()
def undrop(
    table: Table,
    to: Annotated[str | None, typer.Option("--as", help="Recover the table under another name.")] = None,
    dropped_id: DroppedId = None,
    warehouse: Warehouse = "default",
) -> None:
    """Recover a dropped table, with its grants and tags."""
    output.client(warehouse).tables.undrop(table, to=to, id=dropped_id)
    echo(f"Recovered {to or table}.")


@app.command()
def purge(
    table: Table,
    keep_files: Annotated[
        bool, typer.Option("--keep-files", help="Remove the table from the catalog, but keep its files.")
    ] = False,
    dropped_id: DroppedId = None,
    warehouse: Warehouse = "default",
    yes: Yes = False,
) -> None:
    """Permanently delete a dropped table and its files."""
    output.confirm(f"Purge {table}? This cannot be undone.", yes)
    result = output.client(warehouse).tables.purge(table, keep_files=keep_files, id=dropped_id)
    if not result.finished:
        echo(f"The purge of {table} is in progress. A table.purged event will report the result.")
    elif result.files_deleted:
        echo(f"Purged {table}.")
    else:
        echo(f"Removed {table} from the catalog and deleted no file. {result.reason}")
