"""The options, input helpers and output helpers that all commands share."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from lakepact_common.names import escape_unreadable

if TYPE_CHECKING:
    from lakepact.client import Client

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Warehouse = Annotated[
    str, typer.Option("--warehouse", "-w", envvar="LAKEPACT_WAREHOUSE", help="The warehouse to work in.")
]
Limit = Annotated[int, typer.Option(min=1, max=1000, help="The maximum number to show.")]
Before = Annotated[int | None, typer.Option(help="Show only entries older than this id.")]
Data = Annotated[
    Path | None,
    typer.Option(help="The directory for the database and the default warehouse. [default: .lakepact]"),
]
Days = Annotated[int, typer.Option(min=0, help="How many days to look back.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would happen, without changing anything.")]
Table = Annotated[str, typer.Argument(metavar="NS.TABLE")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


class Failure(Exception):
    """Ends a command with a message and exit status 1: something was refused, invalid or breaking."""


def group(summary: str, cls: type[TyperGroup] = TyperGroup) -> typer.Typer:
    return typer.Typer(
        cls=cls, help=summary, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
    )


def client(warehouse: str | None = None) -> "Client":
    """Commands with `--json` use the untyped `call` and `within`, so that they print the server's own JSON."""
    from lakepact.client import Client

    return Client(warehouse=warehouse)


def fetch_all(warehouse: str, route: str, *, key: str, **query: Any) -> list[dict[str, Any]]:
    """Returns the JSON items from all pages of a list."""
    from lakepact.api import base

    return base.fetch_all(client(warehouse).within, route, key=key, **query)


def parse_pairs(arguments: list[str] | None, option: str) -> dict[str, str]:
    pairs = {}
    for argument in arguments or ():
        key, separator, value = argument.partition("=")
        if not separator:
            raise typer.BadParameter("write it as KEY=VALUE", param_hint=option)
        pairs[key] = value
    return pairs


def read_file(file: Path) -> bytes:
    """Reads at most one byte past the size limit: enough for the parser to reject a file that is too large."""
    from lakepact_common.yaml_nodes import MAX_BYTES

    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as source:
            return source.read(MAX_BYTES + 1)
    except OSError as error:
        raise Failure(f"{file}: {error.strerror}") from None


def escape_control_chars(text: object) -> str:
    """Names come from other users, and must not be able to control the terminal."""
    return escape_unreadable(str(text))


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Returns text such as `1 file` or `1,200 files`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def echo(text: object, err: bool = False) -> None:
    print(escape_control_chars(text), file=sys.stderr if err else sys.stdout, flush=True)


def dump(data: Any) -> None:
    print(json.dumps(data, indent=2))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "None.") -> None:
    """Prints aligned columns, or the message `empty` if there are no rows."""
    from rich.console import Console
    from rich.table import Column
    from rich.table import Table as Grid
    from rich.text import Text

    grid = Grid(*(Column(header.upper(), overflow="fold") for header in headers), box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*(Text(escape_control_chars(_format_cell(cell))) for cell in row))
    if not grid.rows:
        echo(empty)
        return
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def records(items: list[dict[str, Any]], fields: Sequence[str], as_json: bool, empty: str) -> None:
    """Prints a list as JSON, or some of its fields as a table."""
    if as_json:
        dump(items)
        return
    headers = [field.replace("_", " ") for field in fields]
    table(headers, ([item[field] for field in fields] for item in items), empty)


def record(item: dict[str, Any], as_json: bool) -> None:
    """Prints an object as JSON, or its non-empty fields as YAML."""
    if as_json:
        dump(item)
        return
    from ruamel.yaml import YAML

    YAML().dump({key: value for key, value in item.items() if value not in (None, {}, [], "")}, sys.stdout)


def confirm(question: str, yes: bool) -> None:
    if not yes and sys.stdin.isatty() and sys.stdout.isatty():
        typer.confirm(escape_control_chars(question), abort=True)


def _format_cell(value: object) -> object:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else value
