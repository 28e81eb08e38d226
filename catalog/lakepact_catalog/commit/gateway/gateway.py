"""The commit pipeline's way to the tables that an upstream catalog owns."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.commit.enforcement import EnforcementResult
from lakepact_catalog.commit.gateway import rest_requests, shared_files, support
from lakepact_catalog.commit.gateway.forwarder import Forwarder
from lakepact_catalog.commit.gateway.namespace_mirror import CaseClashError, NamespaceMirror
from lakepact_catalog.commit.gateway.polling import Poll
from lakepact_catalog.commit.gateway.reconciler import Reconciler
from lakepact_catalog.commit.pending import (
    CommitResult,
    NoChange,
    PendingChange,
    PendingCreate,
    PendingRename,
    PendingUpdate,
    existing_record,
    is_registration,
)
from lakepact_catalog.model import identifiers, privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import TableKind, TableRecord, Warehouse
from lakepact_catalog.store import idempotency, intents, mirrors, tables
from lakepact_catalog.store.tables import TableStore
from lakepact_catalog.upstream.links import Fetched, UpstreamLinks
from lakepact_catalog.upstream.rest import RestTable, RestUpstream
from lakepact_catalog.upstream.rest_transport import UpstreamFileLostError
from lakepact_common.db.engine import Database
from lakepact_common.errors import (
    BadRequestError,
    CatalogError,
    ConcurrentModificationError,
    ConflictError,
    DamagedMetadataError,
    DuplicateRequestError,
    MetadataFileLostError,
    RateLimitedError,
    UnavailableError,
    UnsupportedError,
)
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, format_name
from lakepact_contracts import versioned_names
from lakepact_iceberg.metadata.metadata_file import MetadataFile


@dataclass(frozen=True)
class Gateway:
    database: Database
    access: AccessControl
    tables: TableStore
    links: UpstreamLinks
    namespaces: NamespaceMirror
    reconciler: Reconciler
    forwarder: Forwarder

    def owns(self, warehouse: Warehouse, name: Identifier, record: TableRecord | None) -> bool:
        """Returns whether the upstream owns the table or, if there is none, would own one of this name."""
        if not warehouse.upstream:
            return False
        with self.database.read() as connection:
            return mirrors.is_upstream(connection, warehouse, name, record)

    def forwards(self, warehouse: Warehouse, change: PendingChange) -> bool:
        """Generic tables and volumes are always Lakepact's own."""
        if change.kind not in ("table", "view"):
            return False
        is_upstream = self.owns(warehouse, change.name, existing_record(change))
        if (
            isinstance(change, PendingRename)
            and change.new_name[:-1] != change.name[:-1]
            and is_upstream != self.owns(warehouse, change.new_name, None)
        ):
            raise UnsupportedError(
                f"{format_name(change.name)} cannot move between a namespace that has been taken over and one that "
                "the upstream catalog owns. Take over both: lakepact gateway take-over NAMESPACE"
            )
        return is_upstream

    def refresh(
        self, caller: Caller, warehouse: Warehouse, name: Identifier, kind: TableKind | None = None
    ) -> None:
        """Follows a name in the upstream, if the caller may know of it."""
        if self._may_follow(caller, warehouse, name):
            self._check_responsive(caller, warehouse)
            self.reconciler.follow(warehouse, name, kind)
            self._check_spelling(warehouse, name)
        else:
            self._find_late_arrival(caller, warehouse, name, kind)

    def refresh_if_available(self, caller: Caller, warehouse: Warehouse, name: Identifier) -> None:
        """For Lakepact's own commands, which can make do with the mirror while the upstream is down."""
        with suppress(UnavailableError, RateLimitedError):
            self.refresh(caller, warehouse, name)

    def refresh_for_commit(self, caller: Caller, warehouse: Warehouse, names: Iterable[Identifier]) -> None:
        for name in names:
            try:
                self.refresh(caller, warehouse, name)
            except DamagedMetadataError:
                if not self.tables.lookup(warehouse, name):  # one that is mirrored can still be dropped
                    raise
            if not self.tables.lookup(warehouse, name) and self._may_follow(caller, warehouse, name):
                self.namespaces.follow(warehouse, name[:-1])

    def refresh_views(self, warehouse: Warehouse, checked: Sequence[EnforcementResult]) -> None:
        """Follows the views under contract, if the verdicts rest on them. Any may have been replaced directly."""
        ids = {view_id for verdict in checked for view_id, *_ in verdict.views_seen or ()}
        with self.database.read() as connection:
            views = tables.by_ids(connection, ids) if ids else []
        for view in views:
            # A table that has been taken over must not depend on the upstream.
            with suppress(UnavailableError):
                self.links.of(warehouse).check_responsive()
                self.reconciler.follow(warehouse, view.name)

    def refresh_for_load(self, caller: Caller, warehouse: Warehouse, name: Identifier) -> Json | None:
        """Returns the access to the table's files that the upstream gives, if the caller may have it."""
        if not (
            self._may_follow(caller, warehouse, name)
            or self._find_late_arrival(caller, warehouse, name, "table")
        ):
            if parts := versioned_names.split(name):  # a grant on the table holds for its versioned names
                self.refresh(caller, warehouse, parts[0], "table")
            return None
        link = self.links.of(warehouse)

        def fetch_with_storage(name: Identifier, kind: TableKind | None, known: str) -> Fetched | None:
            if kind == "table":
                return link.fetch_with_storage(name, caller.wants_credentials)
            return link.fetch(name, kind, known)

        record = self.tables.lookup(warehouse, name)
        passes_on = self._passes_storage_on(caller, warehouse, name, record)
        # A table outside the roots can be read only through its catalog.
        wants_file = passes_on or (
            warehouse.upstream == "rest" and not (record and self.tables.cached(record))
        )
        try:
            fetched = self.reconciler.follow(
                warehouse, name, "table", fetch_with_storage if wants_file else None
            )
        except UpstreamFileLostError as error:
            if record and warehouse.store.has_lost(record.metadata_location):
                return None  # the load reports it, as it does for any table
            raise MetadataFileLostError(error.message) from None
        self._check_spelling(warehouse, name)
        if fetched is None and (parts := versioned_names.split(name)):
            self.refresh(caller, warehouse, parts[0], "table")
        return fetched.storage if fetched and passes_on else None

    def refresh_listing(self, warehouse: Warehouse, namespace: Identifier) -> None:
        if self.namespaces.is_upstream(warehouse, namespace):
            self.namespaces.check_spelling(warehouse, namespace)
            if not self.namespaces.lookup(warehouse, namespace):
                self.namespaces.follow(warehouse, namespace)
            Poll(self.reconciler, warehouse).names_in(namespace)

    def vended_storage(self, caller: Caller, warehouse: Warehouse, name: Identifier) -> Json | None:
        """Like `refresh_for_load`, but it does not ask an upstream that has nothing to pass on."""
        is_passed_on = warehouse.upstream == "rest" and not warehouse.delegation
        return self.refresh_for_load(caller, warehouse, name) if is_passed_on else None

    def is_conclusive(self, names: Sequence[Identifier], checked: Sequence[EnforcementResult]) -> bool:
        """Returns whether a verdict needs no look at the upstream, because forwarding it tests what it rests on."""
        return all(
            isinstance(verdict.change, PendingUpdate)
            and verdict.change.kind == "table"
            and verdict.change.record.name in names  # in another letter case, it may be another table's
            and not (verdict.violations or verdict.views_seen or is_registration(verdict.change))
            for verdict in checked
        )

    def commit(self, context: CommitContext, checked: Sequence[EnforcementResult]) -> list[CommitResult]:
        warehouse = context.warehouse
        changes = [verdict.change for verdict in checked]
        if not all(self.forwards(warehouse, change) for change in changes):
            raise UnsupportedError(
                "A transaction cannot change both Lakepact's own tables and the upstream's"
            )
        self._check_responsive(context.caller, warehouse)
        link = self.links.of(warehouse)
        support.check(warehouse, link.features, changes)
        for verdict in checked:
            support.check_readable(self.database, verdict)
            shared_files.check_purge(self.reconciler, warehouse, verdict.change)
        self._settle_earlier_attempt(context)
        try:
            self._check_not_moving(changes)
            return self.forwarder.forward(context, link, checked)
        except (ConcurrentModificationError, ConflictError, BadRequestError) as error:
            for change in changes:
                if not self.reconciler.follow(warehouse, change.name):
                    self.namespaces.follow(warehouse, change.name[:-1])
                if isinstance(change, PendingRename):
                    self.namespaces.follow(warehouse, change.new_name[:-1])
            if any(
                self.tables.lookup(warehouse, change.name) != existing_record(change) for change in changes
            ):
                raise ConcurrentModificationError from error  # it is judged again, on the table as it is now
            raise

    def pin(self, context: CommitContext, verdict: EnforcementResult) -> CommitResult:
        """Where the upstream has no tags, only the run's own record names the snapshot and its metadata file."""
        change = verdict.change
        assert isinstance(change, PendingUpdate)
        if self.links.of(context.warehouse).features.history:
            return self.commit(context, [verdict])[0]
        file = MetadataFile(
            change.record.metadata_location, context.metadata_file(change.record).text, change.after
        )
        return CommitResult(NoChange(change.record, file), change.record, file)

    def stage(self, context: CommitContext, change: PendingCreate) -> RestTable | None:
        """Returns None unless a REST catalog is to own the table. That chooses the table's location itself."""
        if not self.forwards(context.warehouse, change):
            return None
        link = self.links.of(context.warehouse)
        if not isinstance(link.catalog, RestUpstream):
            return None
        with link.calling():
            request = rest_requests.create_request(change)
            return link.catalog.stage(change.name, request, context.caller.wants_credentials)

    def _find_late_arrival(
        self, caller: Caller, warehouse: Warehouse, name: Identifier, kind: TableKind | None
    ) -> bool:
        """Looks for a free name of a namespace that has been taken over, since a table may have been exported back.

        Nothing in such a namespace may fail with the upstream, so an error leaves the search to the next full poll.
        """
        if not warehouse.upstream or identifiers.is_system(name) or versioned_names.split(name):
            return False
        securable = privileges.table(warehouse.securable, name, None)
        if self.tables.lookup(warehouse, name) or not self.access.allows(
            caller.principal, "describe", securable
        ):
            return False
        with suppress(CatalogError):
            self.links.of(warehouse).check_responsive()
            return self.reconciler.follow(warehouse, name, kind) is not None
        return False

    def _check_spelling(self, warehouse: Warehouse, name: Identifier) -> None:
        """Refuses a name that is one table's in the upstream, and another's when letter case is ignored."""
        self.namespaces.check_spelling(warehouse, name[:-1])
        record = self.tables.lookup(warehouse, name)
        if record and record.name[-1] != name[-1] and self.owns(warehouse, name, record):
            listed = {
                pointer.name[-1] for pointer in self.reconciler.list_pointers(warehouse, record.name[:-1])
            }
            if {name[-1], record.name[-1]} <= listed:
                raise CaseClashError(name, record.name)

    def _settle_earlier_attempt(self, context: CommitContext) -> None:
        """Raises `DuplicateRequestError` if the upstream has made this same request, whose outcome was unknown."""
        if (key := context.caller.idempotency_key) is None:
            return
        with self.database.read() as connection:
            unsettled = intents.list_all(connection, context.warehouse)
        for intent in unsettled:
            if intent.idempotency_key == key:
                self.reconciler.follow(context.warehouse, intent.name)
        with self.database.read() as connection:
            if idempotency.lookup(connection, key):
                raise DuplicateRequestError

    def _check_not_moving(self, changes: Sequence[PendingChange]) -> None:
        with self.database.read() as connection:
            states = [mirrors.lookup(connection, change.table_id) for change in changes]
        if any(state and state.is_moving for state in states):
            raise ConcurrentModificationError

    def _check_responsive(self, caller: Caller, warehouse: Warehouse) -> None:
        if not caller.is_engine:
            self.links.of(warehouse).check_responsive()

    def _may_follow(self, caller: Caller, warehouse: Warehouse, name: Identifier) -> bool:
        if not warehouse.upstream:
            return False
        record = self.tables.lookup(warehouse, name)
        securable = privileges.table(warehouse.securable, name, record.id if record else None)
        return self.owns(warehouse, name, record) and self.access.allows(
            caller.principal, "describe", securable
        )

    def _passes_storage_on(
        self, caller: Caller, warehouse: Warehouse, name: Identifier, record: TableRecord | None
    ) -> bool:
        """The upstream vends what Lakepact's own identity may do there, which is to write."""
        if warehouse.upstream != "rest" or warehouse.delegation:
            return False
        securable = privileges.table(warehouse.securable, name, record.id if record else None)
        to_readers = self.links.of(warehouse).settings.vends_to_readers
        return self.access.allows(caller.principal, "read" if to_readers else "write", securable)
