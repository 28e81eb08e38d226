"""Reports how the server, its broker and its workers are doing."""

from dataclasses import dataclass
from importlib.metadata import version

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.model.caller import Caller
from lakepact_catalog.model.privileges import SERVER
from lakepact_catalog.store import check_history, intents, polls
from lakepact_catalog.store.check_history import PromiseTotals
from lakepact_catalog.store.usage import UsageRecorder
from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_common.durations import DAY
from lakepact_common.models import ResponseModel
from lakepact_events.outbox import groups, sinks
from lakepact_events.outbox.log import EventLog, count_between
from lakepact_events.outbox.relay import Relay
from lakepact_workers import health
from lakepact_workers.queue import jobs


class SinkStatus(ResponseModel):
    name: str
    position: int
    backlog: int
    retains: bool


class ServerStatus(ResponseModel):
    version: str
    database: str
    broker: str | None
    broker_problem: str | None
    """Only the server that last tried to relay knows this."""
    backlog: int | None
    """The number of events that the broker has yet to acknowledge."""
    worker_problem: str | None
    """It is set if no worker is running, or the workers are stalled."""
    worker_lag_seconds: int
    """The age of the oldest event that no worker has handled."""
    head: int
    sinks: list[SinkStatus]
    jobs: dict[str, int]


@dataclass(frozen=True, slots=True)
class GatewayHealth:
    warehouse: str
    lag_seconds: float  # of the tables that have a contract or are busy
    problems: int
    in_doubt: int


@dataclass(frozen=True)
class StatusService:
    log: EventLog
    access: AccessControl
    relay: Relay | None
    usage: UsageRecorder
    warehouses: WarehouseStore

    def check_database(self) -> None:
        """Raises if the database does not answer. Anyone may ask."""
        self.log.trimmed()

    def uncounted_uses(self) -> int:
        return self.usage.uncounted

    def status(self, caller: Caller) -> ServerStatus:
        self.access.require(caller.principal, "describe", SERVER)
        head = self.log.head()
        jumps = self.log.jumps()
        workers = health.check(self.log)
        with self.log.database.read() as connection:
            readers = [
                SinkStatus(
                    name=sink.name,
                    position=sink.position,
                    backlog=count_between(sink.position, head, jumps),
                    retains=sink.retains,
                )
                for sink in sinks.list_sinks(connection)
            ]
            job_counts = jobs.count_unfinished(connection, self.log.clock())
        return ServerStatus(
            version=version("lakepact"),
            database=self.log.database.engine.dialect.name,
            broker=str(self.relay.url) if self.relay else None,
            broker_problem=(self.relay.problem or None) if self.relay else None,
            backlog=next((sink.backlog for sink in readers if sink.name == sinks.RELAY), None),
            worker_problem=workers.problem,
            worker_lag_seconds=int(workers.lag_seconds),
            head=head,
            sinks=readers,
            jobs=job_counts,
        )

    def promise_totals(self, caller: Caller, limit: int) -> list[tuple[str, PromiseTotals]]:
        """Returns the last 30 days of the promises that were not kept for longest, each with its warehouse's name."""
        self.access.require(caller.principal, "describe", SERVER)
        now = self.log.clock()
        names = {warehouse.id: warehouse.name for warehouse in self.warehouses.list_all()}
        with self.log.database.read() as connection:
            totals = check_history.totals(connection, now - 30 * DAY, now, limit)
        return [(names.get(item.warehouse_id, ""), item) for item in totals if item.state]

    def gateways(self, caller: Caller) -> list[GatewayHealth]:
        self.access.require(caller.principal, "describe", SERVER)
        now = self.log.clock()
        found = []
        for warehouse in self.warehouses.list_all():
            with self.log.database.read() as connection:
                if warehouse.upstream and (states := polls.states(connection, warehouse).values()):
                    lag = now - max(state.current_as_of or state.since for state in states)
                    problems = {problem["name"] for state in states for problem in state.problems}
                    in_doubt = intents.in_doubt(connection, warehouse, now)
                    found.append(GatewayHealth(warehouse.name, lag, len(problems), len(in_doubt)))
        return found

    def oldest_groups(self, caller: Caller, limit: int) -> set[str]:
        """Returns the sink names of the oldest consumer groups."""
        self.access.require(caller.principal, "describe", SERVER)
        with self.log.database.read() as connection:
            return set(groups.oldest(connection, limit))
