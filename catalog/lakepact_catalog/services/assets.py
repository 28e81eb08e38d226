"""Creates and loads generic tables and volumes, and records their versions."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.auth.storage_access import StorageDelegation
from lakepact_catalog.commit.asset_operations import CreateAsset, RecordAssetVersion
from lakepact_catalog.commit.pipeline import CommitPipeline
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.records import TableRecord
from lakepact_catalog.store.usage import UsageRecorder
from lakepact_common.errors import BadRequestError
from lakepact_common.models import LongStr, RequestModel, ResponseModel, ShortStr, parse_identifier
from lakepact_common.names import Identifier, format_name
from lakepact_events.outbox.log import EventLog


class CreateAssetRequest(RequestModel):
    name: LongStr
    kind: Literal["generic", "volume"]
    format: ShortStr | None = None
    location: LongStr | None = None
    properties: dict[ShortStr, LongStr] = Field(default={}, max_length=100)


class AssetVersionRequest(RequestModel):
    version: ShortStr
    rows: int = Field(default=1, ge=0, lt=2**62)
    """How many rows or files changed. Triggers count these."""
    previous: ShortStr | None = None
    """If given, it must be the current version."""


class AssetView(ResponseModel):
    name: str
    kind: str
    format: str | None
    location: str
    properties: dict[str, str]
    version: str | None
    config: dict[str, Any] = {}
    """How to reach its files, under Iceberg's names for the options."""


@dataclass(frozen=True)
class AssetService:
    log: EventLog
    resolver: NameResolver
    pipeline: CommitPipeline
    delegation: StorageDelegation
    usage: UsageRecorder

    def create(self, caller: Caller, warehouse_name: str, request: CreateAssetRequest) -> AssetView:
        name = parse_identifier(request.name)
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        create = CreateAsset(
            name,
            request.kind,
            request.format and request.format.lower(),
            request.location,
            request.properties,
        )
        (result,) = self.pipeline.commit(caller, warehouse, [create])
        warehouse.store.prepare(result.record.metadata_location)
        return _view(result.record)

    def load(self, caller: Caller, warehouse_name: str, name: Identifier) -> AssetView:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        record = self.resolver.table(caller, warehouse, name, "read")
        self.resolver.restrictions.require_none(caller.principal, warehouse, record)
        view = _view(record)
        self.delegation.audit_share(caller, warehouse, record)
        config = warehouse.client_config
        if warehouse.delegation == "credentials":
            storage = self.delegation.access_for(caller, warehouse, record)
            config |= self.delegation.credentials(storage)[0]["config"]
        self.usage.count(record.id, caller, "loads", self.log.clock())
        return view.model_copy(update={"config": config})

    def record_version(
        self, caller: Caller, warehouse_name: str, name: Identifier, request: AssetVersionRequest
    ) -> AssetView:
        operation = RecordAssetVersion(name, request.version, request.rows, request.previous)
        (result,) = self.pipeline.commit(caller, self.resolver.warehouse(caller, warehouse_name), [operation])
        return _view(result.record)


def _view(record: TableRecord) -> AssetView:
    if record.asset is None:
        raise BadRequestError(f"{format_name(record.name)} is an Iceberg {record.kind}")
    return AssetView(name=format_name(record.name), kind=record.kind, **record.asset)
