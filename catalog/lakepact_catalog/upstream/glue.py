"""An upstream catalog in AWS Glue, as Java's `GlueCatalog` keeps it."""

import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from lakepact_catalog.upstream import pointer_rules
from lakepact_catalog.upstream.catalogs import Pointer, PointerSwap, UpstreamFeatures
from lakepact_catalog.upstream.glue_api import (
    GlueApi,
    GlueEntityExistsError,
    GlueEntityMissingError,
    GlueVersionError,
)
from lakepact_catalog.upstream.metastore_entries import (
    METADATA_LOCATION,
    PREVIOUS_METADATA_LOCATION,
    TABLE_TYPE,
    hive_type,
)
from lakepact_common.errors import (
    BadRequestError,
    CatalogError,
    ConcurrentModificationError,
    OutcomeUnknownError,
    UnavailableError,
)
from lakepact_common.json_types import Json
from lakepact_common.names import Identifier, format_name, quote
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table

_NEW_NAME = re.compile(r"[a-z0-9_]+")  # Java's GlueCatalog opens no other, unless it is told to
_DATABASE_FIELDS = {"comment": "Description", "location": "LocationUri"}
_LOCATION_PROPERTIES = (
    "write.data.path",
    "write.metadata.path",
    "write.object-storage.path",
    "write.folder-storage.path",
)
_FENCED = "LAKEPACT_REMOVING"  # a `table_type` that no Iceberg client opens
_CLEANUP_PAUSES = (0.2, 1.0, 0.0)


class GlueUpstream:
    features = UpstreamFeatures(views=False, transactions=False, nested_namespaces=False)

    def __init__(self, options: Mapping[str, str]) -> None:
        self._api = GlueApi(options)

    def list_namespaces(self, parent: Identifier) -> Iterator[Identifier]:
        if parent:
            self._database(parent)
            return iter(())
        try:
            return iter(
                [(database["Name"],) for database in self._api.pages("get_databases", "DatabaseList")]
            )
        except GlueEntityMissingError:
            raise UnavailableError("Glue has no catalog with the id in upstream.catalog-id") from None

    def load_namespace(self, name: Identifier) -> dict[str, str]:
        database = self._database(name)
        fields = {key: database[field] for key, field in _DATABASE_FIELDS.items() if database.get(field)}
        return {**database.get("Parameters", {}), **fields}

    def create_namespace(self, name: Identifier, properties: Mapping[str, str]) -> None:
        if len(name) != 1:
            raise BadRequestError(f"Glue has no nested namespaces: {format_name(name)}")
        _check_new_name(name[0], 252)
        try:
            self._api.write(
                "create_database", DatabaseInput=_with_properties({"Name": name[0]}, properties, ())
            )
        except GlueEntityExistsError:
            raise pointer_rules.namespace_taken(name) from None
        except (GlueEntityMissingError, GlueVersionError):
            raise UnavailableError(f"Glue did not create the database {name[0]}") from None

    def update_namespace(
        self, name: Identifier, updates: Mapping[str, str], removals: Collection[str]
    ) -> None:
        database = _with_properties(
            self._api.input_from("DatabaseInput", self._database(name)), updates, removals
        )
        with _in_database(name):
            self._api.write("update_database", Name=name[0], DatabaseInput=database)

    def drop_namespace(self, name: Identifier) -> None:
        """DeleteDatabase would also delete every table and function in it, so those are looked for first."""
        with _in_database(name):
            tables = self._api.pages("get_tables", "TableList", DatabaseName=name[0])
            functions = self._api.pages(
                "get_user_defined_functions", "UserDefinedFunctions", DatabaseName=name[0], Pattern=".*"
            )
            if any(functions) or any(tables):
                raise pointer_rules.namespace_not_empty(name)
            self._api.write("delete_database", Name=name[0])

    def list_pointers(self, namespace: Identifier) -> Iterator[Pointer]:
        with _in_database(namespace):
            entries = self._api.pages("get_tables", "TableList", DatabaseName=namespace[0])
            pointers = [_pointer((*namespace, entry["Name"]), entry) for entry in entries]
        return filter(None, pointers)

    def load_pointer(self, name: Identifier) -> Pointer | None:
        entry = self._entry(name)
        return _pointer(name, entry) if entry else None

    def add(self, name: Identifier, file: MetadataFile) -> None:
        if file.table.is_view:
            raise BadRequestError("Glue does not hold Iceberg views")
        self._create(name, _describe({"Name": name[-1]}, file))

    def swap(self, swaps: Sequence[PointerSwap]) -> None:
        if len(swaps) > 1:
            raise BadRequestError("Glue cannot commit to several tables at once")
        for swap in swaps:
            entry = self._require(swap.name, swap.expected_location)
            table_input = _describe(self._api.input_from("TableInput", entry), swap.file)
            table_input["Parameters"][PREVIOUS_METADATA_LOCATION] = swap.expected_location
            self._update(swap.name, table_input, entry["VersionId"])

    def rename(self, pointer: Pointer, new_name: Identifier) -> None:
        """Glue cannot rename. The old entry is fenced before it is copied, so only one name ever takes commits."""
        self._database(new_name[:-1])
        _check_new_name(new_name[-1], 255)
        entry = self._require(pointer.name, None)
        if self._entry(new_name):
            raise pointer_rules.name_taken(new_name)
        with self._fenced(pointer.name, entry):
            self._create(new_name, self._api.input_from("TableInput", entry) | {"Name": new_name[-1]})
        try:
            self._delete(pointer.name)
        except CatalogError as error:
            raise OutcomeUnknownError(
                f"The table is now {format_name(new_name)}, but Glue may still have its old entry: {error.message}"
            ) from None

    def remove(self, pointer: Pointer) -> None:
        with self._fenced(pointer.name, self._require(pointer.name, pointer.metadata_location)):
            self._delete(pointer.name)

    def close(self) -> None:
        self._api.close()

    def _database(self, name: Identifier) -> Json:
        with _in_database(name):
            return _member(self._api.read("get_database", Name=name[0]), "Database")

    def _entry(self, name: Identifier) -> Json | None:
        if len(name) != 2 or not all(map(_may_exist, name)):
            return None
        try:
            return _member(self._api.read("get_table", DatabaseName=name[0], Name=name[1]), "Table")
        except GlueEntityMissingError:
            return None

    def _require(self, name: Identifier, location: str | None) -> Json:
        entry = self._entry(name) or {}
        pointer = _pointer(name, entry)
        if pointer is None or location not in (None, pointer.metadata_location):
            raise pointer_rules.pointer_moved(name)
        if not entry.get("VersionId"):
            raise UnavailableError(
                f"Glue gave no VersionId for {format_name(name)}, so it cannot be changed safely"
            )
        return entry

    def _create(self, name: Identifier, table_input: Json) -> None:
        _check_new_name(name[-1], 255)
        with _in_database(name[:-1]):
            try:
                self._api.write("create_table", DatabaseName=name[0], TableInput=table_input)
            except GlueEntityExistsError:
                raise pointer_rules.name_taken(name) from None

    def _update(self, name: Identifier, table_input: Json, version: str) -> None:
        try:
            self._api.write(
                "update_table",
                DatabaseName=name[0],
                TableInput=table_input,
                VersionId=version,
                SkipArchive=True,
            )
        except (GlueEntityExistsError, GlueEntityMissingError, GlueVersionError):
            raise pointer_rules.pointer_moved(name) from None

    def _delete(self, name: Identifier) -> None:
        try:
            with suppress(GlueEntityMissingError):
                self._api.write("delete_table", DatabaseName=name[0], Name=name[1])
        except GlueVersionError:
            raise UnavailableError(f"Glue is busy with another change to {format_name(name)}") from None

    @contextmanager
    def _fenced(self, name: Identifier, entry: Json) -> Iterator[None]:
        """Closes a table to commits, because DeleteTable takes no condition. It reopens if the block is refused.

        A writer that has read the entry fails on its version, and a later one finds no Iceberg table. The location
        moves to another parameter, since Java compares nothing else once it has loaded the table.
        """
        original = self._api.input_from("TableInput", entry)
        parameters = original["Parameters"] | {TABLE_TYPE: _FENCED}
        parameters["lakepact.metadata_location"] = parameters.pop(METADATA_LOCATION)
        try:
            self._update(name, original | {"Parameters": parameters}, entry["VersionId"])
        except OutcomeUnknownError:
            self._reopen(name, original, parameters)
            raise
        try:
            yield
        except OutcomeUnknownError as error:
            # The request may still arrive, and would then delete or fork whatever is committed after reopening.
            raise _left_fenced(name, error.message) from None
        except CatalogError:
            self._reopen(name, original, parameters)
            raise

    def _reopen(self, name: Identifier, original: Json, fenced_parameters: Json) -> None:
        for pause in _CLEANUP_PAUSES:
            with suppress(CatalogError, ConcurrentModificationError):
                entry = self._entry(name)
                if entry and entry.get("Parameters") == fenced_parameters:
                    self._update(name, original, entry["VersionId"])
                return
            time.sleep(pause)
        raise _left_fenced(name, "Glue failed midway")


@contextmanager
def _in_database(name: Identifier) -> Iterator[None]:
    if len(name) != 1 or not _may_exist(name[0]):
        raise pointer_rules.no_such_namespace(name)
    try:
        yield
    except GlueEntityMissingError:
        raise pointer_rules.no_such_namespace(name) from None
    except (GlueEntityExistsError, GlueVersionError):
        raise UnavailableError(f"Glue is busy with another change in {name[0]}") from None


def _left_fenced(name: Identifier, cause: str) -> OutcomeUnknownError:
    return OutcomeUnknownError(
        f"{cause}. If Glue still has {format_name(name)} with the table_type {_FENCED}, its parameter "
        "lakepact.metadata_location names the file from which to register the table again."
    )


def _member(reply: Json, key: str) -> Json:
    if key not in reply:
        raise UnavailableError(f"Glue's answer has no {key}")
    return dict(reply[key])


def _may_exist(name: str) -> bool:
    """Glue folds names to lower case. Another spelling must not reach the entry under a second name."""
    return name == name.lower() and 0 < len(name.encode()) <= 255 and name.isprintable()


def _check_new_name(name: str, limit: int) -> None:
    if not _NEW_NAME.fullmatch(name) or len(name) > limit:
        raise BadRequestError(
            f"A name in Glue has up to {limit} lower-case letters, digits and underscores, unlike {quote(name[:300])}"
        )


def _pointer(name: Identifier, entry: Json) -> Pointer | None:
    parameters = entry.get("Parameters", {})
    if parameters.get(TABLE_TYPE, "").upper() != "ICEBERG" or not parameters.get(METADATA_LOCATION):
        return None
    return Pointer(name, "table", parameters[METADATA_LOCATION])


def _with_properties(database: Json, updates: Mapping[str, str], removals: Collection[str]) -> Json:
    parameters = {key: value for key, value in database.get("Parameters", {}).items() if key not in removals}
    database = database | {"Parameters": parameters}
    for key in _DATABASE_FIELDS.keys() & removals:
        database.pop(_DATABASE_FIELDS[key], None)
    for key, value in updates.items():
        if key in _DATABASE_FIELDS:
            database[_DATABASE_FIELDS[key]] = value
        else:
            parameters[key] = value
    return database


def _describe(table_input: Json, file: MetadataFile) -> Json:
    """Returns the entry as it should be for a metadata file, with whatever else it had."""
    properties = file.table.properties
    descriptor = table_input.get("StorageDescriptor", {})
    described = table_input | {
        "TableType": "EXTERNAL_TABLE",
        "Parameters": table_input.get("Parameters", {})
        | {TABLE_TYPE: "ICEBERG", METADATA_LOCATION: file.location},
        "StorageDescriptor": descriptor
        | {
            "Location": file.table.metadata["location"],
            "AdditionalLocations": sorted(
                {properties[key] for key in _LOCATION_PROPERTIES if key in properties}
            ),
            "Columns": _columns(file.table, descriptor.get("Columns", [])),
        },
    }
    if "comment" in properties:
        described["Description"] = properties["comment"][:2048]
    return described


def _columns(table: Table, existing: list[Json]) -> list[Json]:
    """Lists the current columns and then the former ones, as Java does."""
    comments = {column["Name"]: column["Comment"] for column in reversed(existing) if column.get("Comment")}
    columns: dict[str, Json] = {}
    for schema in (table.schema, *table.metadata["schemas"]):
        for field in schema["fields"]:
            if field["name"] in columns:
                continue
            column = columns[field["name"]] = {
                "Name": field["name"],
                "Type": hive_type(field["type"], {}),
                "Parameters": {
                    "iceberg.field.id": str(field["id"]),
                    "iceberg.field.optional": str(not field["required"]).lower(),
                    "iceberg.field.current": str(schema is table.schema).lower(),
                },
            }
            if comment := field.get("doc") or comments.get(field["name"]):
                column["Comment"] = " ".join(comment.split())[:255]  # Glue takes one line, of this length
    return list(columns.values())
