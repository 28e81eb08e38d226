"""Judges the promises about the times in a table's columns. No message gives a time, which is a value of the table."""

from collections.abc import Iterator
from dataclasses import replace

from lakepact_catalog.services.findings import RETRY_SECONDS, PreviousFindings
from lakepact_catalog.store.check_results import CheckFinding
from lakepact_common.durations import format_duration
from lakepact_common.names import format_name
from lakepact_contracts.checks.results import NO_ANSWER, unproven
from lakepact_contracts.checks.time_checks import TimeChecker
from lakepact_contracts.model import AgePromise, DelayPromise
from lakepact_contracts.rules.data import DataDelayed, DataLate, DataTooOld


def findings(
    times: TimeChecker, previous: PreviousFindings, since: float, now: float
) -> Iterator[tuple[CheckFinding, float | None]]:
    """Yields each finding with the time at which it may change without a commit.

    A column that has no value gets its time from `since`.
    """
    contract_id = previous.stored.state.contract.id
    for age in times.promises.ages:
        rule = DataLate if age.of == "newest" else DataTooOld
        kept = CheckFinding(contract_id, rule.name, f"{format_name(age.path)}: {age}", "kept")
        try:
            yield _judge_age(times, age, kept, since, now)
        except NO_ANSWER as reason:
            yield _unproven(times, kept, reason), now + RETRY_SECONDS
    for delay in times.promises.delays:
        kept = CheckFinding(contract_id, DataDelayed.name, str(delay), "kept", basis=times.table.uuid)
        try:
            yield _judge_delay(times, delay, kept, previous), None
        except NO_ANSWER as reason:
            yield _unproven(times, kept, reason), now + RETRY_SECONDS


def _judge_age(
    times: TimeChecker, age: AgePromise, kept: CheckFinding, since: float, now: float
) -> tuple[CheckFinding, float | None]:
    result = times.check_age(age, now)
    if result.kept:
        return kept, result.until
    if result.is_empty and now < since + age.seconds:
        return kept, since + age.seconds
    column = f"column {format_name(age.path)!r} of {format_name(times.promises.name)}"
    period = format_duration(age.seconds)
    message = (
        f"There is no value from the last {period} in {column}."
        if age.of == "newest"
        else f"There are values in {column} that are older than its retention of {period}."
    )
    return replace(kept, state="breached", message=message), None


def _judge_delay(
    times: TimeChecker, delay: DelayPromise, kept: CheckFinding, previous: PreviousFindings
) -> CheckFinding:
    """A row that came late stays late, so the promise is about the latest rows, and the next ones can restore it."""
    earlier, before = previous.lookup(kept)
    late = times.count_delayed(delay, before)
    if not late:
        return earlier if earlier and late is None else kept
    message = f"New rows of {format_name(times.promises.name)} fail the promise '{delay}'. Found: {late:,}."
    return replace(kept, state="breached", message=message)


def _unproven(times: TimeChecker, finding: CheckFinding, reason: Exception) -> CheckFinding:
    violation = unproven(finding.rule, (), finding.promise, format_name(times.promises.name), reason)
    return replace(finding, state="unproven", message=violation.detail, basis="")
