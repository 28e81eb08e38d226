"""Logs a run's pinned inputs to MLflow, and finds the run of a model. It needs the `mlflow` extra."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any, Self

import mlflow
from mlflow.data.dataset_source import DatasetSource
from mlflow.data.dataset_source_registry import register_dataset_source
from mlflow.data.meta_dataset import MetaDataset

from lakepact import pyiceberg
from lakepact.client import Client
from lakepact.errors import LakepactError
from lakepact.runs import Run
from lakepact_common.names import parse_name

_RUN_TAG = "lakepact.run_id"


def log_inputs(run: Run, context: str = "training") -> None:
    """Logs each pinned input as a dataset of the active MLflow run, and tags that run with `lakepact.run_id`."""
    if mlflow.active_run() is None:
        raise LakepactError("No MLflow run is active. Call this inside `with mlflow.start_run():`.")
    tags = {_RUN_TAG: run.id, "lakepact.warehouse": run.warehouse, "lakepact.trigger": run.record["trigger"]}
    mlflow.set_tags({name: value for name, value in tags.items() if value})
    for pin in run.record["inputs"]:
        source = _Snapshot(run.warehouse, pin["table"], pin["table_uuid"], pin["snapshot_id"], pin["version"])
        dataset = MetaDataset(source, name=pin["table"], digest=source.digest)  # type: ignore[abstract]
        mlflow.log_input(dataset, context, tags={_RUN_TAG: run.id})


def run_id_of(model_uri: str) -> str:
    """Returns the id of the Lakepact run that trained a model, such as `models:/churn@champion`."""
    mlflow_run_id: str | None = mlflow.models.get_model_info(model_uri).run_id
    while mlflow_run_id:  # a nested run has the inputs of its parent
        tags = mlflow.get_run(mlflow_run_id).data.tags
        if _RUN_TAG in tags:
            return str(tags[_RUN_TAG])
        mlflow_run_id = tags.get("mlflow.parentRunId")
    raise LakepactError(f"The model {model_uri} was not logged in an MLflow run that called `log_inputs`.")


@dataclass(frozen=True)
class _Snapshot(DatasetSource):
    """MLflow keeps one source for each name and digest, so this must not name a run.

    It does not name a server either, since loading it would then send the user's token wherever it says.
    """

    warehouse: str
    table: str
    table_uuid: str
    snapshot_id: int | None
    version: str | None

    @property
    def digest(self) -> str:
        if self.snapshot_id is not None:
            return str(self.snapshot_id)
        return hashlib.sha256(repr((self.table_uuid, self.version)).encode()).hexdigest()[:16]

    def load(self) -> Any:
        """Returns the rows as an Arrow table."""
        with Client(warehouse=self.warehouse) as client:
            catalog = pyiceberg.catalog(client)
            name = parse_name(self.table)
            table = catalog.load_table(name) if catalog.table_exists(name) else None
            if table and self.snapshot_id is None:
                return table.scan().projection().as_arrow().empty_table()
            if not (table and table.snapshot_by_id(self.snapshot_id or 0)):
                raise LakepactError(
                    f"No table {self.table} has snapshot {self.snapshot_id} any more. If the table was renamed "
                    "or rebuilt, read it with `lakepact.run(id=...)`."
                )
            return table.scan(snapshot_id=self.snapshot_id).to_arrow()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, source_dict: dict[Any, Any]) -> Self:
        return cls(**source_dict)

    @staticmethod
    def _get_source_type() -> str:
        return "lakepact"

    @staticmethod
    def _can_resolve(raw_source: Any) -> bool:
        return isinstance(raw_source, _Snapshot)

    @classmethod
    def _resolve(cls, raw_source: Self) -> Self:
        return raw_source


register_dataset_source(_Snapshot)  # type: ignore[arg-type]
