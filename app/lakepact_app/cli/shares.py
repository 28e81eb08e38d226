"""The commands for shares."""

from typing import Annotated, Any

import typer

from lakepact_app.cli import output
from lakepact_app.cli.output import AsJson, Warehouse, echo

app = output.group("Share tables with outside parties.")

_TABLE_HELP = "A table, generic table or volume to share. Repeatable."
_NOTIFY_HELP = "The outside party's email address or webhook URL, for notices."


@app.command()
def create(
    name: str,
    tables: Annotated[list[str], typer.Option("--table", "--volume", metavar="NS.NAME", help=_TABLE_HELP)],
    expires_in: Annotated[str, typer.Option(help="How long the share lasts, up to a year.")] = "30d",
    notify: Annotated[str, typer.Option(help=_NOTIFY_HELP)] = "",
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Give an outside party read-only access to some tables.

    It prints the settings for their Iceberg REST client. The credential is shown only once.
    """
    body = {"name": name, "tables": tables, "expires_in": expires_in, "notify": notify}
    _save(warehouse, ["shares"], body, as_json)


@app.command()
def update(
    name: str,
    tables: Annotated[
        list[str] | None,
        typer.Option("--table", "--volume", metavar="NS.NAME", help=f"{_TABLE_HELP} It replaces the list."),
    ] = None,
    expires_in: Annotated[str | None, typer.Option(help="How long the share lasts from now.")] = None,
    notify: Annotated[str | None, typer.Option(help=_NOTIFY_HELP)] = None,
    rotate: Annotated[bool, typer.Option("--rotate", help="Replace the credential.")] = False,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Change a share's tables, expiry, address or credential."""
    body = {"tables": tables or None, "expires_in": expires_in, "notify": notify, "rotate": rotate}
    _save(warehouse, ["shares", name], body, as_json)


@app.command("list")
def list_(warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """List the shares."""
    shares = output.client(warehouse).within("GET", "shares")["shares"]
    output.records(shares, ["name", "tables", "expires_at", "expired", "notified"], as_json, "No shares.")
    for share in [] if as_json else shares:
        _warn(share)


@app.command()
def delete(name: str, warehouse: Warehouse = "default") -> None:
    """End a share, and remove its signatures."""
    output.client(warehouse).shares.delete(name)
    echo(f"Deleted {name}.")


def _save(warehouse: str, route: list[str], body: dict[str, Any], as_json: bool) -> None:
    client = output.client(warehouse)
    share = client.within("POST", *route, body=body)
    share["uri"] = share["uri"] or f"{client.url}/catalog"
    _warn(share)
    shown = ("uri", "warehouse", "credential", "tables", "expires_at")
    output.record(share if as_json else {key: share[key] for key in shown if share[key]}, as_json)


def _warn(share: dict[str, Any]) -> None:
    for warning in share["warnings"]:
        echo(f"Warning for {share['name']}: {warning}", err=True)
