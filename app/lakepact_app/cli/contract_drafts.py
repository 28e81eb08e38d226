"""The contract commands that write first drafts."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lakepact.errors import LakepactError, Unreachable
from lakepact_app.cli import output
from lakepact_app.cli.output import AsJson, Failure, Warehouse, echo
from lakepact_common.names import parse_name

if TYPE_CHECKING:
    from lakepact.client import Client
    from lakepact_contracts.generate.from_dbt import DbtImport

Owner = Annotated[str, typer.Option(help="The team that owns the contracts.")]
Notify = Annotated[str, typer.Option(help="An email address or webhook URL for the owner's alerts.")]

_NEXT_STEP = "Remove what you will not promise, then set `status: active`."

app = output.group("")


@app.command()
def init(
    table: Annotated[
        str, typer.Argument(metavar="NS[.TABLE]", help="A table, a view, a namespace or namespace:NS.")
    ],
    to: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A new file for a table's draft, or a folder for a namespace's."),
    ] = None,
    owner: Owner = "",
    notify: Notify = "",
    warehouse: Warehouse = "default",
) -> None:
    """Generate draft contracts from a table or a namespace.

    Value rules are suggested from the statistics of the tables that you may read. No file is overwritten.
    In a namespace, tables that have a contract are skipped.
    """
    _check_address(notify)
    client = output.client(warehouse)
    if table.lower().startswith("namespace:") or "." not in table:
        namespace = table[len("namespace:") :] if table.lower().startswith("namespace:") else table
        return _draft_namespace(client, namespace, to, owner, notify)
    try:
        source = client.contracts.generate(table, owner=owner, notify=notify)
    except LakepactError as error:
        if error.status == 404 and _is_namespace(client, table):
            return _draft_namespace(client, table, to, owner, notify)
        raise
    if to is None:
        return print(source, end="")
    file = _file_in(to, table) if to.is_dir() else to
    if not _write_new(file, source):
        raise Failure(f"{file}: File exists")
    return echo(f"Wrote {file}. {_NEXT_STEP}")


@app.command("import")
def import_(
    dbt: Annotated[Path, typer.Option("--dbt", metavar="MANIFEST", help="dbt's target/manifest.json.")],
    to: Annotated[Path, typer.Option("--output", "-o", help="The folder to write the drafts to.")],
    owner: Owner = "",
    notify: Notify = "",
    rebuild_window: Annotated[str, typer.Option(help="How long dbt may take to rebuild one table.")] = "1h",
    as_json: AsJson = False,
) -> None:
    """Generate draft contracts from a dbt project, offline.

    It lists each test and constraint that a contract cannot enforce. No file is overwritten.
    """
    from lakepact_contracts.generate import documents
    from lakepact_contracts.parser import parse_contract

    _check_address(notify)
    project = _import_project(dbt, owner, notify, rebuild_window)
    _make_folder(to)
    files: list[dict[str, Any]] = []
    errors: list[str] = []
    for model in project.models:
        file = to / documents.file_name(model.table)
        is_new = _write_new(file, model.source)
        files.append({"node": model.node, "file": str(file), "written": is_new})
        problems = parse_contract(model.source).problems if is_new else ()
        errors += [problem.render(str(file)) for problem in problems if problem.severity == "error"]
    omissions = list(map(asdict, project.omissions))
    if as_json:
        output.dump({"files": files, "not_enforced": omissions})
    else:
        for entry in files:
            echo(f"Wrote {entry['file']}." if entry["written"] else f"Kept {entry['file']}, which exists.")
        if omissions:
            echo("The contracts do not enforce these, so keep them in dbt:")
            output.records(omissions, ["node", "what", "reason"], False, "")
        _summarize(sum(entry["written"] for entry in files))
    if errors:
        raise Failure("\n".join(["Correct these drafts before you apply them:", *errors]))


def _import_project(manifest: Path, owner: str, notify: str, rebuild_window: str) -> "DbtImport":
    from lakepact_common import durations
    from lakepact_contracts.generate import dbt_manifest, documents, from_dbt
    from lakepact_contracts.parser.sla import MAX_REBUILD_WINDOW

    try:
        seconds = durations.parse_duration(rebuild_window)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--rebuild-window") from None
    if seconds > MAX_REBUILD_WINDOW:
        raise typer.BadParameter("it is at most 7 days", param_hint="--rebuild-window")
    try:
        with manifest.open("rb") as file:
            project = dbt_manifest.read_manifest(file.read(dbt_manifest.MAX_BYTES + 1))
    except OSError as error:
        raise Failure(f"{manifest}: {error.strerror}") from None
    except dbt_manifest.DbtManifestError as error:
        raise Failure(f"{manifest}: {error}") from None
    return from_dbt.import_project(project, documents.ContractOwner(owner.strip(), notify), rebuild_window)


def _draft_namespace(client: "Client", namespace: str, folder: Path | None, owner: str, notify: str) -> None:
    if not namespace:
        raise Failure("Name a namespace or a table, such as sales or sales.orders.")
    if namespace.lower() == "system":
        raise Failure("The catalog's own tables take no contracts.")
    tables = [table for table in client.tables.list(namespace) if not table.derived]
    if folder is None:
        raise Failure(f"{namespace} is a namespace. Name a folder for its drafts with -o DIR.")
    _make_folder(folder)
    written = 0
    failed = 0
    for table in tables:
        if table.contracts:  # applying a draft under the same id would take that contract out of force
            contract = table.contracts[0]
            echo(f"Skipped {table.name}, which has contract {contract.id!r} ({contract.status}).")
            continue
        file = _file_in(folder, table.name)
        try:
            is_new = not file.exists() and _write_new(
                file, client.contracts.generate(table.name, owner=owner, notify=notify)
            )
        except LakepactError as error:
            if isinstance(error, Unreachable) and not error.status:
                raise
            echo(f"{table.name} was not drafted: {error}", err=True)
            failed += 1
            continue
        written += is_new
        echo(f"Wrote {file}." if is_new else f"Kept {file}, which exists.")
    _summarize(written)
    if failed:
        raise Failure(f"{output.counted(failed, 'table')} could not be drafted.")


def _is_namespace(client: "Client", name: str) -> bool:
    try:
        client.within("GET", "inventory", namespace=name, limit=1)
    except LakepactError as error:
        if error.status == 404:
            return False
        raise
    return True


def _summarize(written: int) -> None:
    echo(f"Wrote {output.counted(written, 'draft')}. {_NEXT_STEP}" if written else "Wrote no drafts.")


def _check_address(notify: str) -> None:
    from lakepact_common import addresses

    if notify and addresses.parse(notify) is None:
        raise typer.BadParameter(
            "give an e-mail address, or an http:// or https:// URL", param_hint="--notify"
        )


def _file_in(folder: Path, table: str) -> Path:
    from lakepact_contracts.generate import documents

    return folder / documents.file_name(parse_name(table))


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Failure(f"{folder} cannot be made a folder: {error.strerror}") from None


def _write_new(file: Path, text: str) -> bool:
    """Returns False if the file exists."""
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        return False
    except OSError as error:
        raise Failure(f"{file}: {error.strerror}") from None
    return True
