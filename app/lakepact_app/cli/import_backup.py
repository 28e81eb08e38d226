"""The commands for importing from another catalog, and for backups."""

import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lakepact_app.cli import output
from lakepact_app.cli.output import AsJson, Data, DryRun, Failure, Warehouse, echo

if TYPE_CHECKING:
    from lakepact_app.importer import ImportOutcome, ImportResult

_DRY_RUN_LABELS = {"created": "would create", "updated": "would update"}

backups = output.group(
    "Back up and restore the catalog's database. These commands open the database directly."
)


def import_(
    source: Annotated[
        str,
        typer.Argument(
            help="The catalog's name in .pyiceberg.yaml. For a SQL catalog, use the name it was created with."
        ),
    ],
    properties: Annotated[
        list[str] | None,
        typer.Option(
            "--property", "-p", metavar="KEY=VALUE", help="A PyIceberg catalog property; may be repeated."
        ),
    ] = None,
    namespaces: Annotated[
        list[str] | None,
        typer.Option("--namespace", "-n", help="Import only this namespace; may be repeated."),
    ] = None,
    roots: Annotated[
        list[str] | None,
        typer.Option(
            "--root",
            metavar="LOCATION",
            help="First add this location to the warehouse, for the tables under it; may be repeated.",
        ),
    ] = None,
    dry_run: DryRun = False,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Import tables and views from another catalog.

    No data is copied. Run it again to pick up later changes.
    """
    from pyiceberg.catalog import load_catalog
    from rich.console import Console
    from rich.progress import track

    from lakepact_app.import_roots import ImportRoots
    from lakepact_app.importer import Importer
    from lakepact_common.names import parse_name

    client = output.client(warehouse)
    catalog_properties = output.parse_pairs(properties, "--property")
    import_roots = ImportRoots(client.warehouses.get(warehouse), roots or ())
    try:
        importer = Importer(load_catalog(source, **catalog_properties), client, import_roots, dry_run)
        items = importer.list_items([parse_name(namespace) for namespace in namespaces or ()])
    except Exception as error:  # each kind of catalog has its own exceptions
        message = str(error).partition("\n")[0][:300]
        for key, value in catalog_properties.items():
            if key != "type" and len(value) > 3:  # any of them may be a secret
                message = message.replace(value, "***")
        raise Failure(f"The catalog {source} cannot be listed. {type(error).__name__}: {message}") from None
    import_roots.add_new(client, dry_run)
    if not as_json:
        for root in import_roots.new:
            echo(f"{'would add' if dry_run else 'added'}: root {root}.")
    progress = track(
        importer.run(items),
        "Importing",
        len(items),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
    )
    outcomes = [*importer.listing_failures, *progress]
    counts = Counter(
        outcome.result for outcome in outcomes if outcome.kind != "namespace" or outcome.result == "failed"
    )
    if as_json:
        output.dump(
            {
                "dry_run": dry_run,
                "counts": counts,
                "items": list(map(asdict, outcomes)),
                "added_roots": import_roots.new,
            }
        )
    else:
        _print_outcomes(outcomes, counts, dry_run)
    raise typer.Exit(1 if counts["failed"] else 0)


def _print_outcomes(outcomes: list["ImportOutcome"], counts: "Counter[ImportResult]", dry_run: bool) -> None:
    for outcome in outcomes:
        if outcome.result == "failed":
            echo(f"failed: {outcome.kind} {outcome.name}. {outcome.reason}".rstrip(), err=True)
        elif dry_run and outcome.result in _DRY_RUN_LABELS:
            echo(f"{_DRY_RUN_LABELS[outcome.result]}: {outcome.kind} {outcome.name}.")
    if dry_run:
        changes = f"Dry run: {counts['created']} to create, {counts['updated']} to update"
    else:
        changes = f"{counts['created']} created, {counts['updated']} updated"
    echo(f"{changes}, {counts['unchanged']} unchanged, {counts['failed']} failed.")


def _run_backup(action: Literal["create", "load"], file: Path, data: Path | None) -> int:
    """Returns the number of rows that were written or loaded."""
    from lakepact_app import backups
    from lakepact_app.settings import Settings
    from lakepact_common.db.engine import Database
    from lakepact_common.encryption import SecretCipher

    settings = Settings.load(data=data)
    try:
        cipher = SecretCipher(settings.secret_keys(), settings.secrets_dir)
        run = backups.create if action == "create" else backups.load
        return run(Database(settings.database()), cipher, file)
    except OSError as error:
        raise Failure(f"{file}: {error.strerror}") from None


@backups.command()
def create(file: Path, data: Data = None) -> None:
    """Write a backup to a new file. Servers may keep running."""
    rows = _run_backup("create", file, data)
    echo(f"Wrote {rows} rows to {file}. Back up the secret key too, because this file does not contain it.")


@backups.command()
def load(file: Path, data: Data = None) -> None:
    """Load a backup into an empty SQLite or PostgreSQL database."""
    echo(f"Loaded {_run_backup('load', file, data)} rows.")
