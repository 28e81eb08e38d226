"""Collects one table's promises while its schema object is parsed."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from lakepact_common.names import Identifier, fold_case, fold_path, format_name, is_readable
from lakepact_common.yaml_nodes import Node
from lakepact_contracts.model import (
    AgePromise,
    Clause,
    ColumnPromise,
    CustomPromise,
    DelayPromise,
    Enforcement,
    ReferencePromise,
    SqlPromise,
    TablePromises,
    Threshold,
    UnenforcedTerm,
    UniquePromise,
    ValuePromise,
)
from lakepact_contracts.parser.diagnostics import Diagnostics
from lakepact_contracts.parser.servers import Servers
from lakepact_contracts.rules import describe_promise

Promise = (
    ValuePromise
    | UniquePromise
    | SqlPromise
    | Threshold
    | ReferencePromise
    | CustomPromise
    | AgePromise
    | DelayPromise
)
P = TypeVar("P", bound=Promise)


@dataclass
class ContractScope:
    """The schema objects of a contract, by each name that its rules may call them."""

    servers: Servers
    tables: list["TablePromisesBuilder"] = field(default_factory=list)
    sql_characters: int = 0  # parsed so far
    _by_name: dict[Identifier, "TablePromisesBuilder"] = field(default_factory=dict)

    def add(self, builder: "TablePromisesBuilder", object_id: str) -> None:
        self.tables.append(builder)
        self._by_name[fold_path(builder.name)] = builder
        for name in (builder.alias.split("."), builder.name[-1:], (object_id,)):
            self._by_name.setdefault(fold_path(name), builder)

    def find(self, name: Identifier) -> "TablePromisesBuilder | None":
        name = self.servers.without_catalog(name)
        # With --namespace, the tables are in another namespace than the one that the file's rules know.
        in_own_namespace = fold_path(name[:-1]) in map(fold_path, self.servers.namespaces)
        return self._by_name.get(fold_path(name)) or self._by_name.get(
            fold_path(name[-1:]) if in_own_namespace else name
        )

    def find_column(self, parts: Identifier) -> "tuple[TablePromisesBuilder, Identifier] | None":
        """Splits `object.property` into the object and the column's path, which is empty if there is no property."""
        for length in range(len(parts), 0, -1):
            if builder := self.find(parts[:length]):
                return builder, builder.path_of(parts[length:])
        return None


@dataclass
class TablePromisesBuilder:
    """Adding a promise also adds its clause, so that every promise is reported."""

    name: Identifier
    alias: str
    diagnostics: Diagnostics
    scope: ContractScope
    columns: dict[Identifier, ColumnPromise] = field(default_factory=dict)
    repeated: set[Identifier] = field(default_factory=set)  # the columns within lists and maps
    timezones: dict[Identifier, str] = field(default_factory=dict)
    # These are read once all tables are known.
    relationships: list[tuple[Node, Identifier]] = field(default_factory=list)
    tags: dict[tuple[Identifier, str], None] = field(default_factory=dict)
    terms: dict[str, Any] = field(default_factory=dict)
    _promises: dict[Promise, Node] = field(default_factory=dict)
    _unenforced: dict[UnenforcedTerm, None] = field(default_factory=dict)
    _paths: dict[tuple[Identifier, str], Identifier] = field(default_factory=dict)  # by parent and other name

    def name_column(self, path: Identifier, *other_names: str) -> None:
        """A property's `name` comes before another one's `physicalName` or `id`."""
        self._paths[path[:-1], fold_case(other_names[0] or path[-1])] = path
        for name in (path[-1], *other_names[1:]):
            self._paths.setdefault((path[:-1], fold_case(name)), path)

    def path_of(self, names: Identifier) -> Identifier:
        """Takes the names or ids of a property and its parents. Those that are not described stay as they are."""
        path: Identifier = ()
        for name in names:
            path = self._paths.get((path, fold_case(name)), (*path, name))
        return path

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

    def unenforced(self, node: Node, term: UnenforcedTerm, reason: str) -> None:
        self._unenforced[term] = None
        self.clause(node, term.path, str(term), Enforcement.NONE, reason)

    def promise(self, node: Node, promise: Promise) -> None:
        self._promises.setdefault(promise, node)

    @property
    def has_strict_key(self) -> bool:
        return any(key.limit.forbids_any for key in self._all(UniquePromise))

    def add_tags(self, node: Node, path: Identifier) -> None:
        with self.diagnostics.collecting("warning"):
            tags = [f"classification={node['classification'].word()}"] if node["classification"] else []
            tags += [tag.word() for tag in node["tags"].items()]
            self.tags.update({(path, tag): None for tag in tags if tag and is_readable(tag)})

    def finish(self) -> TablePromises:
        promises = TablePromises(
            self.name,
            self.alias,
            tuple(self.columns.values()),
            values=self._all(ValuePromise),
            row_counts=self._all(Threshold),
            unique=self._all(UniquePromise),
            queries=self._all(SqlPromise),
            references=self._all(ReferencePromise),
            custom=self._all(CustomPromise),
            ages=self._all(AgePromise),
            delays=self._all(DelayPromise),
            unenforced=tuple(self._unenforced),
            tags=tuple(self.tags),
            **self.terms,
        )
        at_commit = set(promises.keys_at_commit)
        for promise, node in self._promises.items():
            is_at_commit = isinstance(promise, ValuePromise | Threshold) or promise in at_commit
            enforcement = Enforcement.AT_COMMIT if is_at_commit else Enforcement.AFTER_COMMIT
            self.clause(node, *_describe(promise), enforcement, about_data=True)
        return promises

    def _all(self, kind: type[P]) -> tuple[P, ...]:
        return tuple(promise for promise in self._promises if isinstance(promise, kind))


def _describe(promise: Promise) -> tuple[Identifier, str]:
    """Returns the column and the text of a promise's clause."""
    match promise:
        case ValuePromise():
            return promise.path, describe_promise(promise)
        case Threshold():
            return (), f"row count {promise}"
        case DelayPromise():
            return (), str(promise)
    return promise.path, str(promise)
