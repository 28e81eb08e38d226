"""The changes that a commit can make to one table, between an operation's proposal and the transaction."""

from dataclasses import dataclass
from typing import Literal

from lakepact_catalog.model.records import Rebuild, TableKind, TableRecord
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.requests import (
    CommitTableRequest,
    CommitViewRequest,
    CreateTableRequest,
    CreateViewRequest,
)
from lakepact_iceberg.metadata.table import Table


@dataclass(frozen=True, slots=True)
class PendingCreate:
    """A table or a view takes a free name. It is new, registered from a file, or undropped."""

    kind: TableKind
    name: Identifier
    table_id: str
    after: Table
    file: MetadataFile | None = None  # set if a file with this metadata exists already
    action: Literal["", "registered", "undropped", "replaced", "quarantined", "discovered"] = ""
    undrop_of: TableRecord | None = None
    request: CreateTableRequest | CreateViewRequest | CommitTableRequest | None = None  # for a REST upstream


@dataclass(frozen=True, slots=True)
class PendingAssetCreate:
    """A generic table or a volume takes a free name."""

    kind: TableKind
    name: Identifier
    table_id: str
    asset: Json
    undrop_of: TableRecord | None = None


@dataclass(frozen=True, slots=True)
class _OnExistingTable:
    record: TableRecord  # as it was read; the commit fails if the row has changed since

    @property
    def kind(self) -> TableKind:
        return self.record.kind

    @property
    def name(self) -> Identifier:
        return self.record.name

    @property
    def table_id(self) -> str:
        return self.record.id


@dataclass(frozen=True, slots=True)
class PendingUpdate(_OnExistingTable):
    """A table or a view gets new metadata."""

    before: Table
    after: Table
    file: MetadataFile | None = None  # set if a file with this metadata exists already
    action: str = ""  # what the history calls it, such as "restored", where "updated" says too little
    replaces_data: bool = False  # no old data file stays readable, so the schema may change freely
    request: CommitTableRequest | CommitViewRequest | None = None  # for a REST upstream


@dataclass(frozen=True, slots=True)
class PendingAssetUpdate(_OnExistingTable):
    """A generic table or a volume gets a new version."""

    asset: Json


@dataclass(frozen=True, slots=True)
class PendingRename(_OnExistingTable):
    new_name: Identifier
    file: MetadataFile | None  # None for a generic table or a volume


@dataclass(frozen=True, slots=True)
class PendingDrop(_OnExistingTable):
    """A plain drop does not read the metadata, so that a table whose file is lost can still be dropped."""

    purge: bool = False
    unregister: bool = False
    file: MetadataFile | None = None  # the reply to an unregister carries it
    absorbed_by: TableRecord | None = None  # set if the table is renamed to a name that is being rebuilt


@dataclass(frozen=True, slots=True)
class PendingRebuild(_OnExistingTable):
    """A rebuild starts, moves on or is given up. Only its holder sees a difference."""

    rebuild: Rebuild | None
    event: Literal["", "started", "cancelled", "expired"] = ""
    replacement: Table | None = None  # the holder's new table, which is still empty
    file: MetadataFile | None = None  # set if a file with that table's metadata exists already
    # The old table, which a replacement is compared with, unless its files are gone.
    before: Table | None = None
    warning: str = ""  # for the event


@dataclass(frozen=True, slots=True)
class PendingReplace(_OnExistingTable):
    """A rebuilt table takes the old one's place for everyone."""

    before: Table | None  # None if a client has deleted the old table's files
    after: Table
    new_locations: frozenset[str]
    old_id: str  # the id that the old version gets
    keeps_old: bool  # whether the old version stays a table, under the name that it was renamed to


@dataclass(frozen=True, slots=True)
class NoChange(_OnExistingTable):
    """Nothing changes, but the transaction still requires the table to be as it was read."""

    file: MetadataFile | None  # None for a generic table or a volume


PendingChange = (
    PendingCreate
    | PendingAssetCreate
    | PendingUpdate
    | PendingAssetUpdate
    | PendingRename
    | PendingDrop
    | PendingRebuild
    | PendingReplace
    | NoChange
)


@dataclass(frozen=True, slots=True)
class CommitResult:
    """A change, with the table's record and metadata file once it is made. A drop gives the last ones."""

    change: PendingChange
    record: TableRecord
    file: MetadataFile | None

    @property
    def table(self) -> Table | None:
        return self.file.table if self.file else None


def update_or_no_change(
    record: TableRecord,
    current: MetadataFile,
    metadata: Json,
    request: CommitTableRequest | CommitViewRequest,
    action: str = "",
    replaces_data: bool = False,
) -> PendingUpdate | NoChange:
    """The metadata builders return the very object that they were given if no update changed it."""
    if metadata is current.table.metadata:
        return NoChange(record, current)
    return PendingUpdate(record, current.table, Table(metadata), None, action, replaces_data, request)


def is_registration(change: PendingChange) -> bool:
    return isinstance(change, PendingCreate | PendingUpdate) and change.action == "registered"


def existing_record(change: PendingChange) -> TableRecord | None:
    return None if isinstance(change, PendingCreate | PendingAssetCreate) else change.record


def new_table(change: PendingChange) -> Table | None:
    """Returns the metadata that the change puts under a name."""
    if isinstance(change, PendingCreate | PendingUpdate | PendingReplace):
        return change.after
    return change.file.table if isinstance(change, PendingRename) and change.file else None
