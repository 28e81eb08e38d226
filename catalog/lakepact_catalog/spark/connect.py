"""Runs SQL on a Spark Connect server. No error that leaves this module has a table's value or the URL."""

import atexit
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from lakepact_common.durations import format_duration
from lakepact_common.extras import require_extra

_SESSION_SETTINGS = (
    "spark.sql.variable.substitute=false",  # Spark would expand `${env:KEY}`, even within a quoted name
    "spark.sql.caseSensitive=true",
    "spark.sql.session.timeZone=UTC",
)
_RETRY_POLICY = {"max_retries": 4}  # about five seconds, where the default is ten minutes
# Pings find a server that has vanished. By default, gRPC refuses more than one in five minutes.
_CHANNEL_OPTIONS = [("grpc.keepalive_time_ms", 360_000)]
_LOGGERS_OF_ERROR_MESSAGES = ("SQLQueryContextLogger", "DataFrameQueryContextLogger")
_ERROR_CONDITION = re.compile(r"[A-Z][A-Z0-9_.]{0,99}")


class SparkError(Exception):
    """Spark cannot be reached, or a statement failed there. The message is a clause that says which."""


@dataclass(frozen=True)
class SparkServer:
    """Each warehouse is a catalog of the same name there."""

    url: str = field(repr=False)
    least_bytes: int  # less data than this stays with the worker
    seconds: float  # the time limit for one statement

    def __post_init__(self) -> None:
        for module in ("pyspark", "grpc"):
            require_extra(module, "spark")

    def run(self, statement: str) -> tuple[Any, ...]:
        """Runs a statement in a session of its own, which has cached no table. Returns the first row, if any."""
        timed_out = threading.Event()
        try:
            with self._session(timed_out) as client:
                for setting in _SESSION_SETTINGS:
                    _first_row(client, f"SET {setting}")
                return _first_row(client, statement)
        except Exception as error:
            reason = _describe(error)
        if timed_out.is_set():
            reason = f"Spark took more than {format_duration(self.seconds)}"
        raise SparkError(reason)  # outside the handler, so that no traceback can show Spark's own message

    @contextmanager
    def _session(self, timed_out: threading.Event) -> Iterator[Any]:
        from pyspark.logger import PySparkLogger
        from pyspark.sql.connect.client import SparkConnectClient

        for name in _LOGGERS_OF_ERROR_MESSAGES:
            PySparkLogger.getLogger(name).disabled = True
        client = SparkConnectClient(self.url, "lakepact", _CHANNEL_OPTIONS, _RETRY_POLICY)
        atexit.unregister(client._cleanup_ml_cache)  # it would keep every client in memory

        def release() -> None:
            """Ends the session, and so stops whatever is running in it."""
            with suppress(Exception):
                client.release_session()

        def time_out() -> None:
            timed_out.set()
            release()

        timer = threading.Timer(self.seconds, time_out)
        timer.daemon = True
        with closing(client):
            timer.start()
            try:
                yield client
            finally:
                timer.cancel()
                client.set_retry_policies([])
                release()


def _first_row(client: Any, statement: str) -> tuple[Any, ...]:
    from pyspark.sql.connect import proto

    rows = client.to_table(proto.Plan(root=proto.Relation(sql=proto.SQL(query=statement))), {})[0]
    return tuple(column[0].as_py() for column in rows.columns) if len(rows) else ()


def _describe(error: Exception) -> str:
    """Names the kind of failure. Spark's messages quote values, and the client's quote the URL."""
    from pyspark.errors.exceptions.connect import SparkConnectGrpcException

    kind = type(error).__name__
    if isinstance(error, SparkConnectGrpcException):
        status = error.getGrpcStatusCode().name
        if status == "UNAVAILABLE":
            return "Spark cannot be reached"
        if status in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            return "Spark refused the login"
        if _ERROR_CONDITION.fullmatch(condition := error.getCondition() or ""):
            kind = condition
    return f"Spark failed with {kind}, and its log has the details"
