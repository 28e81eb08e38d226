"""The commands for warehouses and projects."""

from typing import Annotated

import typer

from lakepact_app.cli import output
from lakepact_app.cli.output import AsJson, Failure, Yes, echo

Options = Annotated[
    list[str] | None,
    typer.Option(
        "--option",
        "-o",
        metavar="KEY=VALUE",
        help="An option of the storage or the upstream catalog. A secret may be env:NAME, file:PATH or vault:PATH#KEY.",
    ),
]

app = output.group("Manage warehouses, which store tables.")
projects = output.group("Manage projects, which group warehouses.")


@app.command()
def create(
    name: str,
    location: Annotated[
        list[str],
        typer.Option(
            help="file:///PATH, s3://BUCKET/PATH, gs://BUCKET/PATH, abfss://CONTAINER@HOST/PATH or "
            "hdfs://HOST:PORT/PATH. May be repeated; the first is the main location, where new tables go."
        ),
    ],
    project: Annotated[str, typer.Option(help="The project to create it in.")] = "default",
    upstream: Annotated[
        str | None,
        typer.Option(
            metavar="rest|glue|hive|sql",
            help="Stand in front of a catalog of this type, whose address is the option upstream.uri.",
        ),
    ] = None,
    options: Options = None,
    if_missing: Annotated[
        bool, typer.Option("--if-missing", help="Do nothing if the name is taken.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Create a warehouse. The server first tests its storage with a write, a read and a delete."""
    pairs = output.parse_pairs(options, "--option") | ({"upstream.type": upstream} if upstream else {})
    body = {
        "name": name,
        "location": location[0],
        "project": project,
        "options": _with_extra_locations(pairs, location[1:]),
    }
    client = output.client()
    warehouses = client.call("GET", "warehouses")["warehouses"] if if_missing else []
    existing = next(
        (warehouse for warehouse in warehouses if warehouse["name"].lower() == name.lower()), None
    )
    output.record(existing or client.call("POST", "warehouses", body=body), as_json)


def _with_extra_locations(options: dict[str, str], extra: list[str]) -> dict[str, str]:
    if not extra:
        return options
    if "extra-locations" in options:
        raise Failure("Repeat --location or set the option extra-locations, but not both.")
    if any("," in location for location in extra):
        raise Failure("An extra location cannot hold a comma. Give --location once for each.")
    return options | {"extra-locations": ",".join(extra)}


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the warehouses."""
    warehouses = output.client().call("GET", "warehouses")["warehouses"]
    output.records(warehouses, ["name", "project", "location"], as_json, "No warehouses.")


@app.command()
def show(name: str, as_json: AsJson = False) -> None:
    """Show a warehouse, without its secrets."""
    output.record(output.client().call("GET", "warehouses", name), as_json)


@app.command()
def update(name: str, options: Options = None, as_json: AsJson = False) -> None:
    """Change storage options, for example to rotate a key. KEY= removes an option."""
    changes = {key: value or None for key, value in output.parse_pairs(options, "--option").items()}
    output.record(output.client().call("PATCH", "warehouses", name, body={"options": changes}), as_json)


@app.command()
def delete(name: str, yes: Yes = False) -> None:
    """Delete an empty warehouse. No files are deleted.

    The tables of an upstream catalog do not count, and stay in that catalog.
    """
    output.confirm(f"Delete warehouse {name}?", yes)
    output.client().warehouses.delete(name)
    echo(f"Deleted warehouse {name}.")


@projects.command("create")
def create_project(name: str) -> None:
    """Create a project."""
    output.client().projects.create(name)
    echo(f"Created project {name}.")


@projects.command("list")
def list_projects(as_json: AsJson = False) -> None:
    """List the projects."""
    output.records([{"name": name} for name in output.client().projects.list()], ["name"], as_json, "")


@projects.command("delete")
def delete_project(name: str) -> None:
    """Delete a project that has no warehouses."""
    output.client().projects.delete(name)
    echo(f"Deleted project {name}.")
