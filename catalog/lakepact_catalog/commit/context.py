"""What an operation may look at while it proposes a change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from uuid import UUID, uuid4

from sqlalchemy import Connection

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.auth.version_access import authorize_version
from lakepact_catalog.commit.turns import Turn
from lakepact_catalog.model import identifiers, privileges
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import Privilege
from lakepact_catalog.model.records import Namespace, TableKind, TableRecord, Warehouse
from lakepact_catalog.store import namespaces, table_versions
from lakepact_catalog.store.protecting_tags import TagKeeper
from lakepact_catalog.store.tables import TableStore
from lakepact_common.db.engine import Database
from lakepact_common.errors import AlreadyExistsError
from lakepact_common.names import Identifier
from lakepact_iceberg.io import locations
from lakepact_iceberg.metadata.metadata_file import MetadataFile


@dataclass(frozen=True, slots=True)
class NewTable:
    name: Identifier  # with its namespace spelled as it is stored
    table_id: str
    uuid: UUID
    default_location: str


@dataclass(frozen=True, slots=True)
class CommitContext:
    """A table is found only through a check of privileges, so the authorized row is the row that is swapped."""

    caller: Caller
    warehouse: Warehouse
    now: float
    database: Database
    access: AccessControl
    tables: TableStore
    turn: Turn
    written: list[str] = field(default_factory=list)  # files to delete if the commit is not made
    unwritten: Mapping[str, bytes] = field(default_factory=dict)  # files to write if the commit passes

    @property
    def now_ms(self) -> int:
        return int(self.now * 1000)

    def lookup(self, name: Identifier) -> TableRecord | None:
        return self.tables.lookup_as(self.caller, self.warehouse, name)

    def find(self, name: Identifier, privilege: Privilege, kind: str = "") -> TableRecord:
        record = self.lookup(name)
        if record is None and kind == "table":
            with self.database.read() as connection:
                versioned = table_versions.lookup(connection, self.warehouse, name, self.now)
            if versioned:
                authorize_version(self.access, self.caller, self.warehouse, versioned, privilege)
        return self.access.authorize_table(
            self.caller.principal, privilege, self.warehouse, name, record, kind
        )

    def load_for_write(self, name: Identifier, kind: TableKind) -> tuple[TableRecord, MetadataFile]:
        record = self.find(name, "write", kind)
        return record, self.metadata_file(record)

    def metadata_file(self, record: TableRecord) -> MetadataFile:
        return self.tables.metadata_file(self.warehouse, record)

    def tag_keeper(self, connection: Connection) -> TagKeeper:
        return TagKeeper(connection, self.warehouse, self.access.denying_tags)

    def parent_namespace(self, name: Identifier) -> Namespace:
        """Returns the namespace of a new name, if the caller may create tables in it."""
        securable = privileges.namespace(self.warehouse.securable, name[:-1])
        self.access.require(self.caller.principal, "create", securable)
        with self.database.read() as connection:
            return namespaces.find(connection, self.warehouse, name[:-1])

    def allocate_table(self, kind: TableKind, name: Identifier) -> NewTable:
        """Checks that the name is free, and chooses the ids and the default location of a new table."""
        namespace = self.parent_namespace(name)
        if existing := self.lookup(name):
            clash = "already exists" if existing.kind == kind else "with same name already exists"
            raise AlreadyExistsError(f"{existing.kind.title()} {clash}: {identifiers.plain(name)}")
        table_uuid = uuid4()
        location = f"{namespace.location(self.warehouse)}/{locations.slug(name[-1])}-{table_uuid}"
        return NewTable((*namespace.name, name[-1]), str(uuid4()), table_uuid, location)
