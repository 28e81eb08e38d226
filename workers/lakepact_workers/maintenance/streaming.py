"""Finds the snapshots that streaming writers need in order to restart without writing rows twice.

Flink, Kafka Connect and Spark keep their progress in snapshot summaries. Each finds its own by following parents from
the head of a branch, so every snapshot on the way there must stay too.
"""

from lakepact_common.json_types import Json
from lakepact_iceberg.metadata.builder import int_property
from lakepact_iceberg.metadata.streaming_jobs import JobId, jobs_of
from lakepact_iceberg.metadata.table import Table, summary_count

MAX_IDLE_PROPERTY = "lakepact.expire.max-writer-idle-ms"

_UNLIMITED_MS = 10**17
_FLINK_CHECKPOINT = "flink.max-committed-checkpoint-id"


def needed(table: Table, now_ms: float) -> set[int]:
    """Returns the ids of the snapshots that the writers of any branch need."""
    idle_before_ms = now_ms - int_property(table.properties, MAX_IDLE_PROPERTY, _UNLIMITED_MS)
    kept: list[Json] = []
    for ref in table.metadata["refs"].values():
        if ref["type"] == "branch":
            ancestry = list(table.ancestry(ref["snapshot-id"]))
            kept += ancestry[: _snapshots_to_keep(ancestry, idle_before_ms)]
    return {snapshot["snapshot-id"] for snapshot in kept}


def _snapshots_to_keep(ancestry: list[Json], idle_before_ms: float) -> int:
    """Returns how many snapshots of a branch to keep. `ancestry` starts at the branch's head."""
    newest_index: dict[JobId, int] = {}
    oldest_index: dict[JobId, int] = {}
    for index, snapshot in enumerate(ancestry):
        for writer in jobs_of(snapshot):
            newest_index.setdefault(writer, index)
            oldest_index[writer] = index
    count = 0
    successors: dict[str, JobId] = {}  # for each Flink operator, the job that ran it next
    for writer, index in newest_index.items():
        is_replaced = False
        if writer[0] == "flink" and (operator := writer[2]):
            # A restored job gets a new id, keeps its operators' ids, and continues the checkpoint numbers.
            if successor := successors.get(operator):
                first_checkpoint = summary_count(ancestry[oldest_index[successor]], _FLINK_CHECKPOINT)
                last_checkpoint = summary_count(ancestry[index], _FLINK_CHECKPOINT)
                is_replaced = first_checkpoint > last_checkpoint and oldest_index[successor] < index
            successors[operator] = writer
        if not is_replaced and ancestry[index]["timestamp-ms"] >= idle_before_ms:
            count = index + 1
    return count
