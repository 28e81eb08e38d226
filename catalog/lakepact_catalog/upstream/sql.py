"""An upstream catalog in the tables of Java's `JdbcCatalog` and PyIceberg's `SqlCatalog`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    column,
    delete,
    func,
    insert,
    null,
    select,
    table,
    union,
    update,
)
from sqlalchemy.exc import IntegrityError

from lakepact_catalog.model.records import TableKind
from lakepact_catalog.upstream import pointer_rules
from lakepact_catalog.upstream.catalogs import Pointer, PointerSwap, UpstreamFeatures
from lakepact_catalog.upstream.sql_database import UpstreamDatabase
from lakepact_common.errors import BadRequestError
from lakepact_common.names import Identifier, format_name
from lakepact_iceberg.metadata.metadata_file import MetadataFile

_TABLES = table(
    "iceberg_tables",
    column("catalog_name"),
    column("table_namespace"),
    column("table_name"),
    column("metadata_location"),
    column("previous_metadata_location"),
    column("iceberg_type"),  # only in schema version 1
)
_PROPERTIES = table(
    "iceberg_namespace_properties",
    column("catalog_name"),
    column("namespace"),
    column("property_key"),
    column("property_value"),
)
_EXISTS = "exists"  # the property that keeps a namespace without any other in being
_KINDS: dict[str | None, TableKind] = {None: "table", "TABLE": "table", "VIEW": "view"}


class SqlUpstream:
    def __init__(self, options: Mapping[str, str]) -> None:
        self._catalog = options.get("catalog-name", "")
        if not self._catalog:
            raise BadRequestError(
                "A SQL catalog needs upstream.catalog-name, the name that its clients give it"
            )
        self._database = UpstreamDatabase(options)
        self._is_version_1 = False

    @property
    def features(self) -> UpstreamFeatures:
        """Asks the database, unless it is known to have views."""
        if not self._is_version_1:
            with self._database.read() as connection:
                self._has_types(connection)
        return UpstreamFeatures(views=self._is_version_1, transactions=True)

    def list_namespaces(self, parent: Identifier) -> Iterator[Identifier]:
        with self._database.read() as connection:
            names = self._namespaces_from(connection, parent)
        if parent and not names:
            raise pointer_rules.no_such_namespace(parent)
        return iter(sorted({name[: len(parent) + 1] for name in names if name != parent}))

    def load_namespace(self, name: Identifier) -> dict[str, str]:
        with self._database.read() as connection:
            properties = self._properties(connection, name)
        return {key: value for key, value in properties.items() if key != _EXISTS and value is not None}

    def create_namespace(self, name: Identifier, properties: Mapping[str, str]) -> None:
        if not _is_storable(name):
            raise BadRequestError(
                f"A SQL catalog cannot have a dot in a namespace's name: {format_name(name)}"
            )
        _check_keys(properties)
        with self._database.write() as connection:
            if self._namespaces_from(connection, name):
                raise pointer_rules.namespace_taken(name)
            try:
                self._insert_properties(connection, name, {**properties, _EXISTS: "true"})
            except IntegrityError:
                raise pointer_rules.namespace_taken(name) from None

    def update_namespace(
        self, name: Identifier, updates: Mapping[str, str], removals: Collection[str]
    ) -> None:
        _check_keys([*updates, *removals])
        with self._database.write() as connection:
            remaining = self._properties(connection, name).keys() - removals
            if not remaining and not updates:
                updates = {_EXISTS: "true"}
            connection.execute(
                delete(_PROPERTIES).where(
                    self._properties_of(name), _PROPERTIES.c.property_key.in_([*updates, *removals])
                )
            )
            self._insert_properties(connection, name, updates)

    def drop_namespace(self, name: Identifier) -> None:
        with self._database.write() as connection:
            names = self._require_namespace(connection, name)
            has_rows = connection.scalar(select(_TABLES.c.table_name).where(self._rows_in(name)).limit(1))
            if names != {name} or has_rows is not None:
                raise pointer_rules.namespace_not_empty(name)
            connection.execute(delete(_PROPERTIES).where(self._properties_of(name)))

    def list_pointers(self, namespace: Identifier) -> Iterator[Pointer]:
        with self._database.read() as connection:
            self._require_namespace(connection, namespace)
            return iter(self._pointers(connection, namespace, self._rows_in(namespace)))

    def load_pointer(self, name: Identifier) -> Pointer | None:
        if not _is_storable(name[:-1]):
            return None
        with self._database.read() as connection:
            return next(iter(self._pointers(connection, name[:-1], self._row(name))), None)

    def add(self, name: Identifier, file: MetadataFile) -> None:
        row = {"catalog_name": self._catalog, **_name_columns(name), "metadata_location": file.location}
        with self._database.write() as connection:
            self._require_namespace(connection, name[:-1])
            if self._has_types(connection):
                row["iceberg_type"] = "VIEW" if file.table.is_view else "TABLE"
            elif file.table.is_view:
                raise BadRequestError(
                    "The upstream catalog has no views, as it lacks the column iceberg_type"
                )
            try:
                connection.execute(insert(_TABLES).values(row))
            except IntegrityError:
                raise pointer_rules.name_taken(name) from None

    def swap(self, swaps: Sequence[PointerSwap]) -> None:
        with self._database.write() as connection:
            for swap in sorted(swaps, key=lambda swap: swap.name):  # one order for all, against deadlocks
                statement = (
                    update(_TABLES)
                    .where(
                        self._entry(connection, swap.name, "view" if swap.file.table.is_view else "table"),
                        _TABLES.c.metadata_location == swap.expected_location,
                    )
                    .values(
                        metadata_location=swap.file.location,
                        previous_metadata_location=swap.expected_location,
                    )
                )
                if connection.execute(statement).rowcount != 1:
                    raise pointer_rules.pointer_moved(swap.name)

    def rename(self, pointer: Pointer, new_name: Identifier) -> None:
        with self._database.write() as connection:
            self._require_namespace(connection, new_name[:-1])
            statement = (
                update(_TABLES)
                .where(self._entry(connection, pointer.name, pointer.kind))
                .values(_name_columns(new_name))
            )
            try:
                renamed = connection.execute(statement).rowcount
            except IntegrityError:
                raise pointer_rules.name_taken(new_name) from None
            if renamed != 1:
                raise pointer_rules.pointer_moved(pointer.name)

    def remove(self, pointer: Pointer) -> None:
        with self._database.write() as connection:
            statement = delete(_TABLES).where(
                self._entry(connection, pointer.name, pointer.kind),
                _TABLES.c.metadata_location == pointer.metadata_location,
            )
            if connection.execute(statement).rowcount != 1:
                raise pointer_rules.pointer_moved(pointer.name)

    def close(self) -> None:
        self._database.close()

    def _has_types(self, connection: Connection) -> bool:
        """Only a yes is remembered, because another client can add the column, and views, at any time."""
        if not self._is_version_1:
            with connection.exec_driver_sql("SELECT * FROM iceberg_tables LIMIT 0") as result:
                if "iceberg_type" in map(str.lower, result.keys()):
                    self._is_version_1 = True
        return self._is_version_1

    def _namespaces_from(self, connection: Connection, root: Identifier) -> set[Identifier]:
        """Returns the stored names at and below `root`. A namespace exists if there is any."""
        if root and not _is_storable(root):
            return set()
        queries = []
        for source, name in ((_TABLES, _TABLES.c.table_namespace), (_PROPERTIES, _PROPERTIES.c.namespace)):
            query = select(name).where(source.c.catalog_name == self._catalog, name != "")
            if root:
                # LIKE would need its wildcards escaped, and ignores case in SQLite.
                dotted = ".".join(root)
                query = query.where(
                    (name == dotted) | (func.substr(name, 1, len(dotted) + 1) == f"{dotted}.")
                )
            queries.append(query)
        return {tuple(dotted.split(".")) for dotted in connection.scalars(union(*queries))}

    def _require_namespace(self, connection: Connection, name: Identifier) -> set[Identifier]:
        if not name or not (names := self._namespaces_from(connection, name)):
            raise pointer_rules.no_such_namespace(name)
        return names

    def _properties(self, connection: Connection, name: Identifier) -> dict[str, str | None]:
        self._require_namespace(connection, name)
        query = select(_PROPERTIES.c.property_key, _PROPERTIES.c.property_value).where(
            self._properties_of(name)
        )
        return {row.property_key: row.property_value for row in connection.execute(query)}

    def _insert_properties(
        self, connection: Connection, name: Identifier, properties: Mapping[str, str]
    ) -> None:
        namespace = {"catalog_name": self._catalog, "namespace": ".".join(name)}
        rows = [
            namespace | {"property_key": key, "property_value": value} for key, value in properties.items()
        ]
        if rows:
            connection.execute(insert(_PROPERTIES).values(rows))

    def _pointers(
        self, connection: Connection, namespace: Identifier, condition: ColumnElement[bool]
    ) -> list[Pointer]:
        record_type: ColumnElement[Any] = _TABLES.c.iceberg_type if self._has_types(connection) else null()
        query = select(_TABLES.c.table_name, record_type, _TABLES.c.metadata_location).where(condition)
        return [
            Pointer((*namespace, name), _KINDS[kind], location)
            for name, kind, location in connection.execute(query.order_by(_TABLES.c.table_name))
            if location and kind in _KINDS
        ]

    def _properties_of(self, name: Identifier) -> ColumnElement[bool]:
        return (_PROPERTIES.c.catalog_name == self._catalog) & (_PROPERTIES.c.namespace == ".".join(name))

    def _rows_in(self, namespace: Identifier) -> ColumnElement[bool]:
        return (_TABLES.c.catalog_name == self._catalog) & (_TABLES.c.table_namespace == ".".join(namespace))

    def _row(self, name: Identifier) -> ColumnElement[bool]:
        return self._rows_in(name[:-1]) & (_TABLES.c.table_name == name[-1])

    def _entry(self, connection: Connection, name: Identifier, kind: TableKind) -> ColumnElement[bool]:
        has_types = self._has_types(connection)
        if not _is_storable(name[:-1]) or (kind == "view" and not has_types):
            raise pointer_rules.pointer_moved(name)
        if not has_types:
            return self._row(name)
        record_type = _TABLES.c.iceberg_type
        if kind == "view":
            return self._row(name) & (record_type == "VIEW")
        return self._row(name) & ((record_type == "TABLE") | record_type.is_(None))


def _is_storable(namespace: Identifier) -> bool:
    """The levels are stored joined by dots, so a level with a dot in it would name another namespace."""
    return bool(namespace) and all(level and "." not in level for level in namespace)


def _name_columns(name: Identifier) -> dict[str, str]:
    return {"table_namespace": ".".join(name[:-1]), "table_name": name[-1]}


def _check_keys(keys: Collection[str]) -> None:
    if _EXISTS in keys:
        raise BadRequestError(f"A SQL catalog reserves the namespace property {_EXISTS!r}")
