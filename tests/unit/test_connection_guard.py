"""The guard in `tests.support.connection_guard` notices what it is there for."""

import pytest

from lakepact_common.db.engine import Database
from lakepact_iceberg.io.local import LocalStore
from tests.support import connection_guard


@pytest.fixture
def database(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/catalog.db")
    yield database
    database.close()


def take_problems():
    problems = [problem.partition(":")[0] for problem in connection_guard.problems]
    connection_guard.problems.clear()
    return problems


def test_a_second_connection_is_reported(database):
    with database.write(), database.read():
        pass
    assert take_problems() == ["A thread took a second database connection"]


def test_storage_is_reported_only_inside_a_write_transaction(database, tmp_path, monkeypatch):
    monkeypatch.setattr(connection_guard, "_callers", lambda: ["the product"])
    store = LocalStore(f"file://{tmp_path}")
    store.write(f"file://{tmp_path}/file", b"")
    assert take_problems() == []
    with database.write():
        store.read(f"file://{tmp_path}/file")
    assert take_problems() == ["Storage was called inside a write transaction"]
