"""The commands for column masks and row filters."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from lakepact_app.cli import output
from lakepact_app.cli.output import AsJson, Failure, Warehouse, echo

app = output.group("Mask columns and filter rows for a warehouse's readers.")


class Method(StrEnum):
    NULL = "null"
    REDACT = "redact"
    HASH = "hash"
    LAST4 = "last4"


Tags = Annotated[list[str] | None, typer.Option("--tag", help="Cover the columns with this tag. Repeatable.")]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="NS.TABLE.COLUMN", help="Cover this column. Repeatable."),
]
Exempt = Annotated[
    list[str] | None,
    typer.Option(
        "--exempt", help="A user, or a client:, group:, role: or share:NAME that sees all. Repeatable."
    ),
]


@app.command()
def mask(
    name: str,
    tags: Tags = None,
    columns: Columns = None,
    method: Annotated[Method, typer.Option(case_sensitive=False, help="What readers see.")] = Method.NULL,
    exempt: Exempt = None,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Create or replace a column mask."""
    body = {"kind": "mask", "method": method.value, "tags": tags, "columns": columns, "exempt": exempt}
    _set(warehouse, name, body, as_json)


@app.command("filter")
def filter_(
    name: str,
    tags: Tags = None,
    columns: Columns = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="WHO=VALUE", help="Show this reader the rows that have this value. Repeatable."),
    ] = None,
    match_user: Annotated[
        bool, typer.Option("--match-user", help="Show readers the rows that have their own name.")
    ] = False,
    exempt: Exempt = None,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Create or replace a row filter.

    A reader sees only the rows whose value in the column is allowed to them, to their groups or to their roles.
    """
    values: dict[str, list[str]] = {}
    for pair in allow or ():
        subject, equals, value = pair.partition("=")
        if not equals:
            raise Failure(f"--allow takes WHO=VALUE, as in group:europe=EU, and not {pair!r}.")
        values.setdefault(subject, []).append(value)
    body = {"kind": "filter", "allow": values, "match_user": match_user}
    _set(warehouse, name, body | {"tags": tags, "columns": columns, "exempt": exempt}, as_json)


@app.command("list")
def list_(warehouse: Warehouse = "default", as_json: AsJson = False) -> None:
    """List the masks and row filters."""
    policies = output.client(warehouse).within("GET", "data-policies")["policies"]
    output.records(policies, ["name", "kind", "tags", "columns", "method", "exempt"], as_json, "No policies.")


@app.command()
def delete(name: str, warehouse: Warehouse = "default") -> None:
    """Delete a mask or a row filter."""
    output.client(warehouse).policies.delete(name)
    echo(f"Deleted {name}.")


@app.command()
def explain(
    table: Annotated[str, typer.Argument(metavar="NS.TABLE")],
    user: Annotated[str, typer.Option(help="The reader. By default, you.")] = "",
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Show what a reader does not see of a table."""
    result = output.client(warehouse).within("GET", "tables", table, "restriction", user=user)
    if as_json:
        return output.dump(result)
    if not result["policies"]:
        return echo("No policy hides anything of this table from this reader.")
    echo(f"Policies: {', '.join(result['policies'])}")
    for column, method in result["masks"].items():
        echo(f"{column} is masked: {method}")
    for item in result["filters"]:
        values = ", ".join(map(str, item["values"]))
        echo(f"Only rows whose {item['column']} is one of: {values}" if values else "No row is shown.")
    return None


def _set(warehouse: str, name: str, fields: dict[str, Any], as_json: bool) -> None:
    body = {"name": name} | {key: value for key, value in fields.items() if value is not None}
    policy = output.client(warehouse).within("POST", "data-policies", body=body)
    return output.dump(policy) if as_json else echo(f"{name} is in force.")
