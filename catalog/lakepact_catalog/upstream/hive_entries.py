"""Describes Iceberg tables, views and namespaces in the Hive Metastore's structures, as Java's `HiveCatalog` does."""

import time
from collections.abc import Collection, Mapping
from typing import Any

import orjson

from lakepact_catalog.upstream.catalogs import Pointer
from lakepact_catalog.upstream.hive_api import thrift_types
from lakepact_catalog.upstream.metastore_entries import (
    METADATA_LOCATION,
    PREVIOUS_METADATA_LOCATION,
    TABLE_TYPE,
    hive_type,
)
from lakepact_common.errors import BadRequestError
from lakepact_common.names import Identifier
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Table

_VIEW = "VIRTUAL_VIEW"
_TABLE_OWNER = "hive.metastore.table.owner"
_DATABASE_OWNER = "hive.metastore.database.owner"
_DATABASE_OWNER_TYPE = "hive.metastore.database.owner-type"
_MAX_PARAMETER_LENGTH = 32672
_MAX_COMMENT_LENGTH = 256
# Java calls a variant `unknown`, which the metastore refuses.
_TYPES = {"timestamptz": "timestamp with local time zone", "variant": "binary", "unknown": "void"}
_STATISTICS = {"total-data-files": "numFiles", "total-records": "numRows", "total-files-size": "totalSize"}
# These decide whether the metastore itself moves or deletes files, so no table property may set them.
_RESERVED = (_TABLE_OWNER, "external", "translated_to_external", "transactional")
# A swap does not say which properties it removes. Parameters with these prefixes can only have come from one.
_PROPERTY_PREFIXES = (
    "commit.",
    "compatibility.",
    "engine.hive.",
    "history.",
    "read.",
    "schema.name-mapping.",
    "write.",
)
_DERIVED = (
    "COLUMN_STATS_ACCURATE",
    "current-schema",
    "current-snapshot-id",
    "current-snapshot-summary",
    "current-snapshot-timestamp-ms",
    "default-partition-spec",
    "default-sort-order",
    "storage_handler",
)
_STORAGE_HANDLER = "org.apache.iceberg.mr.hive.HiveIcebergStorageHandler"
_HIVE_FORMATS = (
    "org.apache.iceberg.mr.hive.HiveIcebergInputFormat",
    "org.apache.iceberg.mr.hive.HiveIcebergOutputFormat",
    "org.apache.iceberg.mr.hive.HiveIcebergSerDe",
)
_PLACEHOLDER_FORMATS = (
    "org.apache.hadoop.mapred.FileInputFormat",
    "org.apache.hadoop.mapred.FileOutputFormat",
    "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
)


def pointer_of(entry: Any) -> Pointer | None:
    parameters = entry.parameters or {}
    name = (entry.dbName, entry.tableName)
    table_type = parameters.get(TABLE_TYPE, "").upper()
    location = parameters.get(METADATA_LOCATION)
    if location and table_type == "ICEBERG":
        return Pointer(name, "table", location)
    if location and table_type == "ICEBERG-VIEW" and entry.tableType == _VIEW:
        return Pointer(name, "view", location)
    return None


def moves_when_renamed(entry: Any) -> bool:
    """The metastore moves the directory of a table that it manages, or that was created as such."""
    is_external = entry.parameters.get("EXTERNAL", "").upper() == "TRUE"
    was_managed = entry.parameters.get("TRANSLATED_TO_EXTERNAL", "").upper() == "TRUE"
    return bool(entry.tableType != _VIEW and (was_managed or not is_external))


def new_entry(name: Identifier, file: MetadataFile, user: str) -> Any:
    now = int(time.time())
    entry = thrift_types().Table(
        dbName=name[0],
        tableName=name[1],
        owner=file.table.properties.get(_TABLE_OWNER, user),
        createTime=now,
        lastAccessTime=now,
        retention=2**31 - 1,
        partitionKeys=[],
        parameters={} if file.table.is_view else {"EXTERNAL": "TRUE"},
        tableType=_VIEW if file.table.is_view else "EXTERNAL_TABLE",
    )
    point_at(entry, file)
    return entry


def point_at(entry: Any, file: MetadataFile) -> None:
    """Makes an entry describe a metadata file. Parameters that others have set on it are kept."""
    table = file.table
    if "encryption.key-id" in entry.parameters or "encryption.key-id" in table.properties:
        # Java checks such a table against a hash of its own serialization of the metadata.
        raise BadRequestError("Lakepact cannot commit to an encrypted table in a Hive Metastore")
    # Java falls back on a setting of the client. Here, a table that Hive can query stays so.
    had_handler = entry.parameters.get("storage_handler") == _STORAGE_HANDLER
    for_hive = (
        not table.is_view and table.properties.get("engine.hive.enabled", str(had_handler)).lower() == "true"
    )
    parameters = {
        key: value for key, value in entry.parameters.items() if not key.startswith(_PROPERTY_PREFIXES)
    }
    for key, value in table.properties.items():
        if key.lower() not in _RESERVED:
            parameters["external.table.purge" if key == "gc.enabled" and not table.is_view else key] = value
    for key in _DERIVED:
        parameters.pop(key, None)
    if previous := entry.parameters.get(METADATA_LOCATION):
        parameters[PREVIOUS_METADATA_LOCATION] = previous
    parameters |= {"uuid": table.uuid, METADATA_LOCATION: file.location} | _as_json(
        "current-schema", table.schema
    )
    if table.is_view:
        parameters[TABLE_TYPE] = "ICEBERG-VIEW"
        entry.viewOriginalText = entry.viewExpandedText = _view_sql(table)
    else:
        parameters |= _table_parameters(table)
    if for_hive:
        parameters["storage_handler"] = _STORAGE_HANDLER
    entry.parameters = parameters
    entry.sd = _storage_descriptor(table, for_hive)


def namespace_properties(database: Any) -> dict[str, str]:
    fields = {
        "location": database.locationUri,
        "comment": database.description,
        _DATABASE_OWNER: database.ownerName,
        _DATABASE_OWNER_TYPE: database.ownerName and _owner_types().get(database.ownerType),
    }
    return {**(database.parameters or {}), **{key: value for key, value in fields.items() if value}}


def set_namespace_properties(
    database: Any, updates: Mapping[str, str], removals: Collection[str], user: str
) -> None:
    if "location" in removals:
        raise BadRequestError("A database in the Hive Metastore must have a location")
    properties = {key: value for key, value in namespace_properties(database).items() if key not in removals}
    properties |= updates
    if database.description and not properties.get("comment", "").strip():
        raise BadRequestError("The Hive Metastore can replace a database's comment, but not remove it")
    owner_types = {name: number for number, name in _owner_types().items()}
    database.ownerType = owner_types.get(properties.pop(_DATABASE_OWNER_TYPE, "USER"))
    if database.ownerType is None:
        raise BadRequestError(f"{_DATABASE_OWNER_TYPE} must be USER, ROLE or GROUP")
    database.ownerName = properties.pop(_DATABASE_OWNER, user)
    database.locationUri = properties.pop("location", None)
    database.description = properties.pop("comment", None)
    database.parameters = properties


def _owner_types() -> dict[int, str]:
    types = thrift_types().PrincipalType
    return {types.USER: "USER", types.ROLE: "ROLE", types.GROUP: "GROUP"}


def _table_parameters(table: Table) -> dict[str, str]:
    parameters = {
        TABLE_TYPE: "ICEBERG",
        "DO_NOT_UPDATE_STATS": "true",
        "snapshot-count": str(len(table.snapshots)),
    }
    if snapshot := table.main:
        summary = {key: value for key, value in snapshot.get("summary", {}).items() if key != "operation"}
        parameters["current-snapshot-id"] = str(snapshot["snapshot-id"])
        parameters["current-snapshot-timestamp-ms"] = str(snapshot["timestamp-ms"])
        parameters |= _as_json("current-snapshot-summary", summary)
        parameters |= {name: summary[key] for key, name in _STATISTICS.items() if key in summary}
    if table.partition_source_ids:
        specs = {spec["spec-id"]: spec for spec in table.metadata["partition-specs"]}
        parameters |= _as_json("default-partition-spec", specs[table.metadata["default-spec-id"]])
    if table.sort_order["fields"]:
        parameters |= _as_json("default-sort-order", table.sort_order)
    return parameters


def _as_json(key: str, value: Any) -> dict[str, str]:
    text = orjson.dumps(value).decode()
    return {key: text} if len(text) <= _MAX_PARAMETER_LENGTH else {}


def _view_sql(view: Table) -> str | None:
    versions = {version["version-id"]: version for version in view.metadata["versions"]}
    representations = versions[view.metadata["current-version-id"]]["representations"]
    queries = {query["dialect"].lower(): query["sql"] for query in representations if query["type"] == "sql"}
    return queries.get("hive") or next(iter(queries.values()), None)


def _storage_descriptor(table: Table, for_hive: bool) -> Any:
    types = thrift_types()
    input_format, output_format, serde = _HIVE_FORMATS if for_hive else _PLACEHOLDER_FORMATS
    columns = [
        types.FieldSchema(
            field["name"],
            hive_type(field["type"], _TYPES),
            (field.get("doc") or "")[:_MAX_COMMENT_LENGTH] or None,
        )
        for field in table.schema["fields"]
    ]
    return types.StorageDescriptor(
        cols=columns,
        location=table.metadata["location"],
        inputFormat=input_format,
        outputFormat=output_format,
        serdeInfo=types.SerDeInfo(serializationLib=serde, parameters={}),
    )
