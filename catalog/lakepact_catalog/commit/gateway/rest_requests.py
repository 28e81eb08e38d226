"""Sends a judged change to a REST catalog, with requirements that hold only while the table is as it was judged."""

from collections.abc import Sequence

from lakepact_catalog.commit.pending import (
    NoChange,
    PendingChange,
    PendingCreate,
    PendingDrop,
    PendingRename,
    PendingUpdate,
    is_registration,
)
from lakepact_catalog.upstream.catalogs import Pointer
from lakepact_catalog.upstream.rest import RestUpstream
from lakepact_common.json_types import Json
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.models import IcebergModel
from lakepact_iceberg.metadata.requests import CommitTableRequest
from lakepact_iceberg.metadata.table import Table

# Each requirement, its field, and the field of the metadata that it is about.
_LAYOUT_REQUIREMENTS = (
    ("assert-current-schema-id", "current-schema-id", "current-schema-id"),
    ("assert-last-assigned-field-id", "last-assigned-field-id", "last-column-id"),
    ("assert-default-spec-id", "default-spec-id", "default-spec-id"),
    ("assert-last-assigned-partition-id", "last-assigned-partition-id", "last-partition-id"),
    ("assert-default-sort-order-id", "default-sort-order-id", "default-sort-order-id"),
)


def send(catalog: RestUpstream, changes: Sequence[PendingChange]) -> MetadataFile | None:
    """Returns the table as the upstream has made it, if there is one change and the reply has its table."""
    if len(changes) > 1:
        catalog.commit_all({change.name: _commit_request(change) for change in changes})
        return None
    match change := changes[0]:
        case PendingCreate(file=MetadataFile() as file) | PendingUpdate(file=MetadataFile() as file) if (
            is_registration(change)
        ):
            return catalog.register(
                change.name, change.kind, file.location, isinstance(change, PendingUpdate)
            )
        case PendingCreate() if not isinstance(change.request, CommitTableRequest):
            return catalog.create(change.name, change.kind, create_request(change))
        case PendingRename():
            catalog.rename(Pointer(change.name, change.kind, ""), change.new_name)
        case PendingDrop():
            catalog.drop(change.name, change.kind, change.purge)
        case _:
            return catalog.commit(change.name, change.kind, _commit_request(change))
    return None


def create_request(change: PendingCreate) -> Json:
    assert change.request is not None
    request = change.request.document()
    if change.kind == "table":
        request.setdefault("stage-create", False)  # Nessie requires it
    return request | {"properties": request.get("properties", {})}


def _commit_request(change: PendingChange) -> Json:
    if isinstance(change, NoChange) and change.file:
        return {"requirements": _pins(change.file.table, change.file.table), "updates": []}
    assert isinstance(change, PendingCreate | PendingUpdate)
    assert change.request is not None
    request = _as_given(change.request)
    requirements = request.get("requirements") or []
    if isinstance(change, PendingUpdate):
        requirements += [pin for pin in _pins(change.before, change.after) if pin not in requirements]
    return {"requirements": requirements, "updates": request["updates"]}


def _as_given(request: IcebergModel) -> Json:
    return request.model_dump(by_alias=True, exclude_unset=True)


def _pins(before: Table, after: Table) -> list[Json]:
    """The specification has no requirement on properties, nor on a view's version."""
    if before.is_view:
        return [{"type": "assert-view-uuid", "uuid": before.uuid}]
    old, new = before.metadata["refs"], after.metadata["refs"]
    refs = {"main", *(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))}
    return [
        {"type": "assert-table-uuid", "uuid": before.uuid},
        *({"type": kind, field: before.metadata[source]} for kind, field, source in _LAYOUT_REQUIREMENTS),
        *(
            {
                "type": "assert-ref-snapshot-id",
                "ref": name,
                "snapshot-id": old.get(name, {}).get("snapshot-id"),
            }
            for name in sorted(refs)
        ),
    ]
