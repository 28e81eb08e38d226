"""Records OpenTelemetry spans. Until `start` has found a collector's address, every function here does nothing."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from lakepact_common.logs import logger

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

Attribute = str | int | bool
Kind = Literal["SERVER", "CONSUMER", "INTERNAL"]

_NOTHING: AbstractContextManager[None] = nullcontext()
_tracer: "Tracer | None" = None


def start() -> None:
    """Exports over OTLP/HTTP. OpenTelemetry's own environment variables set the address, headers and sampling."""
    global _tracer
    has_endpoint = any(
        os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") for name in ("ENDPOINT", "TRACES_ENDPOINT")
    )
    if _tracer or not has_endpoint or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return
    if not (find_spec("opentelemetry.exporter") and find_spec("opentelemetry.sdk")):
        # Clusters set these variables for every container, so this must not stop a server.
        logger.warning("no traces are sent without the otel extra: pip install 'lakepact[otel]'")
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": "lakepact"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    _tracer = provider.get_tracer("lakepact")


def request(name: str, caller_traceparent: str) -> AbstractContextManager[None]:
    """Starts a trace, or continues the caller's."""
    return _span(name, "SERVER", caller_traceparent) if _tracer else _NOTHING


def resume(name: str, traceparent: str) -> AbstractContextManager[None]:
    """Continues the trace that an event or a job came from. Without one, the block belongs to no trace."""
    if not _tracer:
        return _NOTHING
    return _span(name, "CONSUMER", traceparent) if traceparent else _untraced()


def step(name: str) -> AbstractContextManager[None]:
    """Records a part of the current span's work, if there is such a span."""
    return _span(name, "INTERNAL", None) if traceparent() else _NOTHING


def describe(attributes: dict[str, Attribute], failed: bool = False) -> None:
    """Adds to the current span. Attributes hold names and counts, and never a secret or a table's values."""
    if _tracer:
        from opentelemetry import trace

        span = trace.get_current_span()
        span.set_attributes(attributes)
        if failed:
            span.set_status(trace.StatusCode.ERROR)


def traceparent() -> str:
    """Returns the current span in the W3C form, or nothing if it is not being recorded."""
    if not _tracer:
        return ""
    from opentelemetry import trace

    span = trace.get_current_span()
    ids = span.get_span_context()
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}" if span.is_recording() else ""


@contextmanager
def _span(name: str, kind: Kind, parent: str | None) -> Iterator[None]:
    """Only an error's type is recorded, because its message may quote anything."""
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    assert _tracer is not None
    context = None if parent is None else TraceContextTextMapPropagator().extract({"traceparent": parent})
    with _tracer.start_as_current_span(
        name, context, trace.SpanKind[kind], record_exception=False, set_status_on_exception=False
    ):
        try:
            yield
        except Exception as error:
            describe({"error.type": type(error).__name__}, failed=True)
            raise


@contextmanager
def _untraced() -> Iterator[None]:
    from opentelemetry import trace

    with trace.use_span(trace.INVALID_SPAN):
        yield
