"""Lets the good rows of a refused commit land, if its contracts say `onViolation: quarantine`."""

from dataclasses import replace

from lakepact_catalog.commit import quarantine_table
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.enforcement import ContractEnforcer, EnforcementResult
from lakepact_catalog.commit.location_checks import LocationClaim
from lakepact_catalog.commit.pending import PendingChange, PendingRename, existing_record
from lakepact_catalog.commit.rebuilds import Claimed
from lakepact_catalog.store import mirrors
from lakepact_common.errors import BadRequestError
from lakepact_common.names import Identifier, fold_path
from lakepact_contracts.checks.results import NO_ANSWER
from lakepact_contracts.model import Contract
from lakepact_iceberg.io.budget import InconclusiveError
from lakepact_iceberg.io.stores import MissingFileError


def divert(
    context: CommitContext, enforcer: ContractEnforcer, checked: list[EnforcementResult]
) -> list[EnforcementResult]:
    """Returns the commit without its failing rows and checked again, after the changes to the quarantine tables.

    If any part of it cannot be split, it is returned as it was.
    """
    refused = [result for result in checked if result.violations]
    if not refused or not all(map(_may_split, refused)):
        for result in refused:
            if any(promises.quarantine for promises, _ in result.failed_checks) and _has_failing_row(result):
                result.note = (
                    "No row was quarantined, because the commit also breaks a promise that has no quarantine."
                )
        return checked
    from lakepact_catalog.commit.batch_split import BatchSplitter  # it imports Arrow

    names = {fold_path(result.change.name) for result in checked}
    splits = {}
    for index, result in enumerate(checked):
        if not result.violations:
            continue
        try:
            with context.database.read() as connection:
                change = result.change
                if mirrors.is_upstream(connection, context.warehouse, change.name, existing_record(change)):
                    raise InconclusiveError("an upstream catalog owns the table")
            if fold_path(quarantine_table.name_for(result.change.name)) in names:
                raise InconclusiveError("the same transaction changes the quarantine")
            splits[index] = BatchSplitter(context, enforcer.checker, result).split()
        except (*NO_ANSWER, BadRequestError) as error:
            reason = f"{error} does not exist" if isinstance(error, MissingFileError) else error
            result.note = f"The failing rows cannot be quarantined, because {reason}."
            return checked
    on_quarantines = [claimed for split in splits.values() for claimed in split.on_quarantine]
    amended = [
        splits[index].amended if index in splits else (result.change, result.claim)
        for index, result in enumerate(checked)
    ]
    rechecked = enforcer.check(context, [*on_quarantines, *amended])
    for index, split in splits.items():
        result = rechecked[len(on_quarantines) + index]
        result.quarantined = split.rows
        if result.violations:  # the refusal is about the writer's own files
            note = "That is so even without the rows that would be quarantined."
            rechecked[len(on_quarantines) + index] = replace(result, change=checked[index].change, note=note)
    return rechecked


def follow_rename(context: CommitContext, change: PendingChange) -> list[Claimed]:
    """Returns the rename that takes a table's quarantine along, if it has one and the new name is free."""
    if not isinstance(change, PendingRename):
        return []
    new_name = quarantine_table.name_for(change.new_name)
    held = context.tables.lookup(context.warehouse, quarantine_table.name_for(change.name))
    if held is None or held.rebuild or not quarantine_table.belongs_to(held, change.table_id):
        return []
    if context.tables.lookup(context.warehouse, new_name):
        return []
    return [(PendingRename(held, new_name, context.metadata_file(held)), LocationClaim())]


def _may_split(result: EnforcementResult) -> bool:
    def is_quarantined(contract: Contract, table: Identifier) -> bool:
        promises = contract.table(table)
        return promises is not None and promises.quarantine

    return _has_failing_row(result) and all(
        item.about_data and is_quarantined(item.contract, item.table) for item in result.violations
    )


def _has_failing_row(result: EnforcementResult) -> bool:
    return any(check.bound and check.bound.promise.limit.forbids_any for _, check in result.failed_checks)
