"""An upstream catalog in a Hive Metastore, as Java's `HiveCatalog` keeps it.

It uses only calls that both 3.1 and 4.0.1 have. The latter dropped `get_table` and `get_table_objects_by_name`
for their `_req` forms.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any

from lakepact_catalog.upstream import hive_entries, pointer_rules
from lakepact_catalog.upstream.catalogs import Pointer, PointerSwap, UpstreamFeatures
from lakepact_catalog.upstream.hive_api import (
    HiveApi,
    HiveConditionError,
    HiveObjectExistsError,
    HiveObjectMissingError,
    HiveOperationError,
    thrift_types,
)
from lakepact_catalog.upstream.hive_lock import HiveTableLock
from lakepact_catalog.upstream.metastore_entries import (
    METADATA_LOCATION,
    PREVIOUS_METADATA_LOCATION,
    TABLE_TYPE,
)
from lakepact_common.errors import (
    BadRequestError,
    CatalogError,
    ConcurrentModificationError,
    OutcomeUnknownError,
    UnavailableError,
)
from lakepact_common.names import Identifier, format_name, quote
from lakepact_iceberg.metadata.metadata_file import MetadataFile

_BATCH_SIZE = 100
_LOCK_ENABLED = "engine.hive.lock-enabled"
_FENCED = "LAKEPACT_REMOVING"  # a `table_type` that no Iceberg client opens


class HiveUpstream:
    features = UpstreamFeatures(views=True, transactions=False, nested_namespaces=False)

    def __init__(self, options: Mapping[str, str]) -> None:
        self._lock_default = options.get("lock", "true").lower()
        if self._lock_default not in ("true", "false"):
            raise BadRequestError("upstream.lock must be true or false")
        self._user = options.get("user") or "lakepact"
        self._api = HiveApi(options)

    def list_namespaces(self, parent: Identifier) -> Iterator[Identifier]:
        if parent:
            self._database(parent)
            return iter(())
        return iter([(name,) for name in self._api.read("get_all_databases")])

    def load_namespace(self, name: Identifier) -> dict[str, str]:
        return hive_entries.namespace_properties(self._database(name))

    def create_namespace(self, name: Identifier, properties: Mapping[str, str]) -> None:
        if len(name) != 1:
            raise BadRequestError(f"The Hive Metastore has no nested namespaces: {format_name(name)}")
        _check_new_name(name[0], 128)
        database = thrift_types().Database(name=name[0])
        hive_entries.set_namespace_properties(database, properties, (), self._user)
        try:
            self._api.write("create_database", database)
        except HiveObjectExistsError:
            raise pointer_rules.namespace_taken(name) from None

    def update_namespace(
        self, name: Identifier, updates: Mapping[str, str], removals: Collection[str]
    ) -> None:
        database = self._database(name)
        hive_entries.set_namespace_properties(database, updates, removals, self._user)
        with _in_database(name):
            self._api.write("alter_database", name[0], database)

    def drop_namespace(self, name: Identifier) -> None:
        if name == ("default",):
            raise BadRequestError("The Hive Metastore's default database cannot be dropped")
        delete_data = cascade = False
        try:
            with _in_database(name):
                self._api.write("drop_database", name[0], delete_data, cascade)
        except HiveOperationError:
            raise pointer_rules.namespace_not_empty(name) from None

    def list_pointers(self, namespace: Identifier) -> Iterator[Pointer]:
        self._database(namespace)  # a missing database lists as an empty one
        pointers: list[Pointer | None] = []
        with _in_database(namespace):
            names = self._api.read("get_all_tables", namespace[0])
            for start in range(0, len(names), _BATCH_SIZE):
                request = thrift_types().GetTablesRequest(
                    namespace[0], names[start : start + _BATCH_SIZE], _capabilities()
                )
                entries = self._api.read("get_table_objects_by_name_req", request).tables
                pointers += map(hive_entries.pointer_of, entries)
        return filter(None, pointers)

    def load_pointer(self, name: Identifier) -> Pointer | None:
        entry = self._entry(name)
        return hive_entries.pointer_of(entry) if entry else None

    def add(self, name: Identifier, file: MetadataFile) -> None:
        """It needs no lock, because the metastore refuses a second entry of the same name."""
        self._database(name[:-1])
        _check_new_name(name[-1], 256)
        try:
            with _in_database(name[:-1]):
                self._api.write("create_table", hive_entries.new_entry(name, file, self._user))
        except HiveObjectExistsError:
            raise pointer_rules.name_taken(name) from None

    def swap(self, swaps: Sequence[PointerSwap]) -> None:
        if len(swaps) > 1:
            raise BadRequestError("The Hive Metastore cannot commit to several tables at once")
        for swap in swaps:
            with self._claim(swap.name, swap.expected_location) as (entry, is_locked):
                hive_entries.point_at(entry, swap.file)
                self._alter(swap.name, entry, None if is_locked else swap.expected_location)

    def rename(self, pointer: Pointer, new_name: Identifier) -> None:
        self._database(new_name[:-1])
        _check_new_name(new_name[-1], 256)
        with self._claim(pointer.name, None) as (entry, is_locked):
            if hive_entries.moves_when_renamed(entry):
                raise BadRequestError(
                    f"{format_name(pointer.name)} was not created as an external table, "
                    "so the Hive Metastore would move its files if it were renamed"
                )
            if self._entry(new_name):
                raise pointer_rules.name_taken(new_name)
            entry.dbName, entry.tableName = new_name
            try:
                self._alter(pointer.name, entry, None if is_locked else entry.parameters[METADATA_LOCATION])
            except HiveOperationError:
                self._database(new_name[:-1])
                if self._entry(new_name):
                    raise pointer_rules.name_taken(new_name) from None
                raise

    def remove(self, pointer: Pointer) -> None:
        with self._claim(pointer.name, pointer.metadata_location) as (entry, is_locked):
            if is_locked:
                self._drop(pointer.name)
            else:
                self._fence_and_drop(pointer, entry)

    def close(self) -> None:
        self._api.close()

    def _database(self, name: Identifier) -> Any:
        with _in_database(name):
            return self._api.read("get_database", name[0])

    def _entry(self, name: Identifier) -> Any:
        if len(name) != 2 or not all(map(_may_exist, name)):
            return None
        try:
            return self._api.read(
                "get_table_req", thrift_types().GetTableRequest(*name, _capabilities())
            ).table
        except HiveObjectMissingError:
            return None

    def _require(self, name: Identifier, location: str | None) -> Any:
        entry = self._entry(name)
        pointer = hive_entries.pointer_of(entry) if entry else None
        if pointer is None or location not in (None, pointer.metadata_location):
            raise pointer_rules.pointer_moved(name)
        return entry

    @contextmanager
    def _claim(self, name: Identifier, location: str | None) -> Iterator[tuple[Any, bool]]:
        """Yields the entry, and whether it is locked. All writers of a table must agree on that, so its property wins."""
        entry = self._require(name, location)
        if not self._needs_lock(entry):
            yield entry, False
            return
        with HiveTableLock(self._api, name, self._user) as lock:
            entry = self._require(name, location)
            lock.ensure_held()
            yield entry, self._needs_lock(entry)

    def _needs_lock(self, entry: Any) -> bool:
        return str(entry.parameters.get(_LOCK_ENABLED, self._lock_default)).lower() == "true"

    def _alter(self, name: Identifier, entry: Any, expected_location: str | None) -> None:
        context = {"DO_NOT_UPDATE_STATS": "true"}
        if expected_location:
            context |= {
                "expected_parameter_key": METADATA_LOCATION,
                "expected_parameter_value": expected_location,
            }
        try:
            self._api.write(
                "alter_table_with_environment_context",
                *name,
                entry,
                thrift_types().EnvironmentContext(context),
            )
        except HiveConditionError:
            if not self._has_taken(name, entry.parameters[METADATA_LOCATION], expected_location):
                raise pointer_rules.pointer_moved(name) from None
        except HiveOperationError:
            self._require(name, None)  # this is also the answer for a table that is gone
            raise

    def _has_taken(self, name: Identifier, location: str, expected_location: str | None) -> bool:
        """The metastore repeats a call after a database error, and the condition then fails on its own first try."""
        if location == expected_location:
            return False
        try:
            entry = self._entry(name)
        except UnavailableError as error:
            raise OutcomeUnknownError(error.message) from None
        return bool(entry) and location in map(
            entry.parameters.get, (METADATA_LOCATION, PREVIOUS_METADATA_LOCATION)
        )

    def _drop(self, name: Identifier) -> None:
        delete_data = False
        try:
            self._api.write("drop_table", *name, delete_data)
        except HiveObjectMissingError:
            raise pointer_rules.pointer_moved(name) from None

    def _fence_and_drop(self, pointer: Pointer, entry: Any) -> None:
        """A drop takes no condition, so a conditional alteration first closes the table to commits."""
        marker = f"removing:{pointer.metadata_location}"
        fenced = copy(entry)
        fenced.parameters = entry.parameters | {TABLE_TYPE: _FENCED, METADATA_LOCATION: marker}
        try:
            self._alter(pointer.name, fenced, pointer.metadata_location)
        except OutcomeUnknownError as error:
            if self._reopen(pointer.name, entry, marker):
                raise
            raise _left_fenced(pointer.name, error) from None
        try:
            self._drop(pointer.name)
        except CatalogError as error:
            # A drop that may still arrive would take with it whatever is committed after reopening.
            if not isinstance(error, OutcomeUnknownError) and self._reopen(pointer.name, entry, marker):
                raise
            raise _left_fenced(pointer.name, error) from None

    def _reopen(self, name: Identifier, entry: Any, marker: str) -> bool:
        with suppress(CatalogError, ConcurrentModificationError):
            current = self._entry(name)
            if current and current.parameters.get(METADATA_LOCATION) == marker:
                self._alter(name, entry, marker)
            return True
        return False


@contextmanager
def _in_database(name: Identifier) -> Iterator[None]:
    if len(name) != 1 or not _may_exist(name[0]):
        raise pointer_rules.no_such_namespace(name)
    try:
        yield
    except HiveObjectMissingError:
        raise pointer_rules.no_such_namespace(name) from None


def _left_fenced(name: Identifier, error: CatalogError) -> OutcomeUnknownError:
    return OutcomeUnknownError(
        f"{error.message}. If the metastore still has {format_name(name)} with the table_type {_FENCED}, its "
        "metadata_location names the file from which to register the table again."
    )


def _capabilities() -> Any:
    """Without this, the metastore refuses to describe a batch that has an insert-only Hive table in it."""
    types = thrift_types()
    return types.ClientCapabilities([types.ClientCapability.INSERT_ONLY_TABLES])


def _may_exist(name: str) -> bool:
    """The metastore trims and folds names, and reads `@` as naming a catalog. No entry may have a second name."""
    return (
        bool(name) and name == name.strip().lower() and name.isprintable() and name[0] != "@" and name != "!"
    )


def _check_new_name(name: str, limit: int) -> None:
    if not _may_exist(name) or "." in name or len(name) > limit:
        raise BadRequestError(
            f"A name in the Hive Metastore has up to {limit} characters, in lower case and without dots, "
            f"unlike {quote(name[:300])}"
        )
