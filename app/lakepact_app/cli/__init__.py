"""The `lakepact` command. Commands import what they need when they run, so that it starts fast."""

import io
import os
import sys
from typing import Annotated

import typer

from lakepact_app.cli import (
    access,
    assets,
    contract_drafts,
    contract_files,
    contracts,
    data_policies,
    events,
    export,
    folders,
    gateway,
    governance,
    import_backup,
    maintenance,
    operator,
    output,
    refusals,
    resources,
    shares,
    tables,
    warehouses,
)
from lakepact_app.cli.help_sections import SectionedGroup
from lakepact_app.cli.output import AsJson, Data, Failure, Yes, echo

app = output.group(
    "An Apache Iceberg REST catalog that refuses commits which break a data contract.", SectionedGroup
)
contracts.app.add_typer(contract_files.app)
contracts.app.add_typer(contract_drafts.app)
app.add_typer(contracts.app, name="contract")
app.add_typer(refusals.app, name="refusal")
app.add_typer(events.app, name="events")
app.add_typer(resources.subscriptions, name="subscription")
app.add_typer(resources.deliveries, name="deliveries")
app.add_typer(resources.triggers, name="trigger")
app.add_typer(resources.runs, name="run")
app.add_typer(warehouses.app, name="warehouse")
app.add_typer(gateway.app, name="gateway")
app.add_typer(warehouses.projects, name="project")
app.add_typer(access.app, name="access")
app.add_typer(access.clients, name="client")
app.add_typer(data_policies.app, name="policy")
app.add_typer(shares.app, name="share")
tables.app.add_typer(maintenance.tables)
app.add_typer(tables.app, name="table")
app.add_typer(maintenance.app, name="maintenance")
app.add_typer(assets.app, name="asset")
app.add_typer(governance.tag_commands, name="tag")
app.add_typer(import_backup.backups, name="backup")
app.add_typer(governance.top_level)
app.command("import")(import_backup.import_)
app.command("export")(export.export)
app.command("operator")(operator.operator)
app.add_typer(access.top_level)
app.add_typer(folders.top_level)


@app.callback(invoke_without_command=True)
def options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        from importlib import metadata

        echo(f"lakepact {metadata.version('lakepact')}")
        raise typer.Exit


@app.command()
def serve(
    data: Data = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. 0 picks a free one.")
    ] = 8181,
    workers: Annotated[bool | None, typer.Option(help="Run the workers too. [default: workers]")] = None,
    processes: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=256,
            metavar="N",
            help="Serve from N processes on the one port, and run the workers in one more.",
        ),
    ] = None,
) -> None:
    """Run the catalog server."""
    from lakepact_app import server
    from lakepact_app.settings import Settings

    settings = Settings.load(data=data, workers=workers)
    if processes is None:
        server.serve(settings, host, port)
    else:
        from lakepact_app.processes import serve as serve_in_processes

        serve_in_processes(settings, host, port, processes)


@app.command()
def worker(data: Data = None) -> None:
    """Run the background workers without a server.

    They send alerts, end notice periods, and run checks, triggers and maintenance. They read events from the
    broker if one is configured.
    """
    from lakepact_app import server
    from lakepact_app.settings import Settings

    server.work(Settings.load(data=data))


@app.command()
def migrate(
    data: Data = None,
    finish: Annotated[
        bool, typer.Option("--finish", help="Declare that no server or worker of an earlier release is left.")
    ] = False,
) -> None:
    """Upgrade the database to this release.

    On PostgreSQL, the previous release's servers and workers may keep running.
    """
    from lakepact_app import migrations
    from lakepact_app.settings import Settings
    from lakepact_common.db.engine import Database

    database = Database(Settings.load(data=data).database())
    before, after = migrations.migrate(database, finish)
    echo(
        f"The database is up to date, at revision {after}."
        if before == after
        else f"Migrated to revision {after}."
    )
    if migrations.is_upgrade_open(database):
        echo("Once no earlier release is running: lakepact migrate --finish")
    elif finish:
        echo("The upgrade is finished, so no earlier release can start on this database.")


@app.command("replace-key")
def replace_key(data: Data = None, yes: Yes = False) -> None:
    """Replace a secret key that is lost.

    It opens the database directly. The secrets that the new key cannot decrypt are listed, and must be set again.
    """
    from lakepact_app import secret_key, wiring
    from lakepact_app.settings import Settings

    container = wiring.assemble(Settings.load(data=data))
    lost = secret_key.unreadable(container)
    for secret in lost:
        echo(f"Cannot decrypt {secret.label}.")
    output.confirm(f"Replace the key, and give up {output.counted(len(lost), 'secret')}?", yes)
    secret_key.replace(container)
    echo("The catalog now uses this key." + (" Set the secrets above again." if lost else ""))


@app.command()
def bootstrap(data: Data = None, as_json: AsJson = False) -> None:
    """Enable authentication and create the first administrator.

    It opens the database directly. The administrator's secret is LAKEPACT_BOOTSTRAP_SECRET; if that is not set,
    a new secret is generated and printed.
    """
    from lakepact_app import wiring
    from lakepact_app.settings import Settings
    from lakepact_catalog.model.caller import SYSTEM_CALLER
    from lakepact_catalog.services.clients import FIRST_ADMIN

    preset_secret = os.environ.get("LAKEPACT_BOOTSTRAP_SECRET") or None
    secret = wiring.assemble(Settings.load(data=data)).clients.bootstrap(SYSTEM_CALLER, preset_secret)
    if preset_secret:
        return echo(f"Authentication is on, and client {FIRST_ADMIN} is an administrator.")
    return access.show_secret({"client_id": FIRST_ADMIN, "client_secret": secret}, as_json)


@app.command()
def doctor(data: Data = None, as_json: AsJson = False) -> None:
    """Check a server's settings and the services that it uses.

    It checks the database, keys, Vault, authentication, Cedar policies, storage, upstream catalogs, the broker, Spark
    and the workers. Run it in the server's environment.
    """
    from dataclasses import asdict

    from lakepact_app import doctor
    from lakepact_app.settings import Settings

    checks = list(doctor.examine(Settings.load(data=data)))
    if as_json:
        output.dump(list(map(asdict, checks)))
    else:
        output.table(
            ["check", "result", "detail"],
            ([check.check, "ok" if check.ok else "FAILED", check.detail] for check in checks),
        )
    raise typer.Exit(0 if all(check.ok for check in checks) else 1)


@app.command()
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Keep the server running until Ctrl-C.")] = False,
) -> None:
    """Run a short demo on a temporary server."""
    from lakepact_app.demo import story

    try:
        story.run(keep)
    except story.DemoError as error:
        raise Failure(str(error)) from None


@app.command()
def status(as_json: AsJson = False) -> None:
    """Show the state of the database, broker and workers."""
    output.record(output.client().call("GET", "status"), as_json)


@app.command("refresh-system")
def refresh_system() -> None:
    """Refresh the tables in the `system` namespace now."""
    output.client().server.refresh_system_tables()
    echo("Refreshed the system tables.")


def main() -> None:
    """Runs the CLI. Exit status: 0 success; 1 refused, invalid or breaking; 2 wrong usage; 3 server unreachable."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a printed contract must parse again, in any locale
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        app(prog_name="lakepact")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        from lakepact.errors import LakepactError, Unreachable

        if not isinstance(error, Failure | LakepactError):
            from lakepact_common.errors import CatalogError, ConfigurationError

            if not isinstance(error, ConfigurationError | CatalogError):
                raise
        if "--json" in sys.argv:
            output.dump({"error": getattr(error, "body", {"message": str(error)})})
        echo(error, err=True)
        sys.exit(3 if isinstance(error, Unreachable) else 1)
