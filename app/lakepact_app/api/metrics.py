"""The metrics that a server counts in memory: those of one process, or the totals of several."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, ProcessCollector, values
from prometheus_client import generate_latest as render
from prometheus_client.multiprocess import MultiProcessCollector

_USAGE_HELP = "Uses that were dropped because the buffer was full."


class ProcessMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._process = ProcessCollector(registry=self.registry)
        self._uncounted = _RunningTotal(
            Counter("lakepact_usage_uncounted", _USAGE_HELP, registry=self.registry)
        )

    def sample(self, uncounted_uses: int) -> None:
        self._uncounted.advance(uncounted_uses)

    def render(self) -> bytes:
        return render(self.registry)


class SharedMetrics(ProcessMetrics):
    """Each process counts in files of its own, and any of them reports the sum of all the files."""

    def __init__(self, folder: Path, name: str, started: float) -> None:
        """A process that replaces another has the same `name`, and goes on from its counts."""
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)
        values.ValueClass = values.MultiProcessValue(lambda: name)  # type: ignore[no-untyped-call]
        super().__init__()
        self._totals = _Totals(folder, started)
        self._counters: dict[str, _RunningTotal] = {}
        self._gauges: dict[str, Gauge] = {}
        for metric in self._process.collect():
            if metric.type == "counter":
                self._counters[metric.name] = _RunningTotal(
                    Counter(metric.name, metric.documentation, registry=None)
                )
            elif metric.name == "process_start_time_seconds":
                Gauge(metric.name, metric.documentation, registry=None, multiprocess_mode="min").set(started)
            else:
                self._gauges[metric.name] = Gauge(
                    metric.name, metric.documentation, registry=None, multiprocess_mode="sum"
                )

    def sample(self, uncounted_uses: int) -> None:
        super().sample(uncounted_uses)
        for metric in self._process.collect():
            if counter := self._counters.get(metric.name):
                counter.advance(metric.samples[0].value)
            elif gauge := self._gauges.get(metric.name):
                gauge.set(metric.samples[0].value)

    def render(self) -> bytes:
        return render(self._totals)


class _RunningTotal:
    """Feeds a counter from a total that this process keeps elsewhere."""

    def __init__(self, counter: Counter) -> None:
        self._counter = counter
        self._lock = threading.Lock()
        self._total = 0.0

    def advance(self, total: float) -> None:
        with self._lock:
            self._counter.inc(max(0, total - self._total))
            self._total = max(total, self._total)


@dataclass(frozen=True)
class _Totals:
    folder: Path
    started: float

    def collect(self) -> Iterator[Metric]:
        """Adds the `_created` series, which the library leaves out when it sums processes."""
        files = [file for file in self.folder.glob("*.db") if _is_ready(file)]
        for metric in MultiProcessCollector.merge(files):  # type: ignore[no-untyped-call]
            for sample in list(metric.samples):
                if metric.name.startswith("lakepact_") and sample.name.endswith(("_total", "_count")):
                    metric.add_sample(f"{metric.name}_created", sample.labels, self.started)
            yield metric


def _is_ready(file: Path) -> bool:
    """A file is empty for a moment after a process has created it."""
    with suppress(FileNotFoundError):
        return file.stat().st_size > 0
    return False
