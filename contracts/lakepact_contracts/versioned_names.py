"""The names `TABLE__v1`, `TABLE__v2` and so on, which show a table with the columns of one major version."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, fold_case, fold_path, format_name
from lakepact_contracts import renames
from lakepact_contracts.lifecycle import ContractState
from lakepact_contracts.model import ColumnPromise, Contract, TablePromises
from lakepact_contracts.version_numbers import major_version
from lakepact_iceberg.metadata import read_only_copy
from lakepact_iceberg.metadata.read_only_copy import ShownColumn
from lakepact_iceberg.metadata.table import Column, Table

VersionStatus = Literal["in force", "waiting", "ending"]

_PRECEDENCE: tuple[VersionStatus, ...] = ("in force", "ending", "waiting")
_VERSIONED = re.compile(r"(.+)__v(0|[1-9][0-9]{0,8})", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, slots=True)
class MajorVersion:
    """What one major version of one contract promises about a table."""

    contract_id: str
    major: int
    version: str
    status: VersionStatus
    until: float | None  # when its name stops working, if that is known
    promises: TablePromises
    in_force: TablePromises | None  # it knows the names that an ending version's columns have now

    @property
    def name(self) -> Identifier:
        return join(self.promises.name, self.major)

    def find(self, table: Table, promise: ColumnPromise) -> Column | None:
        if self.status == "ending" and self.in_force:
            path = renames.new_path(renames.old_path(promise.path, self.promises), self.in_force)
            return renames.find(table, path, self.in_force)
        return renames.find(table, promise.path, self.promises)


def join(name: Identifier, major: int) -> Identifier:
    return (*name[:-1], f"{name[-1]}__v{major}")


def split(name: Identifier) -> tuple[Identifier, int] | None:
    """Reverses `join`. Returns None for a name of another form."""
    match = _VERSIONED.fullmatch(name[-1])
    return ((*name[:-1], match[1]), int(match[2])) if match else None


def of_contract(state: ContractState, name: Identifier) -> list[MajorVersion]:
    """Lists the versions of a table that can be read. `state` must be up to date."""
    if not state.binding:
        return []
    in_force, *waiting = state.contracts
    continues = any(
        major_version(contract.version) == major_version(in_force.version) and contract.table(name)
        for contract in waiting
    )
    deadline = state.notice.deadline if state.notice and not continues else None
    candidates: list[tuple[Contract, VersionStatus, float | None]] = [(in_force, "in force", deadline)]
    candidates += [(contract, "waiting", None) for contract in waiting]
    candidates += [(former.contract, "ending", former.until) for former in state.former]
    versions: dict[int, MajorVersion] = {}
    for contract, status, until in candidates:
        major = major_version(contract.version)
        if major is not None and major not in versions and (promises := contract.table(name)):
            versions[major] = MajorVersion(
                contract.id, major, contract.version, status, until, promises, in_force.table(name)
            )
    return sorted(versions.values(), key=lambda version: version.major)


def schema(table: Table, versions: Iterable[MajorVersion]) -> Json:
    """Returns the schema under a versioned name. Several contracts may have that major version, and all count.

    A column has one name and one type there, so a version in force comes before one that is not.
    """
    shown: dict[int, ShownColumn] = {}
    for version in sorted(versions, key=lambda version: _PRECEDENCE.index(version.status)):
        parents = {promise.path[:-1] for promise in version.promises.columns}
        for promise in version.promises.columns:
            if column := version.find(table, promise):
                whole = promise.path not in parents
                first = shown.get(column.id) or ShownColumn(
                    promise.path[-1], _widening(table, column, promise), whole
                )
                shown[column.id] = ShownColumn(first.name, first.widened_to, first.whole or whole)
    return read_only_copy.schema(table, shown)


def limitations(state: ContractState, name: Identifier, table: Table) -> Iterator[str]:
    """Explains what consumers cannot move to before the waiting revision takes effect."""
    if len(state.contracts) < 2:
        return
    in_force, successor = state.contracts
    old, new = in_force.table(name), successor.table(name)
    if old is None or new is None or old.columns == new.columns:
        return
    subject = format_name(name)
    waiting = next((version for version in of_contract(state, name) if version.status == "waiting"), None)
    if table.is_view:
        yield f"{subject} is a view, and only tables have versioned names. Offer the new columns in a second view."
    elif waiting is None:
        yield (
            f"Version {successor.version} gives {subject} no versioned name of its own, so consumers cannot move "
            "to its columns during the notice. Give it a new major version, such as "
            f"{(major_version(in_force.version) or 0) + 1}.0.0."
        )
    else:
        yield from _inexpressible(waiting, table)


def losses(before: ContractState, after: ContractState, name: Identifier) -> Iterator[str]:
    """Warns if a file takes over the name of a waiting or an ending version, and takes columns from it."""
    later = {version.major: version.promises for version in of_contract(after, name)}
    for version in of_contract(before, name):
        if version.status != "in force" and version.major in later:
            kept = {fold_path(column.path) for column in later[version.major].columns}
            if lost := [
                repr(item.name) for item in version.promises.columns if fold_path(item.path) not in kept
            ]:
                yield (
                    f"Readers who have moved to {format_name(version.name)} lose {', '.join(lost)} at once. "
                    "To give them notice, use a new major version."
                )


def conflicts(
    state: ContractState, new: Contract, stored: Iterable[MajorVersion], table: Table
) -> Iterator[str]:
    """Warns if another contract has the new file's major version, and another name for one of its columns."""
    for other in stored:
        if other.contract_id == state.contract.id or other.major != major_version(new.version):
            continue
        for own in of_contract(state, other.promises.name):
            names = _column_names(own, table) if own.major == other.major else {}
            for field_id, name in _column_names(other, table).items():
                if fold_case(names.get(field_id, name)) != fold_case(name):
                    yield (
                        f"{format_name(own.name)} cannot show one column as both {names[field_id]!r} and {name!r}, "
                        "which is its name in another contract with this major version. Use a major version that no "
                        "other contract on the table has."
                    )


def _column_names(version: MajorVersion, table: Table) -> dict[int, str]:
    columns = ((version.find(table, promise), promise) for promise in version.promises.columns)
    return {column.id: promise.path[-1] for column, promise in columns if column}


def _inexpressible(version: MajorVersion, table: Table) -> Iterator[str]:
    versioned = format_name(version.name)
    absent: set[Identifier] = set()
    for promise in version.promises.columns:
        column = version.find(table, promise)
        if column and (promise.accepts(column.type) or _widening(table, column, promise)):
            continue
        absent.add(promise.path)
        if promise.path[:-1] in absent:
            continue
        if column is None:
            yield (
                f"{versioned} cannot show column {promise.name!r} until the table has it. A versioned name can only "
                "rename a column that is declared as renamed, widen one, or leave one out."
            )
        else:
            yield (
                f"{versioned} cannot show column {promise.name!r} as {' or '.join(promise.types)}, because Iceberg "
                f"cannot read its {column.type} values as that. It stays {column.type} there until the table is "
                "rewritten. To avoid downtime, add the new type as another column."
            )


def _widening(table: Table, column: Column, promise: ColumnPromise) -> str | None:
    """A date's partition values would change with its type."""
    fields = (field for spec in table.metadata["partition-specs"] for field in spec["fields"])
    if column.type == "date" and any(field.get("source-id") == column.id for field in fields):
        return None
    return promise.widening_of(column.type, table.format_version)
