"""Imports another catalog's tables and views, without copying their data.

It keeps no state. Each item is compared with Lakepact's copy, so a second run resumes and picks up later changes.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import NoSuchNamespaceError
from pyiceberg.table import Table

from lakepact.client import Client
from lakepact.errors import LakepactError, Unreachable
from lakepact_app.import_roots import ImportRoots
from lakepact_catalog.store.reservations import PATH_PROPERTIES
from lakepact_common.names import Identifier, format_name

_THREADS = 4
_NAMESPACE_SEPARATOR = "\x1f"  # joins a namespace's levels in an Iceberg REST path

ItemKind = Literal["namespace", "table", "view"]
ImportResult = Literal["created", "updated", "unchanged", "failed"]


@dataclass(frozen=True, slots=True)
class ImportItem:
    kind: ItemKind
    name: Identifier


@dataclass(frozen=True, slots=True)
class ImportOutcome:
    kind: ItemKind
    name: str
    result: ImportResult
    reason: str = ""


class Importer:
    def __init__(self, source: Catalog, client: Client, roots: ImportRoots, dry_run: bool) -> None:
        self._source = source
        self._client = client
        self._roots = roots
        self._dry_run = dry_run
        self.listing_failures: list[ImportOutcome] = []

    def list_items(self, roots: list[Identifier]) -> list[ImportItem]:
        """Lists everything under some namespaces, or under all. A namespace comes before its contents."""
        namespaces = roots or list(self._source.list_namespaces())
        items = []
        for namespace in namespaces:  # the loop appends the child namespaces
            items.append(ImportItem("namespace", namespace))
            try:
                items += [ImportItem("table", name) for name in self._source.list_tables(namespace)]
                items += [ImportItem("view", name) for name in self._list_views(namespace)]
                namespaces += [
                    child
                    for child in self._source.list_namespaces(namespace)
                    if len(child) > len(namespace) and child not in namespaces
                ]
            except Exception as error:  # each kind of catalog has its own exceptions
                self.listing_failures.append(_failure(ImportItem("namespace", namespace), error))
        return items

    def run(self, items: list[ImportItem]) -> Iterator[ImportOutcome]:
        """Imports the namespaces in order, then the tables and views in parallel."""
        yield from map(self._import, (item for item in items if item.kind == "namespace"))
        pool = ThreadPoolExecutor(_THREADS)
        try:
            yield from pool.map(self._import, (item for item in items if item.kind != "namespace"))
        finally:
            pool.shutdown(cancel_futures=True)

    def _list_views(self, namespace: Identifier) -> list[Identifier]:
        if not isinstance(self._source, RestCatalog):  # PyIceberg supports views only in REST catalogs
            return []
        try:
            return list(self._source.list_views(namespace))
        except (NotImplementedError, NoSuchNamespaceError):
            return []

    def _import(self, item: ImportItem) -> ImportOutcome:
        importers = {
            "namespace": self._import_namespace,
            "table": self._import_table,
            "view": self._import_view,
        }
        try:
            return ImportOutcome(item.kind, format_name(item.name), importers[item.kind](item.name))
        except Exception as error:
            if isinstance(error, Unreachable) and not error.status:  # the server itself is down
                raise
            return _failure(item, error)

    def _import_namespace(self, name: Identifier) -> ImportResult:
        if self._load_existing(_NAMESPACE_SEPARATOR.join(name)):
            return "unchanged"
        properties = {
            key: value
            for key, value in self._source.load_namespace_properties(name).items()
            if key not in ("location", "exists")
        }
        self._post(body={"namespace": name, "properties": properties})
        return "created"

    def _import_table(self, name: Identifier) -> ImportResult:
        source = self._source.load_table(name)
        namespace = _NAMESPACE_SEPARATOR.join(name[:-1])
        if existing := self._load_existing(namespace, "tables", name[-1]):
            earlier_files = [entry["metadata-file"] for entry in existing["metadata"].get("metadata-log", ())]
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

    def _import_view(self, name: Identifier) -> ImportResult:
        """Copies a view's current definition, because PyIceberg does not expose its metadata file's location."""
        source = self._source.load_view(name)
        namespace = _NAMESPACE_SEPARATOR.join(name[:-1])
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
            return self._client.iceberg("GET", "namespaces", *parts, snapshots="refs")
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


def _failure(item: ImportItem, error: Exception) -> ImportOutcome:
    message = str(error).partition("\n")[0][:1000]
    reason = message if isinstance(error, LakepactError) else f"{type(error).__name__}: {message}"
    return ImportOutcome(item.kind, format_name(item.name), "failed", reason)
