"""The roots of the warehouse that an import fills, with those that `--root` adds."""

import time
from collections.abc import Iterable, Sequence

from lakepact.client import Client
from lakepact.errors import LakepactError
from lakepact.results import WarehouseInfo
from lakepact_catalog.model import warehouse_roots
from lakepact_catalog.store.warehouses import CACHE_SECONDS
from lakepact_common.errors import BadRequestError
from lakepact_iceberg.io import locations


class ImportRoots:
    def __init__(self, warehouse: WarehouseInfo, wanted: Sequence[str]) -> None:
        self._warehouse = warehouse
        present = [warehouse.location, *warehouse.extra_locations]
        self.new = [
            root
            for root in dict.fromkeys(map(locations.normalize, wanted))
            if root not in present and not _is_under(root, present)
        ]
        self._all = [*present, *self.new]
        if any("," in root for root in self.new):
            raise LakepactError("A root cannot hold a comma. Give --root once for each root.")

    def add_new(self, client: Client, dry_run: bool) -> None:
        if not self.new:
            return
        option = ",".join(self._all[1:])
        if dry_run:
            warehouse_roots.normalize_option(self._warehouse.location, option)
            return
        client.warehouses.update(self._warehouse.name, {warehouse_roots.EXTRA_LOCATIONS: option})
        time.sleep(CACHE_SECONDS)  # until every server process knows the new roots

    def any_is_new(self, table_locations: Iterable[str]) -> bool:
        return any(_is_under(location, self.new) for location in table_locations)

    def advice(self, table_locations: Iterable[str]) -> str | None:
        """Says what to do about the first location that is outside the roots, if there is one."""
        for location in table_locations:
            try:
                normal = locations.normalize(location)
            except BadRequestError:  # no root can hold it
                return None
            if _is_under(normal, self._all):
                continue
            if not warehouse_roots.share_storage(normal, self._warehouse.location):
                return f"Import it into a warehouse on the same storage as {location}."
            parent = normal.rpartition("/")[0]
            if parent.endswith("/") or any(locations.overlap(parent, root) for root in self._all):
                return "A root must lie above the table and overlap no other root, so --root cannot add one."
            return f"To add its root to the warehouse, run the import again with --root {parent}"
        return None


def _is_under(location: str, roots: Sequence[str]) -> bool:
    try:
        normal = locations.normalize(location)
    except BadRequestError:
        return False
    return any(locations.is_within(normal, root) for root in roots)
