"""Translates the catalog's events into OpenLineage's.

Each becomes a `RunEvent`, which is the only kind that every lineage server accepts. Ids come from the event's own,
so an event that is sent twice describes the same run.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import (
    DatasetFacet,
    OutputDatasetFacet,
    RunFacet,
    data_quality_assertions_dataset,
    dataset_version_dataset,
    error_message_run,
    job_type_job,
    lifecycle_state_change_dataset,
    output_statistics_output_dataset,
    processing_engine_run,
    tags_run,
)
from openlineage.client.generated.data_quality_assertions_dataset import Assertion
from openlineage.client.generated.lifecycle_state_change_dataset import LifecycleStateChange
from openlineage.client.serde import Serde

from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_catalog.store import check_results, contracts, tables
from lakepact_catalog.store.pins import CROCKFORD
from lakepact_common.db.engine import Database
from lakepact_common.errors import BadRequestError
from lakepact_common.names import format_name, parse_name
from lakepact_events import row_changes, types
from lakepact_events.types import Event
from lakepact_workers import runs
from lakepact_workers.lineage import datasets
from lakepact_workers.queue.batch import changes_on_main, table_of

# Without this facet, DataHub answers 500 to any producer that it does not know.
_ENGINE = processing_engine_run.ProcessingEngineRunFacet(version("lakepact"), "Lakepact")
_RUN_STATES = {"succeeded": RunState.COMPLETE, "failed": RunState.FAIL}
_LIFECYCLE_BY_VERB = {
    "created": LifecycleStateChange.CREATE,
    "renamed": LifecycleStateChange.RENAME,
    "dropped": LifecycleStateChange.DROP,
}


@dataclass(frozen=True)
class Translator:
    database: Database
    warehouse: Warehouse
    chosen_namespace: str | None
    may_describe: Callable[[TableRecord], bool]  # for the subscription's holder

    @property
    def namespace(self) -> str:
        return self.chosen_namespace or f"iceberg://{quote(self.warehouse.name, safe='')}"

    def translate(self, event: Event) -> list[bytes]:
        """Returns the bodies to post, which may be none."""
        return [Serde.to_json(run_event).encode() for run_event in self._run_events(event)]

    def _run_events(self, event: Event) -> Iterator[RunEvent]:
        data = event.data
        match data:
            case types.CommitData() if event.type.startswith(("lakepact.table.", "lakepact.view.")):
                yield from self._commit(event, data)
            case types.RefusalData():
                error = error_message_run.ErrorMessageRunFacet(data.message, "PYTHON")
                yield self._event(
                    event, f"{event.subject}.commit", RunState.FAIL, facets={"errorMessage": error}
                )
                yield from self._contract_results(event, list(map(_failed, data.violations)))
            case types.QuarantineData():
                yield from self._contract_results(event, list(map(_failed, data.violations)))
            case types.BypassData():
                yield from self._contract_results(event, list(map(_failed, data.violations or ())))
            case types.SloData():
                is_kept = event.type.endswith(".recovered")
                finding = _finding(
                    data.contract, data.rule, data.promise, data.message, is_kept, data.severity == "warning"
                )
                yield from self._contract_results(event, [finding])
            case types.RunData() if event.type != "lakepact.run.released":
                yield self._run(event, data)
            case _ if event.type == "lakepact.subscription.tested":
                yield self._event(event, "lakepact.subscription-test", RunState.COMPLETE)

    def _commit(self, event: Event, data: types.CommitData) -> Iterator[RunEvent]:
        """A commit that changes neither the rows nor the columns, such as a compaction or a pin, is left out."""
        change = row_changes.of(event)
        lifecycle = _lifecycle(event, data)
        if not (lifecycle or change):
            return
        if data.renamed_to:
            yield self._end_of_old_name(event)
        is_dropped = lifecycle is LifecycleStateChange.DROP
        facets = datasets.facets(self.warehouse, None if is_dropped else data.metadata_location)
        if lifecycle:
            old_name = lifecycle_state_change_dataset.PreviousIdentifier(event.subject, self.namespace)
            facets["lifecycleStateChange"] = lifecycle_state_change_dataset.LifecycleStateChangeDatasetFacet(
                lifecycle, old_name if data.renamed_to else None
            )
        statistics: dict[str, OutputDatasetFacet] = {}
        if change and change.snapshot_id is not None:
            facets |= _version(change.snapshot_id)
            statistics["outputStatistics"] = (
                output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(change.rows_added)
            )
        name = format_name(table_of(event))
        output = OutputDataset(self.namespace, name, statistics, facets=facets)
        yield self._event(event, f"{name}.commit", RunState.COMPLETE, outputs=[output])
        if not is_dropped:
            yield from self._contract_results(event, self._commit_assertions(event, data))

    def _end_of_old_name(self, event: Event) -> RunEvent:
        """Marquez does not follow a rename, and would go on listing the old name."""
        dropped = lifecycle_state_change_dataset.LifecycleStateChangeDatasetFacet(LifecycleStateChange.DROP)
        output = OutputDataset(self.namespace, event.subject, facets={"lifecycleStateChange": dropped})
        return self._event(event, f"{event.subject}.rename", RunState.COMPLETE, outputs=[output])

    def _commit_assertions(self, event: Event, data: types.CommitData) -> list[Assertion]:
        """Says of each contract in force whether the commit is proven to keep it."""
        with self.database.read() as connection:
            governing = contracts.governing(connection, self.warehouse, table_of(event))
        return [
            Assertion("contract", success=contract_id not in data.failing, name=contract_id)
            for stored in governing
            if stored.state.binding and (contract_id := stored.state.contract.id) not in data.unchecked
        ]

    def _contract_results(self, event: Event, assertions: list[Assertion]) -> Iterator[RunEvent]:
        """A lineage server shows only a dataset's latest assertions, so they include every open finding."""
        if not assertions:
            return
        with self.database.read() as connection:
            findings = check_results.open_findings(connection, event.data.table_id or "")
        names = {assertion.name for assertion in assertions}
        for item in findings:
            other = _finding(
                item.contract, item.rule, item.promise, item.message, False, item.state == "warned"
            )
            if other.name not in names:
                assertions = [*assertions, other]
        # The spec makes this an input facet. Marquez looks for it among the dataset's own, so it is in both.
        facets: dict[str, Any] = {
            "dataQualityAssertions": data_quality_assertions_dataset.DataQualityAssertionsDatasetFacet(
                assertions
            )
        }
        name = format_name(table_of(event))
        table = InputDataset(self.namespace, name, facets, facets=facets)
        is_kept = all(assertion.success or assertion.severity == "warn" for assertion in assertions)
        yield self._event(
            event, f"{name}.contracts", RunState.COMPLETE if is_kept else RunState.FAIL, inputs=[table]
        )

    def _run(self, event: Event, data: types.RunData) -> RunEvent:
        is_report = event.type == "lakepact.run.reported"
        state = _RUN_STATES.get(data.status, RunState.RUNNING) if is_report else RunState.START
        inputs = [
            InputDataset(self.namespace, pin.table, facets=_version(pin.snapshot_id)) for pin in data.inputs
        ]
        outputs = []
        if state is RunState.COMPLETE:
            with self.database.read() as connection:
                record = runs.lookup(connection, self.warehouse, data.run_id)
            outputs = list(map(self._output, record.outputs if record else ()))
        # Runs without a trigger have no name, so those that read the same tables count as one job.
        job = data.trigger or ".".join([*sorted(pin.table for pin in data.inputs)[:1], "run"])
        return self._event(event, job, state, inputs, outputs, run_id=data.run_id)

    def _output(self, output: runs.RunOutput) -> OutputDataset:
        """Marquez takes an output without a schema to have no columns. A run may name any table, or none."""
        record = None
        with suppress(ValueError, BadRequestError), self.database.read() as connection:
            record = tables.lookup(connection, self.warehouse, parse_name(output.table))
        facets = _version(output.snapshot_id)
        if record is None or record.asset or not self.may_describe(record):
            return OutputDataset(self.namespace, output.table, facets=facets)
        facets |= datasets.facets(self.warehouse, record.metadata_location)
        return OutputDataset(self.namespace, format_name(record.name), facets=facets)

    def _event(
        self,
        event: Event,
        job: str,
        state: RunState,
        inputs: Sequence[InputDataset] = (),
        outputs: Sequence[OutputDataset] = (),
        facets: dict[str, RunFacet] | None = None,
        run_id: str = "",
    ) -> RunEvent:
        labels = {"actor": event.data.actor, "lakepact_run": run_id}
        tags = [tags_run.TagsRunFacetFields(key, value, "LAKEPACT") for key, value in labels.items() if value]
        identifier = _as_uuid(run_id) if run_id else uuid.uuid5(uuid.UUID(event.id), job)
        return RunEvent(
            eventType=state,
            eventTime=event.time.isoformat(),
            run=Run(
                str(identifier),
                {"processing_engine": _ENGINE, "tags": tags_run.TagsRunFacet(tags), **(facets or {})},
            ),
            job=Job(
                self.namespace, job, {"jobType": job_type_job.JobTypeJobFacet("BATCH", "LAKEPACT", "JOB")}
            ),
            inputs=list(inputs),
            outputs=list(outputs),
        )


def _lifecycle(event: Event, data: types.CommitData) -> LifecycleStateChange | None:
    if by_verb := _LIFECYCLE_BY_VERB.get(event.type.rpartition(".")[2]):
        return by_verb
    if any(change.kind == "branch-reset" for change in changes_on_main(data)):
        return LifecycleStateChange.OVERWRITE
    if any(change.column or change.kind in ("columns-reordered", "query-changed") for change in data.changes):
        return LifecycleStateChange.ALTER
    return None


def _version(snapshot_id: int | None) -> dict[str, DatasetFacet]:
    if snapshot_id is None:
        return {}
    return {"version": dataset_version_dataset.DatasetVersionDatasetFacet(str(snapshot_id))}


def _failed(violation: types.Violation) -> Assertion:
    name = f"{violation.contract}: {violation.rule} {violation.column or ''}".strip()
    return Assertion(violation.rule, False, violation.column, "error", name, violation.message)


def _finding(
    contract: str, rule: str, promise: str, message: str, is_kept: bool, is_warning: bool
) -> Assertion:
    return Assertion(
        rule, is_kept, None, "warn" if is_warning else "error", f"{contract}: {promise}", message
    )


def _as_uuid(ulid: str) -> uuid.UUID:
    """A ULID and a UUID both have 128 bits."""
    number = 0
    for digit in ulid:
        number = number * 32 + CROCKFORD.index(digit)
    return uuid.UUID(int=number)
