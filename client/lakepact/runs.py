"""Lets a job read exactly the data that its run pinned, and report the result."""

import logging
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from lakepact.api.base import as_list
from lakepact.client import Client
from lakepact.errors import LakepactError
from lakepact_common.lazy import lazy
from lakepact_common.names import fold_case, parse_name

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog


log = logging.getLogger("lakepact")


class Run:
    """A run in progress. `lakepact.run` creates it."""

    def __init__(self, client: Client, record: dict[str, Any], storage: Mapping[str, str]) -> None:
        self._client = client
        self._storage = storage
        self.record: dict[str, Any] = record
        """The run as the server last returned it, in JSON."""
        self.id: str = record["id"]
        self.warehouse: str = client.warehouse
        self.parameters: dict[str, Any] = dict(record["parameters"])
        self.metrics: dict[str, Any] = {}
        """Set these in your job. They are reported when the run succeeds."""
        self.outputs: list[dict[str, Any]] = []

    @lazy
    def catalog(self) -> "Catalog":
        """A PyIceberg catalog for the run's warehouse."""
        from lakepact import pyiceberg

        return pyiceberg.catalog(self._client, **self._storage)

    def using(self, storage: Mapping[str, str]) -> "Run":
        """Returns the same run with other PyIceberg storage options."""
        return Run(self._client, self.record, storage)

    def read(self, table: str, **scan: Any) -> Any:
        """Returns an input's pinned data as an Arrow table. `scan` is passed to PyIceberg's `Table.scan`."""
        pin = next(
            (pin for pin in self.record["inputs"] if fold_case(pin["table"]) == fold_case(table)), None
        )
        if pin is None:
            pinned = ", ".join(pin["table"] for pin in self.record["inputs"])
            raise LakepactError(f"{table} is not an input of run {self.id}. Its inputs are: {pinned}")
        self._call("GET")  # the table may have been renamed or rebuilt since the run began
        if (name := self.record["current_names"].get(pin["table"], pin["table"])) is None:
            raise LakepactError(f"{table} has been dropped since run {self.id} pinned it.")
        loaded = self.catalog.load_table(parse_name(name))
        if pin["snapshot_id"] is None:
            return loaded.scan(**scan).projection().as_arrow().empty_table()
        if loaded.snapshot_by_id(pin["snapshot_id"]) is None:
            if self.record["released"]:
                raise LakepactError(f"Run {self.id} was released, and its snapshot of {table} has expired.")
            from pyiceberg.table import StaticTable

            # Some upstream catalogs serve only a table's current snapshot.
            loaded = StaticTable.from_metadata(pin["metadata_location"], loaded.io.properties)
        return loaded.scan(snapshot_id=pin["snapshot_id"], **scan).to_arrow()

    def wrote(self, table: str, snapshot_id: int | None = None) -> None:
        """Records an output. The default is the table's current snapshot."""
        if snapshot_id is None:
            snapshot_id = self.catalog.load_table(parse_name(table)).metadata.current_snapshot_id
        self.outputs.append({"table": table, "snapshot_id": snapshot_id})

    def release(self) -> None:
        """Unpins the run's snapshots, so that they can expire."""
        self._call("POST", "release")

    def report(self, **fields: Any) -> None:
        """Updates the run's record now. The fields are those of `client.runs.report`, in JSON."""
        self._call("POST", "report", body=fields)

    def _call(self, method: str, *action: str, body: Any = None) -> None:
        """Replaces the record with the reply. The run's own client is closed once the `with` block has ended."""
        with Client(self._client.url, self.warehouse, self._client.token) as client:
            self.record = client.within(method, "runs", self.id, *action, body=body)


@contextmanager
def run(
    inputs: str | Iterable[str] = (),
    *,
    id: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    url: str | None = None,
    warehouse: str | None = None,
    storage: Mapping[str, str] | None = None,
) -> Iterator[Run]:
    """Starts a run that pins the tables `inputs`, or resumes the run `id`.

    The run's status, git commit, parameters, metrics and outputs are reported at the end. Repeating a run
    that has succeeded does not change its record. `storage` holds PyIceberg's options, such as S3 keys.
    """
    names = as_list(inputs)
    if bool(names) == bool(id):
        raise ValueError("give either the tables to pin, or the id of a run")
    with open_run(dict.fromkeys(names, "main"), id, parameters, url, warehouse, storage) as current:
        yield current


@contextmanager
def open_run(
    branches: Mapping[str, str],
    id: str | None,
    parameters: Mapping[str, Any] | None,
    url: str | None = None,
    warehouse: str | None = None,
    storage: Mapping[str, str] | None = None,
) -> Iterator[Run]:
    """Like `run`. `branches` maps each table to pin to the branch that is read."""
    with Client(url, warehouse) as client:
        body = {"inputs": list(branches), "branches": branches}
        record = client.within("GET", "runs", id) if id else client.within("POST", "runs", body=body)
        current = Run(client, record, storage or {})
        if record["status"] == "succeeded":
            current.parameters = {**(parameters or {}), **current.parameters}
            yield current
            return
        current.parameters |= parameters or {}
        current.report(status="running", git_commit=_git_commit(), parameters=current.parameters)
        try:
            yield current
        except BaseException:
            with suppress(LakepactError):  # the job's own error matters more
                current.report(status="failed")
            raise
        current.report(
            status="succeeded",
            parameters=current.parameters,
            metrics=current.metrics,
            outputs=current.outputs,
        )


def _git_commit() -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.strip()
    return None
