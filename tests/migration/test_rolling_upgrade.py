"""The previous release keeps serving and working on PostgreSQL, during the migration and beside this release."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pyarrow as pa
import pytest
from pyiceberg.exceptions import ForbiddenError

from lakepact_app import migrations
from tests.support import lakes, orders
from tests.support.lakes import Process, command, ok, violated_rules, without
from tests.support.releases import RELEASES, Release
from tests.support.services import eventually

KEY = "a test key"
TABLES = [f"sales.t{number}" for number in range(4)]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return Release(RELEASES[-1], tmp_path_factory.mktemp("release"))


@pytest.fixture
def settings(postgres, tmp_path):
    return {
        "data": tmp_path / "data",
        "database_url": postgres.database(),
        "secret_key": KEY,
        "system_warehouse": "none",
    }


def migrate(settings, *flags):
    ran = command("migrate", *flags, LAKEPACT_DATABASE_URL=settings["database_url"])
    assert ran.status == 0, ran.err
    return ran.out


def query(settings, sql):
    with psycopg.connect(settings["database_url"]) as connection:
        return connection.execute(sql).fetchone()[0]


class Writers:
    """Commits to each table without a pause, through each of `servers` in turn. Any failed commit fails the test."""

    def __init__(self, *servers):
        self.servers = list(servers)
        self.commits = dict.fromkeys(TABLES, 0)
        self._stop = threading.Event()

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(len(TABLES)) as pool:
            self._futures = [pool.submit(self._write, table) for table in TABLES]
            try:
                yield self
            finally:
                self._stop.set()
            self._raise_failures()

    def advance(self, commits=6):
        """Waits for that many more commits to every table."""
        goals = {table: count + commits for table, count in self.commits.items()}
        eventually(
            lambda: self._raise_failures() or all(self.commits[table] >= goals[table] for table in TABLES), 90
        )

    def _raise_failures(self):
        for future in self._futures:
            if future.done():
                future.result()

    def _write(self, table):
        while not self._stop.wait(0.03):
            servers = self.servers
            servers[self.commits[table] % len(servers)].write(table)
            self.commits[table] += 1


@pytest.mark.slow
def test_no_commit_fails_and_no_event_is_lost_during_a_rolling_upgrade(release, settings, receiver):
    def all_delivered(lake):
        expected = {event["id"] for event in lake.events("table.updated")}
        eventually(lambda: expected <= {each.headers["webhook-id"] for each in receiver.at("all")}, 90)

    with release.server(**settings) as old_server:
        old = old_server.lake
        assert query(settings, "SELECT version_num FROM alembic_version") >= migrations.OLDEST_COMPATIBLE
        for table in [*TABLES, "sales.orders"]:
            old.create(table)
        old.apply()
        old.resource("Subscription", "all", events=["table.updated"], to=receiver.hook("all"))
        writers = Writers(old)
        with writers.running():
            writers.advance()
            assert "migrate --finish" in migrate(settings)
            writers.advance()
            with Process(**settings, workers=False) as new_server:
                new = new_server.lake
                writers.servers = [old, new]
                writers.advance()
                all_delivered(new)  # by the old workers alone
                with Process("worker", **settings) as new_worker:
                    writers.advance()
                    writers.servers = [old]
                    writers.advance(2)  # no request to the new server is still on its way
                    all_delivered(new)
                    logs = new_worker.log
                for lake in (old, new):
                    assert violated_rules(lake.commit(without("amount"))) == ["column-dropped"]
                    (history,) = ok(lake.manage("GET", "tables/sales.t0/history?limit=1000")).values()
                    assert all(version["changes"] for version in history[:-1])
                logs += old_server.log + new_server.log
        assert [line for line in logs.splitlines() if re.search(r'"level": "(warning|error)"', line)] == []
        seen_by_old = old.events()

    assert "migrate --finish" not in migrate(settings, "--finish")
    with lakes.in_thread(**settings) as lake:  # it checks the events' sequences at the end
        assert lake.events()[: len(seen_by_old)] == seen_by_old
        assert {table: len(lake.load(table)["metadata"]["snapshots"]) for table in TABLES} == writers.commits
        assert len(lake.events("table.updated")) == sum(writers.commits.values())
        packed = "SELECT count(*) FROM events WHERE get_byte(body, 0) = 1"
        assert query(settings, packed) == 0
        lake.write()
        assert query(settings, packed) > 0
        all_delivered(lake)


def test_what_an_old_server_enforces_of_a_contract_that_a_new_one_applied(release, settings):
    """docs/guides/upgrade.md says so."""
    with release.server(**settings, workers=False) as old_server:
        old = old_server.lake
        orders.create(old, 1)
        migrate(settings)
        with lakes.in_thread(**settings, workers=False) as new:
            table = old.catalog.load_table(orders.NAME)
            no_id = pa.table([[None], [1.0], ["n"]], schema=orders.SCHEMA)
            new.apply("- {name: id, required: true}", sla=orders.terms(onViolation="quarantine"))
            with pytest.raises(ForbiddenError, match="null-values"):
                table.append(no_id)

            unique = "- {name: id, required: true, unique: true}"
            revision = {"version": "2.0.0", "sla": orders.terms(uniqueness="commit")}
            new.apply(unique, **revision)
            table.append(orders.orders(1, first=50))
            table.append(orders.orders(1, first=50))

            old.step("sign", consumer="finance")  # it writes the contract back without the new term
            table = new.catalog.load_table(orders.NAME)
            table.append(orders.orders(1, first=50))
            table.delete("id = 50")
            new.apply(unique, **revision)
            table.append(orders.orders(1, first=50))
            with pytest.raises(ForbiddenError, match="duplicate-values"):
                table.append(orders.orders(1, first=50))

            new.create("sales.even")
            even = "- {name: amount, logicalType: number, logicalTypeOptions: {multipleOf: 2}}"
            new.apply(even, "sales.even", id="even")
            assert old.commit(without("note"), "sales.even").status_code == 500


def test_the_wrong_key_is_refused_on_the_previous_releases_database(release, settings, receiver):
    with release.server(**settings, workers=False) as old_server:
        old_server.lake.resource("Subscription", "all", to=receiver.hook("all"))
    migrate(settings, "--finish")
    with pytest.raises(AssertionError, match="cannot decrypt the destination of subscription all"):
        Process(**settings | {"secret_key": "another key"}).__enter__()
