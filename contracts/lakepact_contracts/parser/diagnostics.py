"""Collects the errors, warnings and clauses that are found while a contract is parsed."""

import difflib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from lakepact_common.names import Identifier, parse_name
from lakepact_common.yaml_nodes import DocumentError, Node, normalize_key
from lakepact_contracts.model import Clause, Contract, Enforcement, UnenforcedTerm

MAX_PROBLEMS = 200  # of each severity


@dataclass(frozen=True, slots=True)
class Problem:
    severity: Literal["error", "warning"]
    line: int
    message: str
    suggestion: str = ""

    def render(self, file: str) -> str:
        return f"{file}:{self.line}: {self.severity}: {self.message}. {self.suggestion}".rstrip()


@dataclass(frozen=True, slots=True)
class ParseResult:
    contract: Contract | None
    problems: tuple[Problem, ...]


@dataclass
class Diagnostics:
    problems: list[Problem] = field(default_factory=list)
    clauses: list[Clause] = field(default_factory=list)
    terms: list[UnenforcedTerm] = field(default_factory=list)  # those that are not about one table
    _counts: dict[str, int] = field(default_factory=lambda: {"error": 0, "warning": 0})

    def warn(self, node: Node, message: str, suggestion: str = "") -> None:
        self._add(Problem("warning", node.line, message, suggestion))

    def unenforced(self, node: Node, term: UnenforcedTerm, reason: str, text: str = "") -> None:
        """`text` is shown in place of a term whose value is too long to be of use."""
        self.terms.append(term)
        self.clauses.append(Clause(node.line, "", "", text or str(term), Enforcement.NONE, reason))

    @contextmanager
    def collecting(self, severity: Literal["error", "warning"] = "error") -> Iterator[None]:
        """Records a `DocumentError` from the block and continues after it, so that one run reports every error."""
        try:
            yield
        except DocumentError as error:
            self._add(Problem(severity, error.line, error.message, error.suggestion))

    def check_keys(self, node: Node, enforced: Iterable[str], ignored: Iterable[str]) -> None:
        """Reports unknown keys. A likely typo of an enforced key is an error, because it would lose a promise."""
        enforced = list(enforced)
        known = {normalize_key(key) for key in (*enforced, *ignored)}
        for key, value in node.mapping().items():
            if normalize_key(key) in known or self._counts["error"] >= MAX_PROBLEMS:
                continue
            if suggestion := closest(key, enforced, 0.82):
                self._add(
                    Problem("error", value.line, f"unknown key {key!r}", f"Did you mean {suggestion!r}?")
                )
            else:
                self.warn(value, f"unknown key {key!r} is ignored")

    def _add(self, problem: Problem) -> None:
        self._counts[problem.severity] += 1
        count = self._counts[problem.severity]
        if count <= MAX_PROBLEMS:
            self.problems.append(problem)
        elif count == MAX_PROBLEMS + 1:
            self.problems.append(
                Problem(problem.severity, problem.line, f"later {problem.severity}s are not listed")
            )


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    folded = {normalize_key(choice): choice for choice in choices}
    matches = difflib.get_close_matches(normalize_key(word)[:100], folded, 1, cutoff)
    return folded[matches[0]] if matches else None


def choice(node: Node, choices: Iterable[str]) -> str:
    """Returns the one of `choices` that the node's value matches, ignoring case."""
    folded = {normalize_key(option): option for option in choices}
    if normalize_key(node.word()) in folded:
        return folded[normalize_key(node.word())]
    suggestion = closest(node.word(), folded.values())
    advice = f"Did you mean {suggestion!r}?" if suggestion else f"Use one of: {', '.join(folded.values())}."
    raise node.error(f"cannot be {node.word()!r}", advice)


def required_text(node: Node, example: str) -> str:
    if not node.word():
        raise node.error("is missing", f"Add `{node.key}: {example}`.")
    return node.word()


def dotted_name(node: Node, text: str | None = None) -> Identifier:
    """Parses the node's value, or a part of it."""
    try:
        return parse_name(node.word() if text is None else text)
    except ValueError as error:
        raise DocumentError(node.line, str(error)) from None


def content(node: Node) -> str:
    """Returns a value of any shape as text that does not depend on the order of its keys."""
    return (
        json.dumps(node.plain(), sort_keys=True, ensure_ascii=False)
        if isinstance(node.value, dict | list)
        else node.word()
    )
