"""Generates the reference pages for the CLI, the settings and the Python API.

`make schemas` writes them to `docs/reference`, and a test fails when the committed pages are stale.
"""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, get_type_hints

import typer
from pydantic import SecretStr
from pydantic.fields import FieldInfo

import lakepact
from lakepact import results
from lakepact.api.base import ApiGroup
from lakepact_app.cli import app
from lakepact_app.cli.help_sections import SECTIONS
from lakepact_app.settings import Settings

_GENERATED = "<!-- Generated from the code by `make schemas`. Do not edit this page. -->"
_INTEGRATIONS = ("lakepact.dagster", "lakepact.kedro", "lakepact.mlflow", "lakepact.pyiceberg")
_SIGNATURE_WIDTH = 100

_CLI_INTRODUCTION = """\
Most commands call a running server. The CLI reads these environment variables:

| Variable | Meaning |
|---|---|
| `LAKEPACT_URL` | The server's address. The default is `http://127.0.0.1:8181`. |
| `LAKEPACT_WAREHOUSE` | The warehouse to work in, unless you pass `--warehouse`. |
| `LAKEPACT_TOKEN` | A bearer token. |
| `LAKEPACT_CREDENTIAL` | A built-in client's `ID:SECRET`, used when there is no token. |
| `LAKEPACT_ACTOR` | Your name in events while authentication is off. The default is your login name. |

Commands that run a server or open its database, such as `serve`, `worker`, `migrate` and `doctor`, read the
[server settings](settings.md). The CLI asks for confirmation only when it runs in a terminal.

| Exit status | Meaning |
|---|---|
| 0 | Success. |
| 1 | Something was refused, is invalid, or is a breaking change. |
| 2 | The command line is wrong. |
| 3 | The server cannot be reached. |"""

_SETTINGS_INTRODUCTION = """\
Servers and workers read these environment variables. A duration needs a unit, as in `10s`, `15min` or `7d`.
The variables that the CLI reads are in the [CLI reference](cli.md)."""

_PYTHON_INTRODUCTION = """\
The public Python API is the names on this page and the event classes in `lakepact_events.types`. All other
modules are private and may change in any release. For examples, see the guides to
[the client](../guides/python-client.md), [consuming events](../guides/consume-events.md),
[retraining](../guides/retraining.md), [Dagster](../guides/dagster.md), [MLflow](../guides/mlflow.md) and
[Kedro](../guides/kedro.md)."""


def pages() -> dict[str, str]:
    """Returns the text of each generated page, by file name."""
    return {
        "cli.md": _page("CLI reference", _CLI_INTRODUCTION, _cli()),
        "python.md": _page("Python API reference", _PYTHON_INTRODUCTION, _python()),
        "settings.md": _page("Settings", _SETTINGS_INTRODUCTION, [_settings()]),
    }


def _page(title: str, introduction: str, blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, [_GENERATED, f"# {title}", introduction, *blocks])) + "\n"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    """Returns a Markdown table, or an empty string if there are no rows."""
    lines = [_table_row(row) for row in rows]
    if not lines:
        return ""
    return "\n".join([_table_row(header), "|" + "---|" * len(header), *lines])


def _table_row(cells: list[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def _settings() -> str:
    rows = (
        [f"`LAKEPACT_{name.upper()}`", _setting_default(field), field.description or ""]
        for name, field in Settings.model_fields.items()
    )
    return _table(["Variable", "Default", "Meaning"], rows)


def _setting_default(field: FieldInfo) -> str:
    default = field.default
    if isinstance(default, bool):
        return f"`{str(default).lower()}`"
    if isinstance(default, SecretStr) or not default:
        return "not set"
    if isinstance(field.json_schema_extra, dict) and field.json_schema_extra.get("format") == "duration":
        for seconds, unit in ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s")):
            if default % seconds == 0:
                return f"`{default // seconds}{unit}`"
    return f"`{default}`"


def _cli() -> Iterator[str]:
    root = typer.main.get_command(app)
    commands = _subcommands(root)
    yield "## Commands"
    for title, names in SECTIONS.items():
        rows = (
            [f"[`{name}`](#lakepact-{name})", _help(commands[name]).partition("\n\n")[0]] for name in names
        )
        yield f"### {title}"
        yield _table(["Command", "Purpose"], rows)
    yield "## Global options"
    yield _parameters(root)
    for name, command in commands.items():
        yield from _command(command, ["lakepact", name])


def _subcommands(command: Any) -> dict[str, Any]:
    subcommands = getattr(command, "commands", {})
    return {name: subcommands[name] for name in sorted(subcommands) if not subcommands[name].hidden}


def _help(command: Any) -> str:
    return inspect.cleandoc(command.help or "")


def _command(command: Any, path: list[str]) -> Iterator[str]:
    name = " ".join(path)
    yield f"{'#' * len(path)} {name}"
    yield _help(command)
    subcommands = _subcommands(command)
    if not subcommands:
        usage = " ".join(command.collect_usage_pieces(typer.Context(command)))
        yield f"```text\n{name} {usage}\n```"
    yield _parameters(command)
    for subname, subcommand in subcommands.items():
        yield from _command(subcommand, [*path, subname])


def _parameters(command: Any) -> str:
    context = typer.Context(command)
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    rows = ([f"`{spelling}`", meaning.replace("<", "&lt;")] for spelling, meaning in records)
    return _table(["Argument or option", "Meaning"], rows)


def _python() -> Iterator[str]:
    exported = {"lakepact": {name: getattr(lakepact, name) for name in lakepact.__all__}}
    exported |= {name: _public_members(import_module(name)) for name in _INTEGRATIONS}
    groups = _api_groups()
    result_types = dict(sorted(_public_members(results).items()))
    documented = [
        member for members in (*exported.values(), groups, result_types) for member in members.values()
    ]
    exported_count = len(documented)
    for module, members in exported.items():
        yield f"## {module}"
        for name, member in members.items():
            yield from _member(f"{module}.{name}", member, documented)

    yield "## Client methods"
    yield "In this section, `client` is a [`lakepact.Client`](#lakepactclient)."
    yield _table(
        ["Group", "Subject"],
        ([f"[`client.{name}`](#client{name})", getattr(lakepact.Client, name).__doc__] for name in groups),
    )
    for name, group in groups.items():
        yield from _class(f"client.{name}", group, documented, with_constructor=False)

    yield "## lakepact.results"
    yield inspect.getdoc(results) or ""
    for name, result_type in result_types.items():
        yield from _class(name, result_type, documented, with_constructor=False)

    yield "## Other returned types"
    yield "You get these objects from the functions, methods and attributes above. Do not construct them."
    # Documenting a class can add more classes to the list.
    position = exported_count
    while position < len(documented):
        returned = documented[position]
        yield from _class(returned.__name__, returned, documented, with_constructor=False)
        position += 1


def _api_groups() -> dict[str, type]:
    """Returns the class behind each of `client.contracts`, `client.runs` and so on."""
    return {
        name: group
        for name, member in vars(lakepact.Client).items()
        if isinstance(member, property)
        and issubclass(group := get_type_hints(member.fget)["return"], ApiGroup)
    }


def _public_members(module: ModuleType) -> dict[str, Any]:
    return {
        name: member
        for name, member in vars(module).items()
        if not name.startswith("_") and getattr(member, "__module__", None) == module.__name__
    }


def _member(name: str, member: Any, documented: list[Any]) -> Iterator[str]:
    if inspect.isclass(member):
        yield from _class(name, member, documented, with_constructor=True)
        return
    node = _definition(member)
    yield f"### {name}"
    yield from _function(name, node)
    _add_returned_classes(node.returns, member, documented)


def _class(name: str, cls: type, documented: list[Any], *, with_constructor: bool) -> Iterator[str]:
    yield f"### {name}"
    if issubclass(cls, Exception):
        yield f"A subclass of `{cls.__bases__[0].__name__}`."
    yield ast.get_docstring(_definition(cls)) or ""

    attributes: dict[str, list[str]] = {}
    methods: dict[str, Any] = {}
    for owner in filter(_is_ours, reversed(cls.__mro__)):
        body = _definition(owner).body
        for attribute, annotation, meaning in _attributes(body):
            if not attribute.startswith("_"):
                attributes[attribute] = [f"`{attribute}`", f"`{_type_name(annotation)}`", meaning]
                _add_returned_classes(annotation, owner, documented)
        for node in body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not _is_property(node):
                methods[node.name] = node
                if not node.name.startswith("_"):
                    _add_returned_classes(node.returns, owner, documented)

    if with_constructor and "__init__" in methods:
        yield from _function(name, methods["__init__"])
    yield _table(["Attribute", "Type", "Meaning"], attributes.values())
    for method, node in methods.items():
        if not method.startswith("_"):
            yield f"#### {name if issubclass(cls, ApiGroup) else cls.__name__}.{method}"
            yield from _function(method, node)


def _attributes(body: list[ast.stmt]) -> Iterator[tuple[str, ast.expr | None, str]]:
    """Yields the name, type and docstring of each property and each annotated attribute."""
    for node, following in zip(body, [*body[1:], None], strict=True):
        match node:
            case ast.FunctionDef(name="__init__"):
                yield from _attributes(node.body)
            case ast.FunctionDef() if _is_property(node):
                yield node.name, node.returns, ast.get_docstring(node) or ""
            case ast.AnnAssign(target=ast.Name(id=name) | ast.Attribute(attr=name)):
                match following:
                    case ast.Expr(value=ast.Constant(value=str(docstring))):
                        yield name, node.annotation, docstring
                    case _:
                        yield name, node.annotation, ""


def _is_property(node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return any(ast.unparse(decorator).endswith(("property", "lazy")) for decorator in node.decorator_list)


def _function(name: str, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[str]:
    parameters = _parameter_list(node.args)
    prefix = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
    result = f" -> {_type_name(node.returns)}" if node.returns and node.name != "__init__" else ""
    if any(ast.unparse(decorator) == "contextmanager" for decorator in node.decorator_list):
        result = result.replace("Iterator[", "ContextManager[", 1)
    signature = f"{prefix}{name}({', '.join(parameters)}){result}"
    if len(signature) > _SIGNATURE_WIDTH:
        lines = "".join(f"    {parameter},\n" for parameter in parameters)
        signature = f"{prefix}{name}(\n{lines}){result}"
    yield f"```text\n{signature}\n```"
    yield ast.get_docstring(node) or ""


def _parameter_list(arguments: ast.arguments) -> list[str]:
    def render(argument: ast.arg, default: ast.expr | None) -> str:
        return ast.unparse(argument) + (f" = {ast.unparse(default)}" if default else "")

    positional = [*arguments.posonlyargs, *arguments.args]
    required: list[ast.expr | None] = [None] * (len(positional) - len(arguments.defaults))
    parameters = list(map(render, positional, [*required, *arguments.defaults]))
    if arguments.vararg:
        parameters.append(f"*{ast.unparse(arguments.vararg)}")
    elif arguments.kwonlyargs:
        parameters.append("*")
    parameters += map(render, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        parameters.append(f"**{ast.unparse(arguments.kwarg)}")
    return [parameter for parameter in parameters if parameter not in ("self", "cls")]


def _type_name(annotation: ast.expr | None) -> str:
    """Returns an annotation as the source writes it, without module names or the quotes around it."""
    if annotation is None:
        return "Any"
    text = str(annotation.value) if isinstance(annotation, ast.Constant) else ast.unparse(annotation)
    text = re.sub(r"(?<!Literal)\['(\w+)'\]", r"[\1]", text)  # a forward reference, as in `list["Event"]`
    return re.sub(r"\b[a-z_]+\.(?=[A-Z])", "", text)


def _add_returned_classes(annotation: ast.expr | None, owner: Any, documented: list[Any]) -> None:
    """Adds our classes that an annotation names. They must be imported at run time in the owner's module."""
    if annotation is None:
        return
    for dotted_name in re.findall(r"[\w.]+", ast.unparse(annotation)):
        target: Any = sys.modules[owner.__module__]
        for part in dotted_name.split("."):
            target = getattr(target, part, None)
        if inspect.isclass(target) and _is_ours(target) and target not in documented:
            documented.append(target)


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("lakepact")


def _definition(member: Any) -> Any:
    """Parses the source, which has the annotations as written and the docstrings of attributes."""
    return ast.parse(textwrap.dedent(inspect.getsource(member))).body[0]


if __name__ == "__main__":
    for file_name, page in pages().items():
        Path(sys.argv[1], file_name).write_text(page, encoding="utf-8")
