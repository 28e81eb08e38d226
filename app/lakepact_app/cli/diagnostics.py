"""Reads a contract file and prints diagnostics about it as text, JSON or GitHub annotations."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from lakepact_app.cli import output
from lakepact_app.cli.output import Failure, echo
from lakepact_common.names import Identifier, parse_name

if TYPE_CHECKING:
    from lakepact_contracts.model import Contract
    from lakepact_contracts.parser.diagnostics import ParseResult


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    GITHUB = "github"


class PlanFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    GITHUB = "github"
    MARKDOWN = "markdown"


AsPlanFormat = Annotated[
    PlanFormat, typer.Option("--format", case_sensitive=False, help="The output format.")
]
AllowBreaking = Annotated[
    bool, typer.Option("--allow-breaking", help="Pass a breaking change whose version number shows it.")
]
Prune = Annotated[bool, typer.Option("--prune", help="Also end what the folder used to hold.")]
IfPlan = Annotated[
    str | None,
    typer.Option(metavar="PLAN", help="Do nothing unless this would still do what that plan showed."),
]
AsFormat = Annotated[Format, typer.Option("--format", case_sensitive=False, help="The output format.")]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The namespace for table names that have none.")
]


@dataclass(frozen=True)
class FileReporter:
    file: Path | str
    format: Format

    def report(self, severity: Literal["error", "warning", "notice"], message: str, line: int = 0) -> None:
        if self.format is Format.GITHUB:
            location = (
                _escape_annotation(str(self.file).replace(os.sep, "/"))
                .replace(":", "%3A")
                .replace(",", "%2C")
            )
            echo(f"::{severity} file={location},line={line or 1}::{_escape_annotation(message)}")
        elif self.format is Format.TEXT:
            # One line each: a name with a line break could otherwise pass for a workflow command in CI.
            location = f"{self.file}:{line}" if line else str(self.file)
            echo(f"{location}: {severity}: {message}".replace("\n", " "), err=severity != "notice")

    def parse(self, namespace: str | None) -> tuple["ParseResult", bytes]:
        """Parses the file and reports its problems. Also returns its content, as stdin can be read only once."""
        from lakepact_contracts.parser import parse_contract

        default_namespace = parse_namespace(namespace)
        content = output.read_file(Path(self.file))
        result = parse_contract(content, default_namespace)
        for problem in result.problems:
            self.report(problem.severity, f"{problem.message}. {problem.suggestion}".rstrip(), problem.line)
        return result, content

    def request_body(self, namespace: str | None) -> dict[str, Any]:
        """Returns the request body that sends the file to a server. Exits if the file is invalid."""
        from lakepact_common.yaml_nodes import decode

        result, content = self.parse(namespace)
        self.require_valid(result)
        return {"source": decode(content), "namespace": namespace}

    def require_valid(self, result: "ParseResult") -> "Contract":
        if result.contract is not None:
            return result.contract
        if self.format is not Format.JSON:
            raise Failure(f"{self.file} is not a valid contract.")
        output.dump({"file": str(self.file), "valid": False, "problems": list(map(asdict, result.problems))})
        raise typer.Exit(1)

    def report_differences(
        self,
        differences: Iterable[dict[str, Any]],
        version_problem: str | None,
        allow_breaking: bool = False,
        indent: str = "",
    ) -> None:
        for difference in differences:
            message = describe_difference(difference)
            if self.format is Format.TEXT:
                echo(indent + message.replace("\n", " "))
            elif difference["kind"] == "breaking":
                self.report("warning" if allow_breaking else "error", message, difference["line"])
            else:
                self.report("notice", message, difference["line"])
        if version_problem:
            self.report("error", version_problem)


def parse_namespace(namespace: str | None) -> Identifier:
    try:
        return parse_name(namespace) if namespace else ()
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--namespace") from None


def describe_difference(difference: dict[str, Any]) -> str:
    subject = " ".join(filter(None, (difference["table"], difference["column"])))
    prefix = f"{subject}: " if subject else ""
    return f"{difference['kind']}: {prefix}{difference['message']}"


def print_clauses(clauses: Iterable[dict[str, Any]]) -> None:
    rows = []
    for clause in clauses:
        reason = f": {clause['reason']}" if clause["reason"] else ""
        rows.append([clause["table"], clause["column"], clause["text"], clause["enforcement"] + reason])
    output.table(["table", "column", "clause", "how"], rows, "The contract has no clauses.")


def _escape_annotation(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
