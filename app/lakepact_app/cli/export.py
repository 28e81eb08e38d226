"""The command for exporting to another catalog."""

from typing import Annotated

import typer

from lakepact_app.cli import output, transfers
from lakepact_app.cli.output import AsJson, DryRun, Warehouse, echo
from lakepact_app.cli.transfers import CatalogName, CatalogProperties


def export(
    target: CatalogName,
    properties: CatalogProperties = None,
    namespaces: Annotated[
        list[str] | None,
        typer.Option("--namespace", "-n", help="Export only this namespace; may be repeated."),
    ] = None,
    unregister: Annotated[
        bool,
        typer.Option(
            "--unregister", help="Then remove each exported table from Lakepact. No files are deleted."
        ),
    ] = False,
    dry_run: DryRun = False,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Export tables and views to another catalog.

    No data is copied. Run it again to pick up later changes.
    """
    from pyiceberg.catalog import load_catalog

    from lakepact_app.exporter import Exporter
    from lakepact_common.names import parse_name

    client = output.client(warehouse)
    catalog_properties = output.parse_pairs(properties, "--property")
    client.warehouses.get(warehouse)  # fails early if the server or the warehouse is missing
    with transfers.listing(target, catalog_properties):
        catalog = load_catalog(target, **catalog_properties)
        catalog.list_namespaces()
    exporter = Exporter(client, catalog, dry_run, unregister)
    items = exporter.list_items([parse_name(namespace) for namespace in namespaces or ()])
    outcomes = [
        *exporter.listing_failures,
        *transfers.with_progress(exporter.run(items), "Exporting", len(items)),
    ]
    unregistered = sorted(exporter.unregistered)
    if not as_json:
        for name in unregistered:
            echo(f"{'would unregister' if dry_run else 'unregistered'}: table {name}.")
    transfers.report(outcomes, dry_run, as_json, unregistered=unregistered)
