"""The commands that lint, plan and apply a folder of contracts, signatures, subscriptions and triggers."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lakepact_app.cli import diagnostics, output, plan_markdown, plan_text
from lakepact_app.cli.diagnostics import (
    AllowBreaking,
    AsFormat,
    AsPlanFormat,
    Format,
    IfPlan,
    Namespace,
    PlanFormat,
    Prune,
)
from lakepact_app.cli.output import AsJson, Failure, Warehouse, counted, echo

if TYPE_CHECKING:
    from lakepact.folder_files import FolderFiles

FolderPath = Annotated[
    Path, typer.Argument(metavar="PATH", help="A folder, a file, or - for standard input.")
]

top_level = output.group("")


@top_level.command()
def lint(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Folders or files.")],
    namespace: Namespace = None,
    format: AsFormat = Format.TEXT,
    as_json: AsJson = False,
) -> None:
    """Check a folder's files offline.

    They may hold contracts, Signatures, Subscriptions and Triggers. No object may be declared twice.
    """
    from lakepact_workers.resources import folder_parser

    format = Format.JSON if as_json else format
    default_namespace = diagnostics.parse_namespace(namespace)
    folders = list(map(_read, paths))
    sources = {os.path.realpath(item[0]): item for folder in folders for item in folder.sources.items()}
    parsed = folder_parser.parse(sources.values(), default_namespace, os.environ, unset="warning")
    folder_parser.check_signatures(parsed)
    for folder in folders:
        for file, error in folder.unreadable:
            parsed.problems.add("error", file, error.line, f"{error.message}. {error.suggestion}".rstrip())
    problems = list(map(asdict, parsed.problems.sorted()))
    errors = parsed.problems.counts["error"]
    plan_text.print_problems(problems, format)
    if format is Format.JSON:
        objects = [declared.summary() for declared in parsed.objects]
        output.dump({"valid": not errors, "objects": objects, "problems": problems})
    elif errors:
        raise Failure(f"Found {counted(errors, 'error')}.")
    else:
        echo(f"No errors in {counted(len(sources), 'file')}.")
    raise typer.Exit(1 if errors else 0)


@top_level.command()
def plan(
    path: FolderPath,
    prune: Prune = False,
    allow_breaking: AllowBreaking = False,
    namespace: Namespace = None,
    warehouse: Warehouse = "default",
    format: AsPlanFormat = PlanFormat.TEXT,
    as_json: AsJson = False,
) -> None:
    """Show what applying a folder would change.

    It also reports drift: what was changed on the server since the folder was last applied. Exits with status 1
    if the folder would be rejected, if a change is breaking, or if a version number understates its change.
    """
    format = PlanFormat.JSON if as_json else format
    body = _read(path).request(namespace, prune)
    result = output.client(warehouse).within("POST", "folders", "plan", body=body)
    if format is PlanFormat.JSON:
        output.dump(result)
    elif format is PlanFormat.MARKDOWN:
        echo(plan_markdown.render(result, allow_breaking))
    else:
        plan_text.print_plan(result, Format(format.value), allow_breaking)
    raise typer.Exit(1 if plan_text.objection(result, allow_breaking) else 0)


@top_level.command()
def apply(
    path: FolderPath,
    prune: Prune = False,
    if_plan: IfPlan = None,
    namespace: Namespace = None,
    warehouse: Warehouse = "default",
    as_json: AsJson = False,
) -> None:
    """Apply everything in a folder or a file, or nothing.

    Its files may hold contracts, Signatures, Subscriptions and Triggers.
    """
    folder = _read(path)
    is_plain_file = not (folder.is_directory or folder.unreadable or prune or if_plan is not None)
    if is_plain_file and _apply_resources(folder, warehouse, as_json):
        return
    body = folder.request(namespace, prune) | {"if_plan": if_plan}
    result = output.client(warehouse).within("POST", "folders", "apply", body=body)
    if as_json:
        output.dump(result)
    else:
        plan_text.print_applied(result)


def _read(path: Path) -> "FolderFiles":
    from lakepact import folder_files

    if str(path) != "-":
        return folder_files.read(path)
    folder = folder_files.FolderFiles(path, is_directory=False)
    folder.add(path, output.read_file(path))
    return folder


def _apply_resources(folder: "FolderFiles", warehouse: str, as_json: bool) -> bool:
    """Applies a file that has only Subscriptions and Triggers, whose output is a list. Returns False for others."""
    from lakepact_app.cli import resource_files
    from lakepact_common.yaml_nodes import DocumentError

    (source,) = folder.sources.values()
    try:
        resources = resource_files.read(source, os.environ)
    except resource_files.OtherKindError:
        return False
    except DocumentError as error:
        message = f"{folder.path}:{error.line}: error: {error.message}. {error.suggestion}"
        raise Failure(message.rstrip()) from None
    body: dict[str, Any] = {"resources": [resource.model_dump() for resource in resources]}
    results = output.client(warehouse).within("POST", "resources", body=body)["resources"]
    if as_json:
        output.dump(results)
    else:
        echo("\n".join(f"{applied['kind']} {applied['name']}: {applied['result']}." for applied in results))
    return True
