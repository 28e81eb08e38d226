"""Commits the appends that wait for one table together, with one metadata file and one transaction.

Each append is authorized, rebased on the one before it and judged there, and has its own snapshot, history row and
event. Only the plain case is handled here. An append that is refused, or needs anything more, is left for
`CommitPipeline.commit`, which gives it a verdict of its own.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from lakepact_catalog.commit import commit_events, location_checks, rebasing, transactions
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.enforcement import EnforcementResult
from lakepact_catalog.commit.pending import CommitResult, PendingUpdate
from lakepact_catalog.commit.pipeline import CommitPipeline
from lakepact_catalog.commit.turns import ATTEMPTS, Turn
from lakepact_catalog.model.caller import SYSTEM_CALLER, Caller, check_may_change
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import idempotency
from lakepact_common import threads, tracing
from lakepact_common.db.engine import DB_UNAVAILABLE
from lakepact_common.errors import (
    CatalogError,
    ConcurrentModificationError,
    DuplicateRequestError,
    OutcomeUnknownError,
)
from lakepact_common.iterables import chunks
from lakepact_common.logs import REQUEST_ID, describe_error, logger
from lakepact_common.names import Identifier
from lakepact_iceberg.io.stores import deleted_on_error
from lakepact_iceberg.metadata import requirements, table_builder
from lakepact_iceberg.metadata.appends import Append, NotRebasedError
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.write.rebase import Rebased, Rebaser

_CONCURRENT_CHECKS = 16


@dataclass(slots=True, eq=False)
class WaitingAppend:
    caller: Caller
    append: Append
    request_id: str = field(default_factory=REQUEST_ID.get)
    traceparent: str = field(default_factory=tracing.traceparent)
    read_by: Rebaser | None = None  # set if its files were read while it waited


GroupOutcome = CommitResult | OutcomeUnknownError


@dataclass(frozen=True, slots=True)
class _Member:
    waiting: WaitingAppend
    change: PendingUpdate
    files: dict[str, bytes]


class AppendGroup:
    def __init__(self, pipeline: CommitPipeline, warehouse: Warehouse, name: Identifier) -> None:
        self._pipeline = pipeline
        self.warehouse = warehouse
        self._name = name
        self._turn = Turn(pipeline.log.database, warehouse, [name])
        self._rebaser: Rebaser | None = None

    def read_ahead(self, appends: Sequence[WaitingAppend]) -> None:
        """Reads the appends' files, which may be done while an earlier group is being committed."""
        context = self._pipeline.context(SYSTEM_CALLER, self.warehouse)
        with _left_to_each_append():
            if found := self._find_table(context):
                for waiting in self._read(context, *found, appends):
                    waiting.read_by = self._rebaser

    def commit(self, appends: Sequence[WaitingAppend]) -> dict[WaitingAppend, GroupOutcome]:
        """Nothing has happened to an append that is not in the result."""
        with (
            suppress(CatalogError, DuplicateRequestError),
            self._pipeline.locks.acquire(self.warehouse, [self._name]),
            closing(self._turn),
        ):
            for _ in range(ATTEMPTS):
                try:
                    return self._attempt(appends)
                except ConcurrentModificationError:
                    self._turn.wait()
        return {}

    def _attempt(self, appends: Sequence[WaitingAppend]) -> dict[WaitingAppend, GroupOutcome]:
        context = self._pipeline.context(SYSTEM_CALLER, self.warehouse, self._turn)
        accepted: list[tuple[_Member, EnforcementResult]] = []
        with _left_to_each_append():
            accepted = self._select(context, appends)
        if not accepted:
            return {}
        try:
            results = self._apply(context, accepted)
        except OutcomeUnknownError as error:
            return {member.waiting: error for member, _ in accepted}
        assert self._rebaser is not None
        self._rebaser.remember(accepted[-1][0].change.after.snapshots[-1]["manifest-list"])
        return {member.waiting: result for (member, _), result in zip(accepted, results, strict=True)}

    def _select(
        self, context: CommitContext, appends: Sequence[WaitingAppend]
    ) -> list[tuple[_Member, EnforcementResult]]:
        """Returns the appends that pass, each on top of the one before it."""
        if (found := self._find_table(context)) is None:
            return []
        record, file = found
        self._turn.give_way()
        appends = self._read(context, record, file, appends)
        accepted: list[tuple[_Member, EnforcementResult]] = []
        while appends:
            earlier = [member for member, _ in accepted]
            chain = self._chain(context, record, file, earlier, appends)
            verdicts = self._judge(context, earlier, chain)
            passed = next((index for index, verdict in enumerate(verdicts) if verdict is None), len(chain))
            accepted += zip(chain, filter(None, verdicts[:passed]), strict=False)
            # Those behind one that has left were judged with its rows, and are judged again without them.
            behind = zip(chain[passed:], verdicts[passed:], strict=True)
            appends = [member.waiting for member, verdict in behind if verdict]
        return accepted

    def _find_table(self, context: CommitContext) -> tuple[TableRecord, MetadataFile] | None:
        """Returns None unless the name is that of a table whose appends are rebased."""
        record = context.tables.lookup(self.warehouse, self._name)
        if record is None or record.kind != "table" or record.rebuild:
            return None
        if self._pipeline.gateway.owns(self.warehouse, self._name, record):  # each is forwarded alone
            return None
        file = context.metadata_file(record)
        return (record, file) if rebasing.is_enabled(file.table) and file.table.format_version >= 2 else None

    def _read(
        self,
        context: CommitContext,
        record: TableRecord,
        file: MetadataFile,
        appends: Sequence[WaitingAppend],
    ) -> list[WaitingAppend]:
        """Returns the appends whose writers may write to the table. Nothing is read for any other."""
        if self._rebaser is None or self._rebaser.key != (record.id, file.table.format_version):
            self._rebaser = rebasing.rebaser_for(context, record, file.table)
        allowed = [waiting for waiting in appends if self._may_write(waiting.caller, record)]
        for other in {waiting.read_by for waiting in allowed if waiting.read_by}:
            self._rebaser.learn_from(other)
        self._rebaser.prefetch(file.table, (waiting.append for waiting in allowed))
        return allowed

    def _may_write(self, caller: Caller, record: TableRecord) -> bool:
        try:
            self._pipeline.access.authorize_table(
                caller.principal, "write", self.warehouse, self._name, record, "table"
            )
            check_may_change(caller, record.name)
        except CatalogError:
            return False
        return True

    def _chain(
        self,
        context: CommitContext,
        record: TableRecord,
        file: MetadataFile,
        earlier: Sequence[_Member],
        appends: Sequence[WaitingAppend],
    ) -> list[_Member]:
        """Puts each append on top of the one before it, and leaves out those that cannot go there."""
        assert self._rebaser is not None
        table = earlier[-1].change.after if earlier else file.table
        chain = []
        for waiting in appends:
            append = waiting.append
            with suppress(CatalogError, NotRebasedError):
                requirements.check(append.other_requirements, table.metadata)
                rebased = Rebased(append.request, {})
                if append.is_stale(table):
                    rebased = self._rebaser.rebased(table, append, context.now_ms)
                metadata = table_builder.apply_updates(
                    table.metadata, file.location, rebased.request.updates, context.now_ms
                )
                if table is not file.table:  # the group has one predecessor
                    metadata["metadata-log"] = table.metadata["metadata-log"]
                chain.append(_Member(waiting, PendingUpdate(record, table, Table(metadata)), rebased.files))
                table = chain[-1].change.after
        return chain

    def _judge(
        self, context: CommitContext, earlier: Sequence[_Member], chain: Sequence[_Member]
    ) -> list[EnforcementResult | None]:
        """Returns None for each append that cannot be part of the group."""
        context = replace(context, unwritten=_files_of([*earlier, *chain]))
        checks = [
            partial(self._check, replace(context, caller=item.waiting.caller), item.change) for item in chain
        ]
        if not chain or not self._pipeline.enforcer.has_contracts(context, chain[0].change.record):
            return [check() for check in checks]
        return [verdict for some in chunks(checks, _CONCURRENT_CHECKS) for verdict in threads.run_all(some)]

    def _check(self, context: CommitContext, change: PendingUpdate) -> EnforcementResult | None:
        try:
            (result,) = self._pipeline.enforcer.check(
                context, [(change, location_checks.check(context, change))]
            )
        except CatalogError:
            return None
        # A check that ran out of time beside the others may finish when it runs alone.
        return None if result.violations or result.needs_warehouse_lock or result.unchecked else result

    def _apply(
        self, context: CommitContext, accepted: Sequence[tuple[_Member, EnforcementResult]]
    ) -> list[CommitResult]:
        pipeline = self._pipeline
        members = [member for member, _ in accepted]
        whole = replace(members[0].change, after=members[-1].change.after)
        prepared: list[CommitResult] = []
        results: list[CommitResult] = []
        with deleted_on_error(self.warehouse.store, context.written), ExitStack() as stack:

            def prepare() -> None:
                prepared.extend(stack.enter_context(pipeline.backend.prepare(context, [whole])))

            threads.run_all([prepare, *rebasing.writes(context, _files_of(members))])
            (result,) = prepared
            with transactions.begin(pipeline.log) as transaction:
                connection = transaction.connection
                pipeline.backend.apply(connection, context, result)
                for member, verdict in accepted:
                    caller = member.waiting.caller
                    # The first event says that the pointer moved, and the others find it moved.
                    change = replace(member.change, record=result.record) if results else member.change
                    results.append(replace(result, change=change))
                    REQUEST_ID.set(member.waiting.request_id)
                    with tracing.resume("commit in a group", member.waiting.traceparent):
                        commit_events.record_commit(
                            transaction, replace(context, caller=caller), results[-1], verdict
                        )
                    idempotency.save(
                        connection, caller, transactions.idempotent_outcome([result]), context.now
                    )
        for member in members:
            pipeline.usage.count(result.record.id, member.waiting.caller, "commits", context.now)
        pipeline.backend.after_commit(context, result)
        return results


def _files_of(members: Sequence[_Member]) -> dict[str, bytes]:
    return {location: content for member in members for location, content in member.files.items()}


@contextmanager
def _left_to_each_append() -> Iterator[None]:
    """An error may be due to one append only. Committed alone, that one meets it again, and the others do not."""
    try:
        yield
    except (ConcurrentModificationError, *DB_UNAVAILABLE):
        raise
    except Exception as error:
        logger.info("appends could not be grouped", cause=describe_error(error))
