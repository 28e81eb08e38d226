"""Says how a table's row count has changed, and when new rows arrived, as its freshness promise counts them."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from lakepact_catalog.auth.resolver import NameResolver
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.services import freshness
from lakepact_catalog.store import table_history
from lakepact_catalog.store.tables import TableStore
from lakepact_common.db.engine import Database
from lakepact_common.models import ResponseModel, to_datetime
from lakepact_common.names import Identifier
from lakepact_contracts.checks.checker import DataChecker
from lakepact_contracts.checks.new_rows import NewRows
from lakepact_events.row_changes import DATA_KINDS
from lakepact_iceberg.io.budget import Budget

MAX_POINTS = 100
MAX_VERSIONS = 5000  # of the history that are searched for them


class TableActivity(ResponseModel):
    """The lists are in order of time."""

    rows: list[tuple[datetime, int]]
    arrivals: list[datetime]
    undecided: bool
    """Whether a commit since the last arrival may or may not have brought new rows."""
    has_snapshot: bool


@dataclass(frozen=True)
class TableActivityService:
    database: Database
    resolver: NameResolver
    tables: TableStore
    checker: DataChecker

    def show(self, caller: Caller, warehouse_name: str, name: Identifier) -> TableActivity:
        warehouse = self.resolver.warehouse(caller, warehouse_name)
        record = self.resolver.table(caller, warehouse, name, "describe")
        versions = islice(table_history.newest_first(self.database, record.id, 0, ()), MAX_VERSIONS)
        writes = list(islice(filter(_changes_rows, versions), MAX_POINTS))
        table = None if record.asset else self.tables.metadata_file(warehouse, record).table
        commits: list[freshness.Commit] = [(version.at, True) for version in writes]
        if table:
            files = self.tables.file_reader(warehouse, record.id)
            # The budget is small, because someone is waiting for a page.
            new_rows = NewRows(self.checker, files, table, Budget(64 << 20, 2))
            commits = freshness.commits(writes, table, new_rows)
        arrivals = sorted({at for at, brought_rows in commits if brought_rows})[-MAX_POINTS:]
        latest = max(arrivals, default=0)
        return TableActivity(
            rows=[
                (to_datetime(version.at), version.rows)
                for version in reversed(writes)
                if version.rows is not None
            ],
            arrivals=list(map(to_datetime, arrivals)),
            undecided=any(brought_rows is None and at > latest for at, brought_rows in commits),
            has_snapshot=bool(table and table.main),
        )


def _changes_rows(version: table_history.HistoryRecord) -> bool:
    return any(change["kind"] in DATA_KINDS and change.get("branch") == "main" for change in version.changes)
