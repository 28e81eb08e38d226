"""After the database is restored or replaced, event consumers get every new event or a clear error."""

import itertools
import json
import shutil
import sqlite3
import subprocess
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import lakepact
from lakepact import client
from lakepact_events.outbox import restores, sinks
from tests.support import lakes, services
from tests.support.brokers import broker_of, stored
from tests.support.followers import Follower
from tests.support.lakes import Process, command, error, ok
from tests.support.services import eventually

pytestmark = pytest.mark.xdist_group("brokers")

FEED = "/management/v1/events"
KEY = "a test key"


class Site:
    """A catalog that can be saved, changed and then restored, by one of several methods."""

    def __init__(self, means, folder, request):
        self.means = means
        self.folder = folder
        self.file = folder / "catalog.db"
        self.saved = folder / "saved"
        # The local pg_dump may be too old for a container's server.
        self.postgres = request.getfixturevalue("local_postgres") if "postgres" in means else None
        self.url = self.postgres.database() if self.postgres else f"sqlite:///{self.file}"

    def serve(self, **settings):
        return lakes.in_thread(self.folder / "data", database_url=self.url, secret_key=KEY, **settings)

    def command(self, *arguments):
        environment = {"LAKEPACT_DATABASE_URL": self.url, "LAKEPACT_SECRET_KEY": KEY}
        ran = command(*arguments, "--data", self.folder / "data", **environment)
        assert ran.status == 0, ran.err

    def save(self):
        if self.means.startswith("backup"):
            self.command("backup", "create", self.saved)
        elif self.postgres:
            self._postgres("pg_dump", "--format=custom", "--file", self.saved)
        else:
            with closing(sqlite3.connect(self.file)) as source, closing(sqlite3.connect(self.saved)) as copy:
                source.backup(copy)

    def restore(self):
        if self.means == "postgres-dump":
            self._postgres("pg_restore", "--clean", "--single-transaction", self.saved)
        elif self.means in ("sqlite-copy", "disk-snapshot"):
            with (
                closing(sqlite3.connect(self.saved)) as source,
                closing(sqlite3.connect(self.file)) as target,
            ):
                source.backup(target)
            if self.means == "disk-snapshot":  # which leaves no trace
                (self.folder / "catalog.db-head").unlink(missing_ok=True)
        else:
            self.url = self.postgres.database() if self.postgres else f"sqlite:///{self.folder}/new.db"
            if self.means.startswith("backup"):
                self.command("backup", "load", self.saved)
            else:
                shutil.rmtree(self.folder / "data")

    def _postgres(self, program, *arguments):
        path = Path(self.postgres.command[0]).with_name(program)
        subprocess.run([path, "--dbname", self.url, *arguments], check=True, capture_output=True)


@pytest.fixture
def site(request, tmp_path):
    return Site(request.param, tmp_path, request)


def restored_by(*means):
    return pytest.mark.parametrize("site", means, indirect=True)


def write(lake, count):
    """Makes `count` commits, and returns their events."""
    lake.try_create()
    for _ in range(count):
        lake.write()
    return lake.events("table.updated")[-count:]


def lose_events(site, lake):
    write(lake, 1)
    site.save()
    return write(lake, 4)


def read(lake, after):
    return lake.http.get(FEED, params={"after": after, "type": "table.updated"})


def stream(lake, last_event_id):
    headers = {"accept": "text/event-stream", "last-event-id": last_event_id}
    return lake.http.stream("GET", FEED, headers=headers)


def streamed(response, field, count):
    lines = (line for line in response.iter_lines() if line.startswith(f"{field}: "))
    return [line.removeprefix(f"{field}: ") for line in itertools.islice(lines, count)]


@restored_by("backup-sqlite", "backup-postgres")
def test_old_cursors_return_every_new_event_after_a_backup_is_loaded(site):
    with site.serve() as lake:
        lose_events(site, lake)
        page = ok(lake.http.get(FEED))
    site.restore()
    with site.serve() as lake:
        assert ok(read(lake, page["cursor"]))["events"] == []
        new = write(lake, 8)
        for cursor in (page["next"], page["cursor"]):
            assert ok(read(lake, cursor))["events"] == new
            with stream(lake, cursor) as response:
                assert list(map(json.loads, streamed(response, "data", 8))) == new
            tail = lake.cli("events", "tail", "--no-follow", "--json", "--after", cursor)
            assert list(map(json.loads, tail.out.splitlines())) == new


@restored_by("backup-sqlite", "backup-postgres", "sqlite-copy", "postgres-dump")
def test_positions_and_sequences_never_repeat_after_a_restore(site):
    with site.serve() as lake:
        lose_events(site, lake)
        lake.create("later.orders")
        location = lake.load("later.orders")["metadata-location"]
        old = lake.events()
    site.restore()
    with site.serve() as lake:
        kept = len(lake.events())
        write(lake, 2)
        lake.catalog.create_namespace("later")
        lake.catalog.register_table("later.orders", location)  # a key that the restored log has never had
        new = lake.events()[kept:]
    for number in ("position", "sequence"):
        assert min(int(event[number]) for event in new) > max(int(event[number]) for event in old)


def test_a_restart_leaves_no_gap_in_positions(database_url, tmp_path):
    for _ in range(2):
        with lakes.in_thread(tmp_path, database_url=database_url) as lake:
            write(lake, 1)
            positions = [event["position"] for event in lake.events()]
    assert positions == ["1", "2", "3", "4"]


@pytest.mark.postgres
def test_recovery_from_a_postgres_archive_is_detected(tmp_path):
    with services.Postgres() as postgres:
        url = postgres.database()
        with lakes.in_thread(tmp_path, database_url=url) as lake:
            write(lake, 1)
        postgres.kill()
        (postgres.folder / "data/recovery.signal").touch()
        postgres.command += ["-c", "restore_command=false", "-c", "hot_standby=off"]
        postgres.start()
        with lakes.in_thread(tmp_path, database_url=url) as lake:
            assert int(write(lake, 1)[0]["position"]) > 4


@restored_by("sqlite-copy", "postgres-dump", "disk-snapshot", "new-sqlite", "new-postgres")
def test_a_cursor_from_the_lost_log_is_refused_after_the_new_log_has_grown_past_it(site):
    with site.serve() as lake:
        lose_events(site, lake)
        cursor = ok(lake.http.get(FEED))["cursor"]
        with stream(lake, "0") as response:
            last_event_id = streamed(response, "id", len(lake.events()))[-1]
    site.restore()
    with site.serve() as lake:
        write(lake, 8)
        assert "restored or replaced" in error(read(lake, cursor), 410)
        error(lake.http.put("/management/v1/groups/etl", json={"after": cursor}), 410)
        with stream(lake, last_event_id) as response:
            assert response.status_code == 410


@restored_by("sqlite-copy", "postgres-dump", "disk-snapshot", "new-sqlite")
def test_a_bare_position_from_the_lost_log_is_refused_once_the_restore_is_known(site):
    with site.serve() as lake:
        position = lose_events(site, lake)[-1]["position"]
    site.restore()
    if site.means in ("disk-snapshot", "new-sqlite"):
        site.command("events", "mark-restored")
    with site.serve() as lake:
        write(lake, 8)
        assert "restored or replaced" in error(read(lake, position), 410)


@restored_by("disk-snapshot")
def test_tail_stops_when_its_log_is_replaced(site, monkeypatch):
    call = client.Client.call
    with ExitStack() as servers:
        lake = servers.enter_context(site.serve())
        lose_events(site, lake)

        def replace_after_the_first_page(self, *arguments, **query):
            page = call(self, *arguments, **query)
            monkeypatch.undo()
            servers.close()
            site.restore()
            restored = servers.enter_context(site.serve())
            write(restored, 8)
            self.url = restored.url
            return page

        monkeypatch.setattr(client.Client, "call", replace_after_the_first_page)
        tail = lake.cli("events", "tail", "--no-follow")
    assert (tail.status, "restored or replaced" in tail.err) == (1, True)


@pytest.mark.slow
@restored_by("backup-sqlite", "disk-snapshot")
def test_a_running_http_subscription_continues_or_fails_and_its_group_misses_nothing(site):
    with Process(database_url=site.url, data=site.folder / "data") as server:
        with Follower(server.lake.url, group="etl") as follower:
            follower.gets(lose_events(site, server.lake))
            server.kill()
            site.restore()
            with site.serve() as lake:
                new = write(lake, 8)
            server.environment["LAKEPACT_DATABASE_URL"] = site.url
            server.start()
            if site.means == "backup-sqlite":
                follower.gets(new)
                return
            assert "restored or replaced" in str(eventually(lambda: follower.error))
        with Follower(server.lake.url, group="etl") as follower:
            follower.gets(new)


@pytest.mark.parametrize("kind", ["nats", "kafka"])
@restored_by("backup-sqlite", "disk-snapshot", "new-sqlite")
def test_consumers_of_a_broker_get_every_new_event_once(site, kind, request):
    group = uuid.uuid4().hex
    with broker_of(kind, request) as url:
        url = url.replace("partitions=3", "partitions=1")
        with Follower(url, types="table.updated") as running:
            with site.serve(broker_url=url) as lake:
                running.gets(lose_events(site, lake))
            with lakepact.subscribe_blocking(url, types="table.updated", group=group) as events:
                assert len(list(itertools.islice(events, 5))) == 5
            site.restore()
            with site.serve(broker_url=url) as lake:
                new = write(lake, 8)
                running.gets(new)
        with Follower(url, types="table.updated", group=group) as restarted:
            restarted.gets(new)
    ids = [event["id"] for event in new]
    assert [event.id for event in running.events[5:]] == [event.id for event in restarted.events] == ids


@pytest.mark.nats
@restored_by("disk-snapshot")
def test_the_relay_and_workers_continue_after_a_restore_while_they_run(site, receiver):
    with services.Nats() as broker, site.serve(broker_url=broker.url) as lake:
        lake.resource("Subscription", "all", events=["table.updated"], to=receiver.hook("all"))
        lose_events(site, lake)
        eventually(lambda: [sink["backlog"] for sink in lake.status()["sinks"]] == [0, 0])
        site.restore()
        new = {event["id"] for event in write(lake, 2)}
        eventually(lambda: new <= {json.loads(body)["id"] for *_, body in stored(broker.url)})
        eventually(lambda: new <= {request.headers["webhook-id"] for request in receiver.at("all")})


@restored_by("backup-sqlite", "disk-snapshot")
def test_a_trigger_ignores_lost_commits_that_a_broker_still_holds(site):
    with site.serve(workers=False) as lake:
        write(lake, 1)
        lake.resource("Trigger", "model", inputs=["sales.orders"], when={"rowsChanged": 3})
        site.save()
        lost = write(lake, 4)
    site.restore()
    with site.serve(workers=False) as lake:
        new = write(lake, 2)
        lake.container.log_consumer().dispatch_from_broker(
            [json.dumps(event).encode() for event in lost + new]
        )
        with lake.container.database.read() as connection:
            (state,) = connection.exec_driver_sql("SELECT state FROM resources").one()
        assert sum(json.loads(state)["rows"].values()) == 2


@restored_by("backup-sqlite", "backup-postgres")
def test_backlogs_pages_and_backups_handle_the_gap_in_positions_after_a_restore(site):
    with site.serve(workers=False) as lake:
        write(lake, 1)
        site.save()
    site.restore()
    with site.serve(workers=False) as lake:
        with lake.container.database.write() as connection:
            sinks.register(connection, sinks.RELAY, 1)
        write(lake, 3)
        events = lake.events()
        assert lake.status()["backlog"] == len(events) - 1
        first = ok(lake.http.get(f"{FEED}/recent", params={"limit": 4}))
        second = ok(lake.http.get(f"{FEED}/recent", params={"limit": 4, "before": first["next"]}))
        assert (first["events"] + second["events"], second["next"]) == (events[::-1], None)
    site.saved.unlink()
    site.save()
    (site.folder / "new.db").unlink(missing_ok=True)
    site.restore()
    with site.serve(workers=False) as lake:
        assert lake.events() == events
        (new,) = write(lake, 1)
        assert int(new["position"]) > int(events[-1]["position"]) + 1


@restored_by("backup-sqlite")
def test_cursors_work_after_loading_a_backup_whose_events_have_all_expired(site):
    with site.serve(workers=False) as lake:
        position = write(lake, 3)[-1]["position"]
        lake.container.log.trim(lake.clock() + 1)
        site.save()
    site.restore()
    with site.serve() as lake:
        lake.write()
        assert len(ok(read(lake, position))["events"]) == 1


@restored_by("backup-sqlite")
def test_a_second_restore_does_not_make_the_first_ones_cursors_resumable(site):
    with site.serve() as lake:
        write(lake, 1)
        with lake.container.database.write() as connection:
            restores.jump(connection, lake.clock(), resumable=False)
            restores.jump(connection, lake.clock(), resumable=True)
        error(read(lake, "9"), 410)
