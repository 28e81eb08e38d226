"""What the `import` and `export` commands share."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from lakepact_app.cli import output
from lakepact_app.cli.output import Failure, echo

if TYPE_CHECKING:
    from lakepact_app.transfer import TransferOutcome

CatalogName = Annotated[
    str,
    typer.Argument(
        help="The catalog's name in .pyiceberg.yaml. For a SQL catalog, use the name it was created with."
    ),
]
CatalogProperties = Annotated[
    list[str] | None,
    typer.Option(
        "--property", "-p", metavar="KEY=VALUE", help="A PyIceberg catalog property; may be repeated."
    ),
]

_DRY_RUN_LABELS = {"created": "would create", "updated": "would update"}


@contextmanager
def listing(catalog: str, properties: Mapping[str, str]) -> Iterator[None]:
    """Reports a failure to open or list the other catalog, without its secrets."""
    try:
        yield
    except Exception as error:  # each kind of catalog has its own exceptions
        message = str(error).partition("\n")[0][:300]
        for key, value in properties.items():
            if key != "type" and len(value) > 3:  # any of them may be a secret
                message = message.replace(value, "***")
        raise Failure(f"The catalog {catalog} cannot be listed. {type(error).__name__}: {message}") from None


def with_progress(outcomes: Iterable["TransferOutcome"], label: str, total: int) -> list["TransferOutcome"]:
    from rich.console import Console
    from rich.progress import track

    return list(track(outcomes, label, total, console=Console(stderr=True), disable=not sys.stderr.isatty()))


def report(
    outcomes: Sequence["TransferOutcome"], dry_run: bool, as_json: bool, **json_fields: object
) -> NoReturn:
    """Prints the outcomes, and exits with status 1 if one is a failure."""
    counts: Counter[str] = Counter(
        outcome.result for outcome in outcomes if outcome.kind != "namespace" or outcome.result == "failed"
    )
    if as_json:
        output.dump(
            {"dry_run": dry_run, "counts": counts, "items": list(map(asdict, outcomes)), **json_fields}
        )
    else:
        _print_outcomes(outcomes, counts, dry_run)
    raise typer.Exit(1 if counts["failed"] else 0)


def _print_outcomes(outcomes: Sequence["TransferOutcome"], counts: Counter[str], dry_run: bool) -> None:
    for outcome in outcomes:
        if outcome.result in ("failed", "skipped"):
            echo(f"{outcome.result}: {outcome.kind} {outcome.name}. {outcome.reason}".rstrip(), err=True)
        elif dry_run and outcome.result in _DRY_RUN_LABELS:
            echo(f"{_DRY_RUN_LABELS[outcome.result]}: {outcome.kind} {outcome.name}.")
    if dry_run:
        changes = f"Dry run: {counts['created']} to create, {counts['updated']} to update"
    else:
        changes = f"{counts['created']} created, {counts['updated']} updated"
    skipped = f"{counts['skipped']} skipped, " if counts["skipped"] else ""
    echo(f"{changes}, {counts['unchanged']} unchanged, {skipped}{counts['failed']} failed.")
