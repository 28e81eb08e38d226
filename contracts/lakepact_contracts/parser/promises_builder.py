"""Collects one table's promises while its schema object is parsed."""

from dataclasses import dataclass, field
from typing import Any

from lakepact_common.names import Identifier, format_name, is_readable
from lakepact_common.yaml_nodes import Node
from lakepact_contracts.model import (
    Clause,
    ColumnPromise,
    Enforcement,
    SqlPromise,
    TablePromises,
    Threshold,
    UniquePromise,
    ValuePromise,
)
from lakepact_contracts.parser.diagnostics import Diagnostics
from lakepact_contracts.rules import describe_promise


@dataclass
class TablePromisesBuilder:
    """Adding a promise also adds its clause, so that every promise is reported."""

    name: Identifier
    alias: str
    diagnostics: Diagnostics
    columns: dict[Identifier, ColumnPromise] = field(default_factory=dict)
    # Column paths, by the `name` of their top-level property.
    aliases: dict[str, Identifier] = field(default_factory=dict)
    values: dict[ValuePromise, None] = field(default_factory=dict)
    row_counts: list[Threshold] = field(default_factory=list)
    unique: dict[UniquePromise, None] = field(default_factory=dict)
    queries: list[SqlPromise] = field(default_factory=list)
    tags: dict[tuple[Identifier, str], None] = field(default_factory=dict)
    terms: dict[str, Any] = field(default_factory=dict)

    def clause(
        self,
        node: Node,
        path: Identifier,
        text: str,
        enforcement: Enforcement = Enforcement.AT_COMMIT,
        reason: str = "",
        about_data: bool = False,
    ) -> None:
        clause = Clause(
            node.line, format_name(self.name), format_name(path), text, enforcement, reason, about_data
        )
        self.diagnostics.clauses.append(clause)

    def unenforced(self, node: Node, path: Identifier, text: str, reason: str) -> None:
        self.clause(node, path, text, Enforcement.NONE, reason)

    def promise(self, node: Node, promise: ValuePromise | UniquePromise | SqlPromise | Threshold) -> None:
        match promise:
            case ValuePromise() if promise not in self.values:
                self.values[promise] = None
                self.clause(node, promise.path, describe_promise(promise), about_data=True)
            case Threshold():
                self.row_counts.append(promise)
                self.clause(node, (), f"row count {promise}", about_data=True)
            case UniquePromise() if promise not in self.unique:
                self.unique[promise] = None
                path = promise.paths[0] if len(promise.paths) == 1 else ()
                self.clause(node, path, str(promise), Enforcement.AFTER_COMMIT, about_data=True)
            case SqlPromise():
                self.queries.append(promise)
                self.clause(node, promise.path, str(promise), Enforcement.AFTER_COMMIT, about_data=True)

    def add_tags(self, node: Node, path: Identifier) -> None:
        with self.diagnostics.collecting("warning"):
            tags = [f"classification={node['classification'].word()}"] if node["classification"] else []
            tags += [tag.word() for tag in node["tags"].items()]
            self.tags.update({(path, tag): None for tag in tags if tag and is_readable(tag)})

    def finish(self) -> TablePromises:
        return TablePromises(
            self.name,
            self.alias,
            tuple(self.columns.values()),
            tuple(self.values),
            tuple(self.row_counts),
            tuple(self.unique),
            tuple(self.queries),
            tags=tuple(self.tags),
            **self.terms,
        )
