"""Exports tables and views to another catalog, without copying their data.

It keeps no state. Each item is compared with the target's copy, so a second run resumes and picks up later changes.
"""

from collections.abc import Iterator
from typing import Any

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import NoSuchTableError, NoSuchViewError
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.view.metadata import ViewMetadata, ViewVersion

from lakepact.client import Client
from lakepact.errors import LakepactError
from lakepact_app import export_target, transfer
from lakepact_app.transfer import ItemKind, TransferItem, TransferOutcome, TransferResult
from lakepact_catalog.model.identifiers import is_system
from lakepact_common.errors import UnsupportedError
from lakepact_common.lazy import lazy
from lakepact_common.names import Identifier, fold_path, format_name, parse_name

_UNREGISTER_ATTEMPTS = 10
_ASSET_KINDS: dict[str, ItemKind] = {"generic": "generic table", "volume": "volume"}
_NO_VIEWS = "The target does not support views through PyIceberg."
_HANDED_BACK = "The target has it, and the upstream catalog owns it, so Lakepact has nothing to hand over."


class _HandedBackError(Exception):
    """The table is in a namespace that was taken over, but has returned to the gateway's upstream catalog."""


class Exporter:
    def __init__(self, client: Client, target: Catalog, dry_run: bool, unregister: bool) -> None:
        self._client = client
        self._target = target
        self._dry_run = dry_run
        self._unregister = unregister
        self.listing_failures: list[TransferOutcome] = []
        self.unregistered: list[str] = []  # in a dry run, the tables that would be

    def list_items(self, chosen: list[Identifier]) -> list[TransferItem]:
        """Lists everything under some namespaces, or under all. A namespace comes before its contents."""
        self._check_target_is_another()
        if any(map(is_system, chosen)):
            raise LakepactError("The system namespace belongs to the catalog itself, and cannot be exported.")
        # The stored spelling, because a target may tell upper from lower case.
        tops = sorted(tuple(transfer.load(self._client, transfer.path(name))["namespace"]) for name in chosen)
        tops = tops or [name for name in self._child_namespaces(()) if not is_system(name)]
        items, self.listing_failures = transfer.list_items(tops, self._list_contents)
        parents = [TransferItem("namespace", name[:depth]) for name in tops for depth in range(1, len(name))]
        namespaces = {item.name for item in items if item.kind == "namespace"}
        assets = [asset for asset in self._list_assets() if asset.name[:-1] in namespaces]
        return list(dict.fromkeys([*parents, *items, *assets]))

    def run(self, items: list[TransferItem]) -> Iterator[TransferOutcome]:
        return transfer.run(items, self._export)

    def _check_target_is_another(self) -> None:
        if isinstance(self._target, RestCatalog):
            own = f"{self._client.url}/catalog/v1/{self._client.warehouse}/"
            if self._target.url("").lower() == own.lower():
                raise LakepactError("The target is the warehouse that is being exported.")

    def _child_namespaces(self, parent: Identifier) -> list[Identifier]:
        reply = self._client.iceberg("GET", "namespaces", parent=transfer.path(parent) or None)
        return list(map(tuple, reply["namespaces"]))

    def _list_contents(self, namespace: Identifier) -> Iterator[TransferItem]:
        kinds: tuple[ItemKind, ...] = ("table", "view")
        for kind in kinds:
            reply = self._client.iceberg("GET", "namespaces", transfer.path(namespace), f"{kind}s")
            yield from (TransferItem(kind, (*namespace, entry["name"])) for entry in reply["identifiers"])
        yield from (TransferItem("namespace", child) for child in self._child_namespaces(namespace))

    def _list_assets(self) -> list[TransferItem]:
        return [
            TransferItem(_ASSET_KINDS[table.kind], parse_name(table.name))
            for table in self._client.tables.search()
            if table.kind in _ASSET_KINDS
        ]

    def _export(self, item: TransferItem) -> TransferOutcome:
        match item.kind:
            case "namespace":
                return transfer.outcome(item, self._export_namespace(item.name))
            case "table":
                try:
                    return transfer.outcome(item, self._export_table(item.name))
                except _HandedBackError:
                    return transfer.outcome(item, "skipped", _HANDED_BACK)
            case "view":
                try:
                    return transfer.outcome(item, self._export_view(item.name))
                except NotImplementedError:
                    return transfer.outcome(item, "skipped", _NO_VIEWS)
            case _:
                return transfer.outcome(item, "skipped", "Only Iceberg tables and views can be exported.")

    def _export_namespace(self, name: Identifier) -> TransferResult:
        if self._target.namespace_exists(name):
            return "unchanged"
        if not self._dry_run:
            properties = transfer.load(self._client, transfer.path(name))["properties"]
            self._target.create_namespace(name, transfer.portable_properties(properties))
        return "created"

    def _export_table(self, name: Identifier) -> TransferResult:
        if self._unregister and self._is_upstreams(name):
            raise LakepactError(
                "The upstream catalog owns the table, so Lakepact cannot hand it over. "
                "Take it over first: lakepact gateway take-over NAMESPACE"
            )
        source = self._load_table(name)
        result = self._update_target(name, source)
        if not self._unregister:
            return result
        if not self._dry_run and self._hand_over(name, source) and result == "unchanged":
            result = "updated"
        self.unregistered.append(format_name(name))
        return result

    def _is_upstreams(self, name: Identifier) -> bool:
        return self._taken_over is not None and not any(
            fold_path(name[:length]) in self._taken_over for length in range(1, len(name))
        )

    @lazy
    def _taken_over(self) -> set[Identifier] | None:
        """The namespaces that Lakepact has taken over, or None if the warehouse is no gateway."""
        try:
            return {fold_path(parse_name(name)) for name in self._client.gateway.status(limit=1).taken_over}
        except LakepactError as error:
            if error.status in (400, 404):  # an older server lacks the route
                return None
            raise

    def _load_table(self, name: Identifier) -> Any:
        return transfer.load(self._client, transfer.path(name[:-1]), "tables", name[-1])

    def _update_target(self, name: Identifier, source: Any) -> TransferResult:
        """Makes the target hold every commit of `source`, which is Lakepact's reply for the table."""
        location = source["metadata-location"]
        try:
            copy = self._target.load_table(name)
        except NoSuchTableError:
            if not self._dry_run:
                self._target.register_table(name, location)
            return "created"
        if location in (
            copy.metadata_location,
            *(entry.metadata_file for entry in copy.metadata.metadata_log),
        ):
            return "unchanged"
        if not self._is_ancestor(name, copy, source):
            if str(copy.metadata.table_uuid) != source["metadata"]["table-uuid"]:
                raise LakepactError("The target has a different table of this name, so it was not exported.")
            raise LakepactError("The table has changed both here and in the target, so it was not updated.")
        if not self._dry_run:
            export_target.move_pointer(self._target, name, copy.metadata_location, location)
        return "updated"

    def _is_ancestor(self, name: Identifier, copy: Table, source: Any) -> bool:
        """A metadata log is cut short, at 100 files by default. Lakepact's history reaches further back."""
        if copy.metadata_location in transfer.earlier_files(source["metadata"]):
            return True
        history = [entry.metadata_location for entry in self._client.tables.history(format_name(name))]
        location = source["metadata-location"]
        return location in history and copy.metadata_location in history[history.index(location) :]

    def _hand_over(self, name: Identifier, exported: Any) -> bool:
        """Unregisters a table that the target has. Returns whether later commits were exported first.

        Lakepact unregisters the table only if it is still at the exported file, so no crash can lose a commit.
        """
        has_moved = False
        for _ in range(_UNREGISTER_ATTEMPTS):
            if final := self._try_unregister(name, exported["metadata-location"]):
                return self._confirm(name, final) or has_moved
            exported = self._load_table(name)
            has_moved |= self._update_target(name, exported) != "unchanged"
        raise LakepactError(
            "The table was exported, but it is still in Lakepact too, because commits keep arriving. "
            "Stop its writers, and run the export again."
        )

    def _try_unregister(self, name: Identifier, location: str) -> Any:
        """Returns the table's final state, or `None` if it has moved past `location`."""
        route = ("namespaces", transfer.path(name[:-1]), "tables", name[-1], "unregister")
        try:
            return self._client.iceberg("POST", *route, expectedMetadataLocation=location)
        except LakepactError as error:
            if error.status == 409 and self._load_table(name)["metadata-location"] != location:
                return None
            if error.body.get("type") == UnsupportedError.kind:
                raise _HandedBackError from None
            if not 400 <= error.status < 500:  # it may have been unregistered
                raise
            if violations := error.body.get("violations"):
                contracts = ", ".join(sorted({violation["contract"] for violation in violations}))
                cause = (
                    f"a contract refuses to let it go: {contracts}. "
                    "End it with `lakepact contract terminate`, and run the export again once it is retired."
                )
            else:
                cause = f"it could not be unregistered. {transfer.describe(error)}"
            raise LakepactError(
                f"The table was exported, but it is still in Lakepact too, because {cause}"
            ) from None

    def _confirm(self, name: Identifier, final: Any) -> bool:
        """Checks the target against the unregister's reply, because an older server unregisters unconditionally."""
        try:
            result = self._update_target(name, final)
        except Exception as error:
            raise LakepactError(
                "The table was unregistered, but the target may lack its last commits. Its final metadata file is "
                f"{final['metadata-location']}, which either catalog can register. {transfer.describe(error)}"
            ) from None
        if result == "created":
            raise LakepactError(
                "Unregistering the table removed it from the target too, so it was registered again. "
                "The target seems to be the catalog that is being exported."
            )
        return result == "updated"

    def _export_view(self, name: Identifier) -> TransferResult:
        """Copies a view's current definition. PyIceberg supports views only in REST catalogs."""
        if not isinstance(self._target, RestCatalog):
            raise NotImplementedError
        reply = transfer.load(self._client, transfer.path(name[:-1]), "views", name[-1])
        source = ViewMetadata.model_validate(reply["metadata"])
        current = next(
            version for version in source.versions if version.version_id == source.current_version_id
        )
        schema = next(schema for schema in source.schemas if schema.schema_id == current.schema_id)
        properties = {key: value for key, value in source.properties.items() if key != "write.metadata.path"}
        try:
            copy = self._target.load_view(name)
        except NoSuchViewError:
            self._create_view(name, schema, current, properties)
            return "created"
        if any(version.representations == current.representations for version in copy.versions):
            return "unchanged"
        if all(
            version.representations != copy.current_version().representations for version in source.versions
        ):
            raise LakepactError("The view has changed both here and in the target, so it was not updated.")
        if not self._dry_run:
            self._target.drop_view(name)  # PyIceberg cannot replace a view
            try:
                self._create_view(name, schema, current, properties)
            except Exception:
                self._create_view(name, copy.schema(), copy.current_version(), copy.properties)
                raise
        return "updated"

    def _create_view(
        self, name: Identifier, schema: Schema, version: ViewVersion, properties: dict[str, str]
    ) -> None:
        if not self._dry_run:
            first = version.model_copy(update={"version_id": 1, "schema_id": 0})
            self._target.create_view(name, schema, first, properties=properties)
