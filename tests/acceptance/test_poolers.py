"""Lakepact works behind PgBouncer in transaction mode, and through the idle time-outs of PostgreSQL and PgBouncer."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from lakepact_common.db import postgres as postgres_connections
from lakepact_common.db.async_lookup import AsyncLookup
from lakepact_common.db.engine import Database
from lakepact_common.db.statements import Statement
from tests.support import lakes
from tests.support.lakes import Process, command, violated_rules, without
from tests.support.services import PgBouncer, eventually

KEY = "a test key"
OTHER_SESSIONS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'lakepact'"


def run(url, data, *arguments):
    ran = command(*arguments, LAKEPACT_DATABASE_URL=url, LAKEPACT_SECRET_KEY=KEY, LAKEPACT_DATA=str(data))
    assert ran.status == 0, ran.out + ran.err
    return ran


def query(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        return connection.execute(sql).fetchall()


@pytest.mark.pgbouncer
def test_servers_workers_and_commands_work_behind_pgbouncer(postgres, receiver, tmp_path):
    with PgBouncer(postgres) as pooler:
        url = pooler.in_front_of(postgres.database())
        run(url, tmp_path, "migrate")
        settings = {"database_url": url, "data": tmp_path, "secret_key": KEY}
        with (
            Process(flags=["--processes", 2], **settings) as server,
            lakes.in_thread(**settings, workers=False) as other,
        ):
            lake = server.lake
            tables = [f"sales.t{number}" for number in range(6)]
            for table in [*tables, "sales.orders"]:
                lake.create(table)
            lake.apply()
            lake.resource("Subscription", "all", events=["table.updated"], to=receiver.hook("all"))

            with ThreadPoolExecutor(len(tables)) as writers:
                list(writers.map(lambda table: [each.write(table) for each in [lake, other] * 10], tables))

            assert violated_rules(lake.commit(without("amount"))) == ["column-dropped"]
            event_ids = {event["id"] for event in other.events("table.updated")}
            assert len(event_ids) == 120
            eventually(lambda: {each.headers["webhook-id"] for each in receiver.at("all")} == event_ids, 90)
            checks = {each["check"]: each["detail"] for each in run(url, tmp_path, "doctor", "--json").json}
            assert "through a pooler" in checks["database"]
            run(url, tmp_path, "backup", "create", tmp_path / "backup.gz")
            assert "will keep trying" not in server.log

            left_in_session = (
                "SELECT name FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels() "
                "UNION ALL SELECT name FROM pg_settings WHERE source = 'session' "
                "AND name NOT IN ('application_name', 'client_encoding')"  # PgBouncer sets these two itself
            )
            assert [row for _ in range(12) for row in query(url, left_in_session)] == []

        copy = pooler.in_front_of(postgres.database())
        run(copy, tmp_path, "backup", "load", tmp_path / "backup.gz")
        with lakes.in_thread(**settings | {"database_url": copy}, workers=False) as restored:
            assert len(restored.write("sales.t0")["snapshots"]) == 21


@pytest.mark.pgbouncer
def test_pgbouncer_in_statement_mode_is_refused_with_its_reason(postgres, tmp_path):
    with PgBouncer(postgres, pool_mode="statement") as pooler:
        url = pooler.in_front_of(postgres.database())
        ran = command("doctor", "--json", LAKEPACT_DATABASE_URL=url, LAKEPACT_DATA=str(tmp_path))
    (finding,) = ran.json
    assert (ran.status, finding["check"]) == (1, "database")
    assert "statement pooling mode" in finding["detail"]


@pytest.mark.pgbouncer
def test_a_database_that_hangs_behind_pgbouncer_is_not_responsive(postgres):
    with PgBouncer(postgres, default_pool_size=1) as pooler:
        url = pooler.in_front_of(postgres.database())
        database = Database(url)
        assert database.is_responsive()
        with psycopg.connect(url) as holder:
            holder.execute("SELECT 1")  # its transaction keeps the only session
            assert not database.is_responsive()


def test_a_direct_connection_prepares_statements_and_is_not_pinged_while_it_is_busy(postgres, monkeypatch):
    monkeypatch.setattr(postgres_connections, "PING_AFTER_SECONDS", 3600)
    database = Database(url := postgres.database())
    assert not database.is_pooled()
    for _ in range(10):
        with database.read() as connection:
            prepared = connection.exec_driver_sql("SELECT count(*) FROM pg_prepared_statements").scalar()
    assert prepared == 1
    with database.read():
        (last,) = query(url, f"SELECT query {OTHER_SESSIONS}")
    assert "pg_prepared_statements" in last[0]
    database.close()


async def use_every_kind_of_connection(database, lookup):
    with database.read() as connection:
        assert connection.exec_driver_sql("SELECT 1").scalar() == 1
    for for_lease in (False, True):
        with database.write(for_lease=for_lease) as connection:
            connection.exec_driver_sql("INSERT INTO marks VALUES (1)")
    return int((await lookup.first({"n": "1"}))[0])


def outlive_idle_timeout(url, all_closed):
    async def use_twice():
        lookup = AsyncLookup(database, Statement("SELECT count(*) FROM marks WHERE n = :n"))
        assert await use_every_kind_of_connection(database, lookup) == 2
        eventually(all_closed)
        assert await use_every_kind_of_connection(database, lookup) == 4
        lookup.close()

    database = Database(url)
    with database.write() as connection:
        connection.exec_driver_sql("CREATE TABLE marks (n int)")
    asyncio.run(use_twice())
    database.close()


def test_connections_that_postgresql_closes_when_idle_are_replaced(postgres):
    url = postgres.database()
    impatient = f"{url}?options=-cidle_session_timeout%3D2s"
    outlive_idle_timeout(impatient, lambda: query(url, f"SELECT pid {OTHER_SESSIONS}") == [])


@pytest.mark.pgbouncer
def test_connections_that_pgbouncer_closes_when_idle_are_replaced(postgres):
    with PgBouncer(postgres, client_idle_timeout=2, server_idle_timeout=1) as pooler:
        url = pooler.in_front_of(postgres.database())
        outlive_idle_timeout(url, lambda: pooler.log.count("closing because: client_idle_timeout") >= 3)


def test_a_server_keeps_listening_and_serving_through_an_idle_timeout(postgres, tmp_path):
    url = postgres.database()
    listener = f"SELECT pid {OTHER_SESSIONS} AND query LIKE 'LISTEN%'"
    lookups = f"SELECT pid {OTHER_SESSIONS} AND query LIKE '%$1%' AND query LIKE '%entries%'"
    impatient = f"{url}?options=-cidle_session_timeout%3D2s"
    with lakes.in_thread(tmp_path, database_url=impatient, workers=False) as lake:
        lake.create()
        listening = eventually(lambda: query(url, listener))
        lake.load()
        eventually(lambda: query(url, lookups) == [])
        lake.write()
        assert query(url, listener) == listening
