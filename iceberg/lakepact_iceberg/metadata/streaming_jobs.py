"""Tells which streaming jobs wrote a snapshot. Flink, Kafka Connect and Spark each say so in its summary."""

from collections.abc import Iterator

from lakepact_common.json_types import Json

JobId = tuple[str, ...]  # the engine, then the ids that it gives the job


def jobs_of(snapshot: Json) -> Iterator[JobId]:
    summary = snapshot.get("summary") or {}
    if job := summary.get("flink.job-id"):
        yield "flink", job, summary.get("flink.operator-id", "")
    if query := summary.get("spark.sql.streaming.queryId"):
        yield "spark", query
    # The key ends in the control topic and the consumer group.
    yield from (("kafka", key) for key in summary if key.startswith("kafka.connect.offsets."))
