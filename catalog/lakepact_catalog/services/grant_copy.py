"""Copies grants between the built-in authorizer and OpenFGA."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from lakepact_catalog.auth.openfga import OpenFgaClient, TupleRejectedError
from lakepact_catalog.auth.queued_authorizer import QueuedAuthorizer
from lakepact_catalog.auth.sql_authorizer import SqlAuthorizer
from lakepact_catalog.model.caller import SYSTEM_CALLER
from lakepact_catalog.model.privileges import SERVER, Grant, Securable
from lakepact_catalog.store import audit_log, containment
from lakepact_common.db.engine import Database
from lakepact_common.errors import BadRequestError, ConflictError
from lakepact_events.outbox.log import EventLog

Destination = Literal["openfga", "built-in"]


@dataclass(frozen=True, slots=True)
class CopyResult:
    copied: list[str]
    present: int  # the grants that both had already
    extra: list[str]  # those that only the destination had. With `prune`, they are removed.
    skipped: list[str]  # each with its reason


def copy_grants(
    log: EventLog, openfga: OpenFgaClient, to: Destination, prune: bool, dry_run: bool
) -> CopyResult:
    """It is for whoever can open the database, and so takes no caller. A run that fails can be repeated."""
    built_in = SqlAuthorizer(log.database)
    QueuedAuthorizer(log, openfga).settle(None)  # a revocation may still be on its way to OpenFGA
    in_openfga, foreign = openfga.all_grants()
    source, destination = set(built_in.all_grants()), set(in_openfga)
    if to == "built-in":
        source, destination = destination, source
    if prune and not any(grant.privilege == "own" and grant.target.key == SERVER.key for grant in source):
        raise ConflictError("The source has no administrator, so pruning would leave none. Check --to.")
    describe = partial(_describe, _names(log.database))
    missing = sorted(source - destination, key=describe)
    extra = sorted(destination - source, key=describe)
    removed = extra if prune else []
    if to == "openfga":
        refusals = {grant: reason for grant in missing if (reason := _refusal(openfga, grant))}
        missing = [grant for grant in missing if grant not in refusals]
        skipped = [f"{describe(grant)}: {reason}" for grant, reason in refusals.items()]
    else:
        skipped = [f"{text}: The built-in authorizer has no such kind of grant" for text in sorted(foreign)]

    if not dry_run and (missing or removed):
        if to == "openfga":
            openfga.write(*missing)
            openfga.delete(removed)
        with log.database.write() as connection:
            if to == "built-in":
                for grant in missing:
                    built_in.add(connection, grant)
                for grant in removed:
                    built_in.remove(connection, grant)
            detail = f"{len(missing)} copied, {len(removed)} removed"
            audit_log.record(connection, SYSTEM_CALLER, log.clock(), "grants.copied", "", to, detail)
    return CopyResult(
        list(map(describe, missing)), len(source & destination), list(map(describe, extra)), skipped
    )


def _refusal(openfga: OpenFgaClient, grant: Grant) -> str:
    try:
        openfga.validate(grant)
    except BadRequestError as error:
        return error.message
    except TupleRejectedError:
        return "OpenFGA's authorization model does not allow it"
    return ""


def _names(database: Database) -> dict[str, str]:
    """Returns the name of each warehouse, namespace and table, by its key."""
    pages = containment.pages_within(database, SERVER, with_dropped=True)
    return {target.key: _name(target) for page in pages for target in page}


def _name(target: Securable) -> str:
    warehouses = (item.name for item in target.ancestors() if item.kind == "warehouse" and item is not target)
    return " in warehouse ".join([f"{target.kind}:{target.name}", *warehouses])


def _describe(names: dict[str, str], grant: Grant) -> str:
    return f"{grant.subject} has {grant.privilege} on {names.get(grant.target.key, grant.target.key)}"
