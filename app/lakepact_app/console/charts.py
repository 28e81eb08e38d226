"""Computes the coordinates of charts and graphs, which the templates draw as SVG."""

from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise

from lakepact_app.console.templating import format_span
from lakepact_catalog.services.contract_views import PeriodView, PromiseHistory, PromiseHistoryList

WIDTH = 440
HEIGHT = 120
MARGIN = 6
BOX_WIDTH = 240
BOX_HEIGHT = 44
ROW_HEIGHT = 56
COLUMN_WIDTH = 330
MIN_SEGMENT_PERCENT = 0.4


@dataclass(frozen=True, slots=True)
class Chart:
    summary: str
    start: datetime
    end: datetime
    line: str = ""
    bars: tuple[tuple[float, float, float, float], ...] = ()  # x, y, width and height


@dataclass(frozen=True, slots=True)
class Segment:
    period: PeriodView
    left: float  # in percent of the bar, as is the width
    width: float


@dataclass(frozen=True, slots=True)
class Timeline:
    start: datetime
    bars: list[tuple[PromiseHistory, list[Segment]]]


@dataclass(frozen=True, slots=True)
class GraphNode:
    column: int
    kind: str
    name: str
    link: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class GraphLayout:
    boxes: dict[GraphNode, tuple[int, int]]
    lines: list[str]
    width: int
    height: int


def rows_over_time(points: list[tuple[datetime, int]]) -> Chart | None:
    """Draws a step for each commit. The points are in order of time."""
    if len(points) < 2:
        return None
    most_rows = max(1, *(rows for _, rows in points))
    step = (WIDTH - 2 * MARGIN) / len(points)
    corners = (
        f"{MARGIN + (index + side) * step:.1f},{_y(rows / most_rows):.1f}"
        for index, (_, rows) in enumerate(points)
        for side in (0, 1)
    )
    line = f"{MARGIN},{_y(0)} {' '.join(corners)} {WIDTH - MARGIN},{_y(0)}"
    (start, first_rows), (end, last_rows) = points[0], points[-1]
    return Chart(f"From {first_rows:,} to {last_rows:,} rows; at most {most_rows:,}", start, end, line)


def waits_for_data(arrivals: list[datetime], now: datetime) -> Chart | None:
    """Draws a bar for each wait between two arrivals of rows. The last wait is still going on."""
    if not arrivals:
        return None
    waits = [max(0, (later - earlier).total_seconds()) for earlier, later in pairwise([*arrivals, now])]
    longest = max(*waits, 1)
    step = min(40, (WIDTH - 2 * MARGIN) / len(waits))
    tops = (min(_y(wait / longest), _y(0) - 2) for wait in waits)
    bars = tuple((MARGIN + index * step, top, step * 0.8, _y(0) - top) for index, top in enumerate(tops))
    summary = f"New rows {format_span(waits[-1])} ago; the longest wait was {format_span(max(waits))}"
    return Chart(summary, arrivals[0], now, bars=bars)


def timeline(history: PromiseHistoryList, now: datetime) -> Timeline | None:
    """Draws a bar for each promise. All start with the oldest period, so that a young contract fills the width."""
    starts = [period.start for promise in history.promises for period in promise.periods]
    if not starts:
        return None
    start = max(history.since, min(starts))
    length = max((now - start).total_seconds(), 0.001)

    def segment(period: PeriodView) -> Segment:
        left, right = (
            100 * max(0, (time - start).total_seconds()) / length
            for time in (period.start, period.end or now)
        )
        width = max(right - left, MIN_SEGMENT_PERCENT)
        return Segment(period, min(left, 100 - width), width)

    # A short breach is widened to be seen, so it is drawn over the periods in which the promise was kept.
    bars = [
        (
            promise,
            [
                segment(period)
                for period in sorted(promise.periods, key=lambda period: period.state != "kept")
            ],
        )
        for promise in history.promises
    ]
    return Timeline(start, bars)


def layout_graph(edges: list[tuple[GraphNode, GraphNode]]) -> GraphLayout:
    boxes: dict[GraphNode, tuple[int, int]] = {}
    rows_by_column = [0, 0, 0]
    for node in dict.fromkeys(node for edge in edges for node in edge):
        boxes[node] = (1 + node.column * COLUMN_WIDTH, 1 + rows_by_column[node.column] * ROW_HEIGHT)
        rows_by_column[node.column] += 1
    lines = [_curve(boxes[source], boxes[target]) for source, target in dict.fromkeys(edges)]
    width = 2 + max((x for x, _ in boxes.values()), default=0) + BOX_WIDTH
    return GraphLayout(boxes, lines, width, max(rows_by_column) * ROW_HEIGHT)


def _curve(source: tuple[int, int], target: tuple[int, int]) -> str:
    """Returns the SVG path from the right side of one box to the left side of another."""
    x1, y1 = source[0] + BOX_WIDTH, source[1] + BOX_HEIGHT // 2
    x2, y2 = target[0], target[1] + BOX_HEIGHT // 2
    middle = (x1 + x2) // 2
    return f"M{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}"


def _y(fraction: float) -> float:
    return HEIGHT - MARGIN - fraction * (HEIGHT - 2 * MARGIN)
