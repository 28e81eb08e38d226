"""Reports on a warehouse that stands in front of an upstream catalog, and takes tables over from that catalog."""

import math
import time
from dataclasses import dataclass
from datetime import datetime
from itertools import compress

from pydantic import Field

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.commit.gateway import bypasses, shared_files
from lakepact_catalog.commit.gateway.polling import Poll, PollProblem, describe_problems
from lakepact_catalog.commit.gateway.reconciler import Reconciler
from lakepact_catalog.commit.locks import TableLocks
from lakepact_catalog.model import identifiers, privileges
from lakepact_catalog.model.caller import UNKNOWN_CALLER, Caller, check_may_change
from lakepact_catalog.model.privileges import SERVER
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.services.poller import Poller
from lakepact_catalog.store import check_results, intents, mirrors, namespaces, polls, tables
from lakepact_catalog.store.mirrors import CommitCounts
from lakepact_common import durations
from lakepact_common.errors import BadRequestError, ConflictError, NotFoundError
from lakepact_common.models import RequestModel, ResponseModel, parse_identifier, to_datetime
from lakepact_common.names import Identifier, format_name
from lakepact_events.outbox.log import EventLog
from lakepact_events.types import PropertiesData

DEFAULT_DAYS = 7
REPLY_SECONDS = 20  # after which a long task replies with how far it has come, so that no client times out
# A table that has had a direct write since then is probably still written that way.
QUIET_SECONDS = durations.DAY
_NOT_COMMITS = ("discovered", "pinned")
_SHARED = "Another table of the upstream catalog is in its location. To look again: lakepact gateway poll"


class DirectWrites(ResponseModel):
    table: str
    commits: int
    direct: int
    """The commits that went straight to the upstream catalog."""
    share: float
    last_direct_at: datetime | None
    held: bool
    """Whether the table is in breach of a contract, so that retraining waits."""


class GatewayProblem(ResponseModel):
    name: str
    message: str


class GatewayStatus(ResponseModel):
    upstream: str
    mirrored: int
    """The number of tables and views that the upstream catalog owns."""
    current_as_of: datetime | None
    """Every change before this time has been found, except in the tables among the problems."""
    active_as_of: datetime | None
    """The same, for the tables that have a contract or are busy."""
    failure: str | None
    """Why the last poll did not reach its end."""
    in_doubt: int
    """The number of forwarded commits whose outcome is not known yet."""
    taken_over: list[str]
    problems: list[GatewayProblem]
    """Only the warehouse's owners see these."""
    tables: list[DirectWrites]
    """The tables that have had commits in the period. Those with the most direct ones come first."""


class PollRequest(RequestModel):
    asked_at: float | None = None
    """To wait on for a poll that was not done, give this field of its reply."""


class PollResult(GatewayStatus):
    done: bool
    asked_at: float


class TakeOverRequest(RequestModel):
    namespace: str
    dry_run: bool = False
    force: bool = False
    """Take over even the tables that have had a direct write within the last day."""


class TakeOverResult(ResponseModel):
    moved: list[str]
    """The tables and views that this call has moved or, in a dry run, would move."""
    remaining: int
    """Repeat the request until this is zero."""
    written_directly: list[str]
    """The tables that have had a direct write within the last day. Their writers will fail after the move."""


class AcknowledgeRequest(RequestModel):
    reason: str = Field(min_length=1, max_length=2000)


class AcknowledgeResult(ResponseModel):
    closed: int
    """The number of broken promises that no longer hold up retraining."""


@dataclass(frozen=True)
class GatewayService:
    log: EventLog
    access: AccessControl
    resolver: NameResolver
    reconciler: Reconciler
    poller: Poller
    locks: TableLocks

    def status(self, caller: Caller, warehouse_name: str, days: float, limit: int) -> GatewayStatus:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        _check_is_gateway(warehouse)
        now = self.log.clock()
        with self.log.database.read() as connection:
            states = polls.states(connection, warehouse)
            mirrored = mirrors.count(connection, warehouse)
            in_doubt = len(intents.in_doubt(connection, warehouse, now))
            taken_over = mirrors.taken_over(connection, warehouse)
            held = check_results.breached_tables(connection, warehouse)
        counts = self._commit_counts(warehouse, now - days * durations.DAY)
        securables = [privileges.table(warehouse.securable, item.name, item.table_id) for item in counts]
        visible = list(compress(counts, self.access.allows_each(caller.principal, "describe", securables)))
        is_owner = self.access.allows(caller.principal, "own", warehouse.securable)
        may_see = self.access.can_see(
            caller.principal, [privileges.namespace(warehouse.securable, name) for name in taken_over]
        )
        problems = {problem["name"]: problem for state in states.values() for problem in state.problems}
        full, active = states["full"], states["active"]
        failure = full.failure or active.failure
        return GatewayStatus(
            upstream=warehouse.upstream,
            mirrored=mirrored,
            current_as_of=_time(full.current_as_of),
            active_as_of=_time(max(full.current_as_of or 0, active.current_as_of or 0)),
            failure=failure if is_owner or not failure else "The upstream catalog could not be polled.",
            in_doubt=in_doubt,
            taken_over=list(map(format_name, compress(taken_over, may_see))),
            problems=[GatewayProblem(**problem) for problem in problems.values() if is_owner],
            tables=[_direct_writes(item, item.table_id in held) for item in visible[:limit]],
        )

    def open_bypasses(self, caller: Caller, warehouse_name: str) -> dict[str, list[str]]:
        """Returns, by table, the promises that direct writes have broken and that nobody has acknowledged."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        with self.log.database.read() as connection:
            breached = [
                pair
                for pair in check_results.list_breached(connection, warehouse)
                if pair[1].kind == "bypass"
            ]
        securables = [privileges.table(warehouse.securable, name, check.table_id) for name, check in breached]
        messages: dict[str, list[str]] = {}
        for name, check in compress(
            breached, self.access.allows_each(caller.principal, "describe", securables)
        ):
            messages.setdefault(format_name(name), []).append(check.finding.message)
        return {name: sorted(messages[name]) for name in sorted(messages)}

    def poll(self, caller: Caller, warehouse_name: str, request: PollRequest) -> PollResult:
        """Polls everything now. A poll that is under way may have passed a table already, so it does not count."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        self.access.require(caller.principal, "own", warehouse.securable)
        _check_is_gateway(warehouse)
        asked_at = min(request.asked_at or math.inf, self.log.clock())
        deadline = time.monotonic() + REPLY_SECONDS

        def is_done(after_waiting: bool) -> bool:
            with self.log.database.read() as connection:
                state = polls.states(connection, warehouse)["full"]
            return (state.current_as_of or 0) >= asked_at or (after_waiting and bool(state.failure))

        done = is_done(after_waiting=request.asked_at is not None)
        while not done and time.monotonic() < deadline:
            thread = self.poller.start_now(warehouse)
            thread.join(deadline - time.monotonic())
            done = is_done(after_waiting=not thread.is_alive())
        status = self.status(caller, warehouse_name, DEFAULT_DAYS, 100)
        return PollResult(**dict(status), done=done, asked_at=asked_at)

    def take_over(self, caller: Caller, warehouse_name: str, request: TakeOverRequest) -> TakeOverResult:
        """Lakepact removes tables from the upstream with its own credentials, so this is for administrators."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        self.access.require(caller.principal, "own", SERVER)
        _check_is_gateway(warehouse)
        name = parse_identifier(request.namespace)
        check_may_change(caller, name)
        name, records = self._list_for_takeover(warehouse, name, request.dry_run)
        deadline = time.monotonic() + REPLY_SECONDS
        ids = {record.id for record in records}
        recent = self._commit_counts(warehouse, self.log.clock() - QUIET_SECONDS)
        direct = [format_name(item.name) for item in recent if item.direct and item.table_id in ids]
        if request.dry_run:
            names = [format_name(record.name) for record in records]
            return TakeOverResult(moved=names, remaining=0, written_directly=direct)
        if direct and not request.force:
            raise ConflictError(
                f"These tables have had a direct write within the last day, and their writers would fail: "
                f"{', '.join(direct[:20])}. Point those writers at Lakepact first, or use --force.",
                "DirectWritersException",
            )
        self._claim_namespace(caller, warehouse, name)
        moved: list[str] = []
        for record in records:
            if moved and time.monotonic() > deadline:
                break
            self._move(warehouse, record)
            moved.append(format_name(record.name))
        with self.log.database.read() as connection:
            remaining = len(mirrors.below(connection, warehouse, name))
        return TakeOverResult(moved=moved, remaining=remaining, written_directly=direct)

    def acknowledge(
        self, caller: Caller, warehouse_name: str, name: Identifier, request: AcknowledgeRequest
    ) -> AcknowledgeResult:
        """It works after a takeover too, since the findings stay with the table."""
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        record = self.resolver.table(caller, warehouse, name, "manage-contracts")
        reason = f"{caller.actor} has acknowledged the direct write: {request.reason}"
        with self.log.transaction() as transaction:
            if not tables.lock_against_drop(transaction.connection, record.id):
                raise NotFoundError("Table", identifiers.plain(name))
            return AcknowledgeResult(
                closed=bypasses.close(transaction, caller, warehouse, record, lambda _: reason)
            )

    def _commit_counts(self, warehouse: Warehouse, since: float) -> list[CommitCounts]:
        with self.log.database.read() as connection:
            return mirrors.count_commits(connection, warehouse, since, UNKNOWN_CALLER.actor, _NOT_COMMITS)

    def _list_for_takeover(
        self, warehouse: Warehouse, name: Identifier, dry_run: bool
    ) -> tuple[Identifier, list[TableRecord]]:
        """Nothing moves while a table would be left behind, or would have no location of its own."""
        self.reconciler.links.of(warehouse).check_responsive()
        poll = Poll(self.reconciler, warehouse)
        # A takeover of many tables is many requests, and only the first looks at each table for direct writes.
        is_first = dry_run or self.reconciler.namespaces.is_upstream(warehouse, name)
        poll.below(self.reconciler.namespaces.spelled(warehouse, name), with_commits=is_first)
        with self.log.database.read() as connection:
            name = namespaces.find(connection, warehouse, name).name
            records = mirrors.below(connection, warehouse, name)
        shared = set(shared_files.holders(self.reconciler, warehouse)) if records else set()
        problems = [
            *poll.problems,
            *(PollProblem(format_name(record.name), _SHARED) for record in records if record.id in shared),
        ]
        if problems:
            raise ConflictError(
                f"{format_name(name)} was not taken over. {describe_problems(problems)}", "TakeOverException"
            )
        return name, records

    def _claim_namespace(self, caller: Caller, warehouse: Warehouse, name: Identifier) -> None:
        """From now on, its new tables are Lakepact's own."""
        with self.log.transaction() as transaction:
            namespace = namespaces.find(transaction.connection, warehouse, name)
            if mirrors.take_over(transaction.connection, warehouse, name):
                data = PropertiesData(
                    warehouse=warehouse.name, namespace=list(name), actor=caller.actor, taken_over=True
                )
                transaction.emit("namespace.updated", namespace.id, format_name(name), data)

    def _move(self, warehouse: Warehouse, record: TableRecord) -> None:
        """Once a table is marked, whoever next meets it finishes the move."""
        with self.locks.acquire(warehouse, [record.name]):
            if not self.reconciler.follow(warehouse, record.name):
                return
            with self.log.database.write() as connection:
                for current in tables.bump_contract_epoch(connection, warehouse, [record.name]).values():
                    mirrors.start_moving(connection, current.id)
            self.reconciler.follow(warehouse, record.name)


def _check_is_gateway(warehouse: Warehouse) -> None:
    if not warehouse.upstream:
        raise BadRequestError(f"Warehouse {warehouse.name} has no upstream catalog")


def _direct_writes(counts: CommitCounts, is_held: bool) -> DirectWrites:
    return DirectWrites(
        table=format_name(counts.name),
        commits=counts.commits,
        direct=counts.direct,
        share=round(counts.direct / counts.commits, 4),
        last_direct_at=_time(counts.last_direct_at),
        held=is_held,
    )


def _time(seconds: float | None) -> datetime | None:
    return to_datetime(int(seconds)) if seconds else None
