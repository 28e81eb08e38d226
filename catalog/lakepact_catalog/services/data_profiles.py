"""Examines a table's rows for a draft, so that the draft promises only what they keep."""

from lakepact_common.names import Identifier, format_name
from lakepact_contracts.checks import sql_checks
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.checks.results import NO_ANSWER
from lakepact_contracts.generate import suggestions
from lakepact_contracts.generate.from_table import DataProfile
from lakepact_contracts.model import TablePromises, UniquePromise, ValuePromise
from lakepact_iceberg.io.stores import FileReader, MissingFileError
from lakepact_iceberg.metadata.table import Table

UNREAD = DataProfile(notes=("No value rules are suggested, because that needs `read` on the table.",))
RESTRICTED = DataProfile(
    notes=("No value rules are suggested, because a policy hides part of the table from you.",)
)


def profile(checker: DataChecker, files: FileReader, name: Identifier, table: Table) -> DataProfile:
    """Each of its three passes has the budget of one commit's checks."""
    notes = []
    try:
        suggested = _suggest(checker, files, name, table)
    except NO_ANSWER as error:
        reason = f"{error} does not exist" if isinstance(error, MissingFileError) else error
        notes.append(f"No value rules are suggested, because {reason}.")
        suggested = frozenset()
    has_duplicates = _has_duplicate_keys(checker, files, name, table)
    if has_duplicates:
        notes.append(f"({_key_names(table)}) is not promised as the primary key, because it has duplicates.")
    return DataProfile(suggested, not has_duplicates, tuple(notes))


def _suggest(
    checker: DataChecker, files: FileReader, name: Identifier, table: Table
) -> frozenset[ValuePromise]:
    snapshot = checker.snapshot_files(files, table, checker.budget(), columns=None)
    data_files = snapshot.data_files()
    candidates = TablePromises(name, name[-1], values=tuple(suggestions.candidates(table, data_files)))
    # This is the check that applying the draft runs. It reads rows only where the statistics prove nothing.
    report = checker.check(files, candidates, None, table, checker.budget())
    return frozenset(result.bound.promise for result in report.results if result.kept and result.bound)


def _has_duplicate_keys(checker: DataChecker, files: FileReader, name: Identifier, table: Table) -> bool:
    if not table.identifier_ids:
        return False
    promises = TablePromises(name, name[-1], unique=(UniquePromise(_key(table)),))
    snapshot = checker.snapshot_files(files, table, checker.budget())
    return any(result.kept is False for result in sql_checks.run(snapshot, promises, checker.query_limits))


def _key(table: Table) -> tuple[Identifier, ...]:
    return tuple(column.path for column in table.columns.values() if column.id in table.identifier_ids)


def _key_names(table: Table) -> str:
    return ", ".join(map(format_name, _key(table)))
