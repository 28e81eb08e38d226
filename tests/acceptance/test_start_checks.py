"""A server or a worker with the wrong secret key, or with too old an SQLite, refuses to start and says why."""

import sqlite3
from contextlib import closing

import pytest

from lakepact_app import secret_key, wiring
from lakepact_app.settings import Settings
from lakepact_common.errors import ConfigurationError
from tests.support import lakes
from tests.support.lakes import Process, command, ok


@pytest.fixture
def settings(database_url, tmp_path):
    return {"data": tmp_path / "data", "database_url": database_url}


def start(settings, key):
    container = wiring.assemble(Settings.load(**settings, secret_key=key))
    with closing(container.database):
        secret_key.verify_and_record(container)


def run(settings, key, *arguments):
    environment = {f"LAKEPACT_{name.upper()}": str(value) for name, value in settings.items()}
    return command(*arguments, **environment, LAKEPACT_SECRET_KEY=key)


def key_finding(settings, key):
    findings = run(settings, key, "doctor", "--json").json
    return next(finding for finding in findings if finding["check"] == "secret key")


def store_secrets(lake, receiver):
    lake.resource("Subscription", "all", events=["table.updated"], to=receiver.hook("all"))
    lake.step("sign", consumer="finance", notify=f"{receiver.url}/finance")


@pytest.mark.parametrize("arguments", [["serve"], ["serve", "--processes", "1"], ["worker"]], ids=" ".join)
def test_a_process_with_the_wrong_key_exits_and_says_why(arguments, tmp_path):
    start({"data": tmp_path}, "right")
    process = Process(arguments[0], arguments[1:], data=tmp_path, secret_key="hunter2")
    with pytest.raises(
        AssertionError, match="LAKEPACT_SECRET_KEY is not the one that this catalog uses"
    ) as exit:
        process.__enter__()
    assert process.process.returncode == 1
    assert "hunter2" not in str(exit.value)
    assert "Traceback" not in str(exit.value)


def test_a_lost_key_file_is_named(tmp_path):
    start({"data": tmp_path}, None)
    (tmp_path / "secret.key").unlink()
    with pytest.raises(ConfigurationError, match=r"secret\.key is not the one"):
        start({"data": tmp_path}, None)


def test_a_generated_key_binds_no_other_machine_before_it_has_encrypted_anything(postgres, tmp_path):
    url = postgres.database()
    start({"data": tmp_path / "one", "database_url": url}, None)
    start({"data": tmp_path / "two", "database_url": url}, "shared")
    with pytest.raises(ConfigurationError, match="is not the one"):
        start({"data": tmp_path / "one", "database_url": url}, None)


def test_a_key_is_rotated_in_steps_that_any_two_servers_can_share(settings):
    for keys in ("old", "old,new", "old", "old,new", "new,old", "old,new", "new,old", "new"):
        start(settings, keys)
    with pytest.raises(ConfigurationError, match="is not the one"):
        start(settings, "old")


def test_an_old_key_is_needed_until_its_secrets_are_set_again(settings, receiver):
    with lakes.in_thread(**settings, secret_key="old", workers=False) as lake:  # this records no key
        lake.resource("Subscription", "all", to=receiver.hook("all"))
    with pytest.raises(ConfigurationError, match="cannot decrypt the destination of subscription all"):
        start(settings, "new")
    start(settings, "new,old")
    with pytest.raises(ConfigurationError, match="cannot decrypt"):
        start(settings, "new")
    with lakes.in_thread(**settings, secret_key="new,old", workers=False) as lake:
        lake.resource("Subscription", "all", to=receiver.hook("other"))
    start(settings, "new")


def test_the_doctor_records_no_key(settings):
    assert key_finding(settings, "mistyped")["ok"]
    start(settings, "right")
    assert not key_finding(settings, "mistyped")["ok"]


def test_a_restored_catalog_needs_the_same_key(settings, tmp_path):
    start(settings, "right")
    assert run(settings, "right", "backup", "create", tmp_path / "backup").status == 0
    restored = {"data": tmp_path / "restored"}
    assert run(restored, "right", "backup", "load", tmp_path / "backup").status == 0
    with pytest.raises(ConfigurationError, match="is not the one"):
        start(restored, "wrong")
    start(restored, "right")


def test_a_lost_key_is_replaced_and_its_secrets_are_set_again(settings, receiver):
    start(settings, "lost")
    with lakes.in_thread(**settings, secret_key="lost", workers=False) as lake:
        lake.create()
        lake.apply()
        store_secrets(lake, receiver)

    replaced = run(settings, "new", "replace-key", "--yes")
    assert replaced.out.splitlines()[:2] == [
        "Cannot decrypt the destination of subscription all.",
        "Cannot decrypt the address of signer finance.",
    ]
    start(settings, "new")
    assert "must be set again: the destination of subscription all." in key_finding(settings, "new")["detail"]
    with lakes.in_thread(**settings, secret_key="new") as lake:
        assert ok(lake.manage("GET", "subscriptions/all"))["status"].startswith(
            "failing: The destination was"
        )
        store_secrets(lake, receiver)
        assert ok(lake.manage("GET", "subscriptions/all"))["status"] == "on"
        lake.write()
        lake.step("terminate")
        receiver.hears("all", "table.updated")
        receiver.hears("finance", "contract.deprecated")
    assert key_finding(settings, "new")["ok"]


def test_a_warehouses_secret_needs_its_key_and_can_be_set_again(minio, tmp_path):
    settings = {"data": tmp_path}
    with lakes.in_thread(**settings, secret_key="lost", workers=False) as lake:
        warehouse = {"name": "lake", "location": "s3://lake/keys", "options": minio.options}
        ok(lake.http.post("/management/v1/warehouses", json=warehouse))
    with pytest.raises(
        ConfigurationError, match=r"the option s3\.access-key-id of warehouse lake and 1 more"
    ):
        start(settings, "new")
    assert run(settings, "new", "replace-key", "--yes").status == 0
    with lakes.in_thread(**settings, secret_key="new", workers=False) as lake:
        updated = lake.cli(
            "warehouse", "update", "lake", *(f"--option={k}={v}" for k, v in minio.keys.items())
        )
        assert updated.status == 0, updated.err
    assert key_finding(settings, "new")["ok"]


@pytest.mark.parametrize("name", ["serve", "worker", "migrate"])
def test_an_old_sqlite_is_refused_before_a_database_is_made(name, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(wiring, "start_logging", lambda: None)
    ran = command(name, "--data", tmp_path)
    assert ran.status == 1
    assert "Lakepact needs SQLite 3.35 or later, and this Python has 3.34.1." in ran.err
    assert not (tmp_path / "catalog.db").exists()
