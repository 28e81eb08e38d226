"""Changes of grants reach OpenFGA after their transaction, in order, and before any decision that needs them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lakepact_catalog.auth import queued_authorizer
from lakepact_catalog.auth.openfga import OpenFgaClient
from lakepact_catalog.model import privileges
from lakepact_catalog.model.privileges import Grant
from lakepact_catalog.store import grant_changes
from lakepact_common.errors import UnavailableError
from tests.support import identity
from tests.support.lakes import error, ok

NAME = "sales.orders"


@pytest.fixture
def root(provider, openfga, tmp_path):
    with identity.secured(tmp_path, provider, openfga_url=openfga.store(), workers=False) as lake:
        lake.create()
        lake.grant("describe", NAME, "bob")
        yield lake


def fail(*_):
    raise UnavailableError("down")


def sales(root):
    return privileges.namespace(root.container.warehouses.find("default").securable, ("sales",))


def load_as_bob(root):
    return root.user("bob").iceberg("GET", root.path(NAME))


def test_a_revocation_that_openfga_missed_denies_access_until_it_is_sent(root, monkeypatch):
    root.grant("read", NAME, "bob")
    with monkeypatch.context() as patch:
        patch.setattr(OpenFgaClient, "delete", fail)
        assert "saved" in error(root.try_grant("read", NAME, "bob", "grants/revoke"), 503)
        error(load_as_bob(root), 503)
    error(load_as_bob(root), 403)
    assert len(root.events("grant.removed")) == 1


def test_a_change_that_a_dead_server_had_claimed_is_taken_over(root, monkeypatch):
    monkeypatch.setattr(queued_authorizer, "WAIT_SECONDS", 0.05)
    authorizer = root.container.access.authorizer
    authorizer.settle(None)
    with root.container.database.write() as connection:
        authorizer.add(connection, Grant("user:bob", "own", sales(root)))
        authorizer.remove_all(connection, sales(root))
        authorizer.add(connection, Grant("user:bob", "read", sales(root)))
        first = grant_changes.unsent(connection)[0]
        assert grant_changes.claim(connection, first, root.clock(), root.clock() + 60)
    error(load_as_bob(root), 503)
    root.clock.ahead = 61
    assert authorizer.grants([sales(root)]) == [Grant("user:bob", "read", sales(root))]


def test_a_grant_that_is_rolled_back_or_invalid_changes_nothing(root):
    authorizer = root.container.access.authorizer
    with pytest.raises(UnavailableError), root.container.database.write() as connection:  # noqa: PT012
        authorizer.add(connection, Grant("user:bob", "read", sales(root)))
        fail()
    events = root.events("grant.added")
    too_long = "user:" + "析" * 200  # for OpenFGA
    error(root.try_grant("read", NAME, too_long), 400)
    assert root.events("grant.added") == events
    with root.container.database.write() as connection:
        authorizer.add(connection, Grant(too_long, "read", sales(root)))
    error(load_as_bob(root), 403)


def test_equal_grants_at_once_give_one_event(root):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: ok(root.try_grant("read", NAME, "bob")), range(8)))
    assert sum(reply["changed"] for reply in replies) == 1
    assert [event["data"]["privilege"] for event in root.events("grant.added")].count("read") == 1
    ok(load_as_bob(root))
