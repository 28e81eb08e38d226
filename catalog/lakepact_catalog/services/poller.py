"""Starts the polls of each warehouse's upstream catalog when they are due."""

import threading
from contextlib import suppress
from dataclasses import asdict

from lakepact_catalog.commit.gateway.polling import Poll, PollStoppedError
from lakepact_catalog.commit.gateway.reconciler import Reconciler
from lakepact_catalog.model.records import Warehouse
from lakepact_catalog.store import polls
from lakepact_catalog.store.polls import PollScope
from lakepact_catalog.store.warehouses import WarehouseStore
from lakepact_catalog.upstream.options import UpstreamSettings
from lakepact_common.db.engine import DB_UNAVAILABLE
from lakepact_common.errors import CatalogError
from lakepact_common.logs import describe_error, logger
from lakepact_events.outbox.log import EventLog

TICK_SECONDS = 1
MAX_PROBLEMS = 1000  # that are kept from one poll
_RETRY_SECONDS = 30  # after a poll that failed, unless its interval is shorter


class Poller:
    """Each poll has threads of its own, so a slow upstream holds up no other, and a full poll no active one."""

    def __init__(self, log: EventLog, warehouses: WarehouseStore, reconciler: Reconciler) -> None:
        self._log = log
        self._warehouses = warehouses
        self._reconciler = reconciler
        self._stop = threading.Event()
        self._lock = threading.Lock()
        self._running: dict[tuple[str, PollScope], threading.Thread] = {}

    def start_due(self) -> None:
        for warehouse in self._warehouses.list_all():
            if warehouse.upstream:
                with self._log.database.read() as connection:
                    states = polls.states(connection, warehouse)
                for scope, state in states.items():
                    interval = _interval(warehouse, scope)
                    wait = min(interval, _RETRY_SECONDS) if state.failure else interval
                    if self._log.clock() >= state.claimed_at + wait:
                        self._start(warehouse, scope, state.claimed_at)

    def start_now(self, warehouse: Warehouse) -> threading.Thread:
        """Starts a full poll, unless this process is running one. Returns its thread."""
        thread = self._start(warehouse, "full", None)
        assert thread is not None
        return thread

    def close(self) -> None:
        self._stop.set()
        for thread in list(self._running.values()):
            thread.join(2)

    def _start(
        self, warehouse: Warehouse, scope: PollScope, claimed_at: float | None
    ) -> threading.Thread | None:
        with self._lock:
            thread = self._running.get((warehouse.id, scope))
            if thread and thread.is_alive():
                return thread
            with self._log.database.write() as connection:
                if not polls.claim(connection, warehouse, scope, claimed_at, self._log.clock()):
                    return None
            thread = threading.Thread(target=self._run, args=(warehouse, scope), name="poll", daemon=True)
            self._running[warehouse.id, scope] = thread
            thread.start()
            return thread

    def _run(self, warehouse: Warehouse, scope: PollScope) -> None:
        database = self._log.database
        started = renewed = self._log.clock()

        def renew_claim() -> None:
            nonlocal renewed
            if self._log.clock() > renewed + _interval(warehouse, scope) / 2:
                renewed = self._log.clock()
                with database.write(for_lease=True) as connection:
                    polls.claim(connection, warehouse, scope, None, renewed)

        try:
            poll = Poll(self._reconciler, warehouse, True, self._stop, renew_claim)
            if scope == "full":
                poll.everything()
            else:
                poll.active_tables()
            problems = [asdict(problem) for problem in poll.problems[:MAX_PROBLEMS]]
            with database.write() as connection:
                polls.finish(connection, warehouse, scope, problems, started)
        except PollStoppedError:
            return
        except Exception as error:
            logger.warning("a poll failed", warehouse=warehouse.name, cause=describe_error(error))
            failure = (
                error.message if isinstance(error, CatalogError) else "The server's log has the details."
            )
            with suppress(*DB_UNAVAILABLE), database.write() as connection:
                polls.fail(connection, warehouse, scope, failure)


def _interval(warehouse: Warehouse, scope: PollScope) -> float:
    settings = UpstreamSettings.of(warehouse.options)
    return settings.full_poll if scope == "full" else settings.poll
