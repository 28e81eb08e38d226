"""The contract commands that write first drafts."""

from pathlib import Path
from typing import Annotated

import typer

from lakepact_app.cli import output
from lakepact_app.cli.output import Failure, Table, Warehouse, echo

app = output.group("")


@app.command()
def init(
    table: Table,
    to: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the draft to this new file.")
    ] = None,
    warehouse: Warehouse = "default",
) -> None:
    """Generate a draft contract from an existing table."""
    source = output.client(warehouse).contracts.generate(table)
    if to is None:
        return print(source, end="")
    try:
        with to.open("x", encoding="utf-8") as file:
            file.write(source)
    except OSError as error:
        raise Failure(f"{to}: {error.strerror}") from None
    return echo(f"Wrote {to}. Remove what you will not promise, then set `status: active`.")
