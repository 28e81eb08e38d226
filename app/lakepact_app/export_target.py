"""Moves a table in another catalog to a later metadata file, as safely as that catalog allows."""

from http import HTTPStatus

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import IcebergTables, SqlCatalog
from pyiceberg.exceptions import RESTError, TableAlreadyExistsError
from sqlalchemy import update

from lakepact.errors import LakepactError
from lakepact_common.names import Identifier

_CHANGED_MEANWHILE = "The table changed in the target during the export, so it was not updated."


def move_pointer(target: Catalog, name: Identifier, old: str, new: str) -> None:
    if isinstance(target, SqlCatalog):
        _swap_row(target, name, old, new)
        return
    _check_still_at(target, name, old)
    if not _overwrite(target, name, new):
        _drop_and_register(target, name, old, new)


def _overwrite(target: Catalog, name: Identifier, location: str) -> bool:
    """Returns False if the target does not support `overwrite`, or ignores it."""
    try:
        target.register_table(name, location, overwrite=True)
    except (NotImplementedError, TableAlreadyExistsError):
        return False
    except RESTError as error:
        response = getattr(error.__cause__, "response", None)
        # In Iceberg's REST spec, this status means "unsupported".
        if response is not None and response.status_code == HTTPStatus.NOT_ACCEPTABLE:
            return False
        raise
    return True


def _swap_row(target: SqlCatalog, name: Identifier, old: str, new: str) -> None:
    """PyIceberg cannot overwrite a registration, so this runs the statement that ends each of its commits."""
    swap = update(IcebergTables).where(
        IcebergTables.catalog_name == target.name,
        IcebergTables.table_namespace == Catalog.namespace_to_string(name[:-1]),
        IcebergTables.table_name == name[-1],
        IcebergTables.metadata_location == old,
    )
    with target.engine.begin() as connection:
        if not connection.execute(
            swap.values(metadata_location=new, previous_metadata_location=old)
        ).rowcount:
            raise LakepactError(_CHANGED_MEANWHILE)


def _drop_and_register(target: Catalog, name: Identifier, old: str, new: str) -> None:
    """After a crash between the two steps, Lakepact still has the table, and the next run registers it."""
    _check_still_at(target, name, old)
    target.drop_table(name)  # this deletes no file
    try:
        target.register_table(name, new)
    except Exception:
        if not target.table_exists(name):
            target.register_table(name, old)
        raise


def _check_still_at(target: Catalog, name: Identifier, location: str) -> None:
    if target.load_table(name).metadata_location != location:
        raise LakepactError(_CHANGED_MEANWHILE)
