"""The columns that the parts of a query give, and the names that each part can see."""

from dataclasses import dataclass, field, replace

from lakepact_common.names import Identifier
from lakepact_iceberg.metadata.table import Column, Table


@dataclass(frozen=True, slots=True)
class Origin:
    """A table's column, whose type a value takes."""

    table: Table
    column: Column
    unchanged: bool = True  # whether the value is the column itself


@dataclass(frozen=True, slots=True)
class Output:
    name: str  # in folded case; empty if the query gives none
    origins: frozenset[Origin] = frozenset()


@dataclass(frozen=True, slots=True)
class Relation:
    columns: list[Output]
    is_open: bool = False  # whether it may have columns that are not known
    has_star: bool = False


UNKNOWN = Relation([], is_open=True)


@dataclass
class Source:
    qualifier: Identifier
    relation: Relation

    def __post_init__(self) -> None:
        self.by_name = {output.name: output for output in reversed(self.relation.columns)}


@dataclass
class Scope:
    outer: "Scope | None"
    ctes: dict[str, Relation]
    sources: list[Source] = field(default_factory=list)
    merged: list[str] = field(default_factory=list)  # the columns of USING, which two sources share
    aliases: dict[str, Output] = field(default_factory=dict)
    parameters: dict[str, Output] = field(default_factory=dict)  # of a lambda
    clause: str = ""


def is_called(source: Source, qualifier: list[str]) -> bool:
    """A column may name its table with fewer parts than FROM does, or with more."""
    length = min(len(qualifier), len(source.qualifier))
    return length > 0 and source.qualifier[-length:] == tuple(qualifier[-length:])


def changed(origins: frozenset[Origin]) -> frozenset[Origin]:
    return frozenset(replace(origin, unchanged=False) for origin in origins)


def elements_of(origins: frozenset[Origin]) -> frozenset[Origin]:
    """Returns the elements of those columns that are lists."""
    lists = (origin for origin in origins if origin.column.type == "list")
    pairs = ((origin, origin.table.column((*origin.column.path, "element"))) for origin in lists)
    return frozenset(replace(origin, column=element) for origin, element in pairs if element)
