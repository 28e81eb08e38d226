"""The commands for importing from another catalog, and for backups."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from lakepact_app.cli import output, transfers
from lakepact_app.cli.output import AsJson, Data, DryRun, Failure, Warehouse, echo
from lakepact_app.cli.transfers import CatalogName, CatalogProperties

backups = output.group(
    "Back up and restore the catalog's database. These commands open the database directly."
)


def import_(
    source: CatalogName,
    properties: CatalogProperties = None,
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

    from lakepact_app.import_roots import ImportRoots
    from lakepact_app.importer import Importer
    from lakepact_common.names import parse_name

    client = output.client(warehouse)
    catalog_properties = output.parse_pairs(properties, "--property")
    import_roots = ImportRoots(client.warehouses.get(warehouse), roots or ())
    with transfers.listing(source, catalog_properties):
        importer = Importer(load_catalog(source, **catalog_properties), client, import_roots, dry_run)
        items = importer.list_items([parse_name(namespace) for namespace in namespaces or ()])
    import_roots.add_new(client, dry_run)
    if not as_json:
        for root in import_roots.new:
            echo(f"{'would add' if dry_run else 'added'}: root {root}.")
    outcomes = [
        *importer.listing_failures,
        *transfers.with_progress(importer.run(items), "Importing", len(items)),
    ]
    transfers.report(outcomes, dry_run, as_json, added_roots=import_roots.new)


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
