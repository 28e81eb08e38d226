"""The catalog's records, as the layers above the store see them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import TypeAdapter

from lakepact_catalog.model import warehouse_roots
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import Securable
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier
from lakepact_contracts.lifecycle import ContractState
from lakepact_iceberg.io import locations, stores

DEFAULT_WAREHOUSE = "default"
DEFAULT_PROJECT = "default"


@dataclass(frozen=True, slots=True)
class Warehouse:
    id: str
    name: str
    project: str
    location: str
    options: Mapping[str, str]
    store: stores.FileStore
    decrypted_options: Callable[[], Mapping[str, str]]  # the options, with their secrets decrypted
    securable: Securable

    @property
    def roots(self) -> tuple[str, ...]:
        """The locations that its tables may lie under. The main location comes first."""
        return warehouse_roots.of(self.location, self.options)

    @property
    def region(self) -> str | None:
        return self.options.get("region") or self.options.get("s3.region")

    @property
    def upstream(self) -> str:
        """The type of the catalog that the warehouse stands in front of, if any."""
        return self.options.get("upstream.type", "")

    @property
    def delegation(self) -> str:
        return self.options.get("delegation", "")

    @property
    def client_config(self) -> dict[str, str]:
        config = {name: value for name, value in self.options.items() if name in stores.PUBLIC}
        if "s3.endpoint" in config:
            config.setdefault("s3.path-style-access", "true")
        if "s3.region" in config:
            config["client.region"] = config["s3.region"]  # Java's name for it
        return config


@dataclass(frozen=True, slots=True)
class Namespace:
    id: str
    name: Identifier
    properties: dict[str, str]

    def location(self, warehouse: Warehouse) -> str:
        """Returns the default location for the namespace's tables."""
        default = "/".join([warehouse.location, *map(locations.slug, self.name)])
        return self.properties.get("location", default).rstrip("/")

    def to_json(self, warehouse: Warehouse) -> Json:
        # Trino creates no table in a namespace that reports no location.
        return {
            "namespace": self.name,
            "properties": {"location": self.location(warehouse), **self.properties},
        }


TableKind = Literal["table", "view", "generic", "volume"]


@dataclass(frozen=True, slots=True)
class Rebuild:
    """A rebuild in progress. It is stored as JSON, so a new field needs a default."""

    holder: str  # the `Caller.identity` that it is for
    actor: str
    deadline: float
    contracts: tuple[str, ...]
    old_locations: tuple[str, ...]
    renamed_to: Identifier | None = None  # the name under which the holder has the old table, if any
    purge: bool = False  # whether the holder asked for the old table's files to be deleted
    new_uuid: str | None = None  # of the holder's new table, while that is empty
    new_metadata_location: str | None = None
    was_refused: bool = False  # whether a contract has refused one of the holder's commits


_REBUILD_CODEC = TypeAdapter(Rebuild)
_REPLACEMENT_VERSION = -1  # no cache holds a table at this version


@dataclass(frozen=True, slots=True)
class TableRecord:
    id: str
    name: Identifier
    kind: TableKind
    uuid: str
    metadata_location: str
    version: int
    contract_epoch: int
    asset: Json | None = None
    rebuild: Rebuild | None = None
    stored: "TableRecord | None" = None  # the real record, if this is how the holder of its rebuild sees it

    @classmethod
    def of(cls, row: Any) -> "TableRecord":
        table_id, name, kind, uuid, location, version, epoch, asset, rebuild = row
        parsed = _REBUILD_CODEC.validate_python(rebuild) if rebuild else None
        return cls(table_id, tuple(name), kind, uuid, location, int(version), int(epoch), asset, parsed)

    def is_rebuilt_by(self, caller: Caller, now: float) -> bool:
        rebuild = self.rebuild
        return bool(
            rebuild and caller.is_engine and rebuild.holder == caller.identity and now < rebuild.deadline
        )

    def seen_by(self, caller: Caller, now: float) -> "TableRecord | None":
        """Returns what the caller finds under the table's name."""
        return self.replacement if self.is_rebuilt_by(caller, now) else self

    def set_aside_by(self, caller: Caller, now: float) -> "TableRecord | None":
        """Returns the table under the name that the caller has renamed it to in a rebuild."""
        if self.rebuild and self.rebuild.renamed_to and self.is_rebuilt_by(caller, now):
            return replace(self, name=self.rebuild.renamed_to, stored=self)
        return None

    @property
    def replacement(self) -> "TableRecord | None":
        """The empty table that is waiting to take this one's place."""
        rebuild = self.rebuild
        if not (rebuild and rebuild.new_uuid and rebuild.new_metadata_location):
            return None
        location = rebuild.new_metadata_location
        return replace(
            self, uuid=rebuild.new_uuid, metadata_location=location, version=_REPLACEMENT_VERSION, stored=self
        )

    @property
    def is_replacement(self) -> bool:
        return self.version == _REPLACEMENT_VERSION

    @property
    def expected_state(self) -> dict[str, Any]:
        """The SQL parameters that make a write apply only if the stored row still matches this record."""
        return {"seen_id": self.id, "seen_version": self.version, "seen_revision": self.contract_epoch}


@dataclass(frozen=True, slots=True)
class DroppedTable:
    record: TableRecord
    warehouse_id: str
    actor: str
    at: float
    due: float
    purge: bool


@dataclass(frozen=True, slots=True)
class StoredContract:
    """A contract's state as stored. Its notice period may have ended since: see `lifecycle.as_of`."""

    id: str
    version: int
    state: ContractState
