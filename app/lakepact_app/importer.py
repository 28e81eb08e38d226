"""Imports another catalog's tables and views, without copying their data.

It keeps no state. Each item is compared with Lakepact's copy, so a second run resumes and picks up later changes.
"""

from collections.abc import Iterator
from typing import Any

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import NoSuchNamespaceError
from pyiceberg.table import Table

from lakepact.client import Client
from lakepact.errors import LakepactError
from lakepact_app import transfer
from lakepact_app.import_roots import ImportRoots
from lakepact_app.transfer import TransferItem, TransferOutcome, TransferResult
from lakepact_catalog.store.reservations import PATH_PROPERTIES
from lakepact_common.names import Identifier, format_name


class Importer:
    def __init__(self, source: Catalog, client: Client, roots: ImportRoots, dry_run: bool) -> None:
        self._source = source
        self._client = client
        self._roots = roots
        self._dry_run = dry_run
        self.listing_failures: list[TransferOutcome] = []

    def list_items(self, namespaces: list[Identifier]) -> list[TransferItem]:
        """Lists everything under some namespaces, or under all. A namespace comes before its contents."""
        items, self.listing_failures = transfer.list_items(
            namespaces or self._source.list_namespaces(), self._list_contents
        )
        return items

    def run(self, items: list[TransferItem]) -> Iterator[TransferOutcome]:
        return transfer.run(items, self._import)

    def _list_contents(self, namespace: Identifier) -> Iterator[TransferItem]:
        yield from (TransferItem("table", name) for name in self._source.list_tables(namespace))
        yield from (TransferItem("view", name) for name in self._list_views(namespace))
        yield from (TransferItem("namespace", name) for name in self._source.list_namespaces(namespace))

    def _list_views(self, namespace: Identifier) -> list[Identifier]:
        if not isinstance(self._source, RestCatalog):  # PyIceberg supports views only in REST catalogs
            return []
        try:
            return list(self._source.list_views(namespace))
        except (NotImplementedError, NoSuchNamespaceError):
            return []

    def _import(self, item: TransferItem) -> TransferOutcome:
        importers = {
            "namespace": self._import_namespace,
            "table": self._import_table,
            "view": self._import_view,
        }
        return transfer.outcome(item, importers[item.kind](item.name))

    def _import_namespace(self, name: Identifier) -> TransferResult:
        if self._load_existing(transfer.path(name)):
            return "unchanged"
        properties = transfer.portable_properties(self._source.load_namespace_properties(name))
        self._post(body={"namespace": name, "properties": properties})
        return "created"

    def _import_table(self, name: Identifier) -> TransferResult:
        source = self._source.load_table(name)
        namespace = transfer.path(name[:-1])
        if existing := self._load_existing(namespace, "tables", name[-1]):
            earlier_files = transfer.earlier_files(existing["metadata"])
            if source.metadata_location in (existing["metadata-location"], *earlier_files):
                return "unchanged"
            source_is_ahead = any(
                entry.metadata_file == existing["metadata-location"] for entry in source.metadata.metadata_log
            )
            if not (source_is_ahead or self._is_unchanged_since_import(name)):
                raise LakepactError(
                    "The table has changed both here and in the source, so it was not updated."
                )
        body = {"name": name[-1], "metadata-location": source.metadata_location, "overwrite": bool(existing)}
        try:
            if self._dry_run:
                self._check_registration(source)
            self._post(namespace, "register", body=body)
        except LakepactError as error:
            if error.status == 400 and (advice := self._roots.advice(_locations(source))):
                raise LakepactError(f"{error}. {advice}") from None
            raise
        return "updated" if existing else "created"

    def _check_registration(self, table: Table) -> None:
        """The server cannot read under a root that a dry run has not added, so such a table is checked here."""
        if not self._roots.any_is_new(_locations(table)):
            body = {"metadata_location": table.metadata_location}
            self._client.within("POST", "registrations", "check", body=body)
        elif self._roots.advice(_locations(table)):
            raise LakepactError("Some of its files are outside the warehouse", 400)

    def _is_unchanged_since_import(self, name: Identifier) -> bool:
        latest = self._client.tables.history(format_name(name), limit=1)
        return bool(latest) and latest[0].action == "registered"

    def _import_view(self, name: Identifier) -> TransferResult:
        """Copies a view's current definition, because PyIceberg does not expose its metadata file's location."""
        source = self._source.load_view(name)
        namespace = transfer.path(name[:-1])
        schema = source.schema().model_dump(mode="json")
        source_version = source.current_version().model_dump(mode="json")
        if (existing := self._load_existing(namespace, "views", name[-1])) is None:
            body = {
                "name": name[-1],
                "schema": schema,
                "view-version": source_version,
                "properties": source.properties,
            }
            self._post(namespace, "views", body=body)
            return "created"
        metadata = existing["metadata"]
        current = next(
            version
            for version in metadata["versions"]
            if version["version-id"] == metadata["current-version-id"]
        )
        if (
            current["representations"] == source_version["representations"]
            or current["timestamp-ms"] > source_version["timestamp-ms"]
        ):
            return "unchanged"
        updates = [
            {"action": "add-schema", "schema": schema},
            {"action": "add-view-version", "view-version": source_version | {"schema-id": -1}},
            {"action": "set-current-view-version", "view-version-id": -1},
        ]
        self._post(namespace, "views", name[-1], body={"updates": updates})
        return "updated"

    def _load_existing(self, *parts: str) -> Any:
        """Returns Lakepact's copy of a namespace, table or view, or `None`."""
        try:
            return transfer.load(self._client, *parts)
        except LakepactError as error:
            if error.status != 404:
                raise
            return None

    def _post(self, *parts: str, body: dict[str, Any]) -> None:
        if not self._dry_run:
            self._client.iceberg("POST", "namespaces", *parts, body=body)


def _locations(table: Table) -> list[str]:
    paths = [table.properties[key] for key in PATH_PROPERTIES if key in table.properties]
    return [table.location(), *paths, table.metadata_location.rpartition("/")[0]]
