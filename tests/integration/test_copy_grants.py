"""Tests `lakepact access copy-grants` against a real OpenFGA."""

from functools import partial

import httpx

from tests.support import identity
from tests.support.lakes import command, error, ok

GRANTS = [
    ("member", "role:Käufer #1", "group:analysts"),
    ("read", "namespace:sales", "role:Käufer #1"),
    ("write", "sales.orders", "bob"),
    ("describe", "project:default", "client:a b"),
    *(
        ("describe", "warehouse:default", f"user{number}") for number in range(110)
    ),  # more than a page or a batch
]


def copy(data, store, to, *options):
    return command("access", "copy-grants", "--to", to, "--data", data, *options, LAKEPACT_OPENFGA_URL=store)


def listing(root):
    return [root.cli("access", "list", on, "--json").json for on in ("sales.orders", "role:Käufer #1")]


def test_grants_are_copied_there_and_back(provider, openfga, tmp_path):
    store = openfga.store()
    run = partial(copy, tmp_path, store)
    with identity.secured(tmp_path, provider, workers=False) as root:
        root.create()
        for grant in GRANTS:
            root.grant(*grant)
        before = listing(root)
    count = len(GRANTS) + 3  # root owns the server, the namespace and the table

    assert "no administrator" in run("built-in", "--prune").err
    planned = run("openfga", "--dry-run").out
    assert f"Would copy {count} grants" in planned
    assert "user:root has own on table:sales.orders in warehouse default\n" in planned
    assert "user:user1 has describe on warehouse:default\n" in planned
    assert ok(httpx.post(f"{store}/read", json={}))["tuples"] == []
    assert run("openfga").out == f"Copied {count} grants to openfga, which had 0 already.\n"
    assert run("openfga", "--json").json == {"copied": [], "present": count, "extra": [], "skipped": []}

    with identity.secured(tmp_path, provider, workers=False, openfga_url=store) as root:
        assert listing(root) == before
        assert root.cli("access", "explain", "role:Käufer #1", "sales.orders", "--json").json["roles"] == []
        root.user("alice").load()
        root.user("bob").write()
        root.revoke("write", "sales.orders", "bob")
        root.grant("read", "sales.orders", "carol")
        after = listing(root)

    planned = run("built-in", "--prune", "--dry-run", "--json").json
    assert [text.partition(" on ")[0] for text in planned["copied"] + planned["extra"]] == [
        "user:carol has read",
        "user:bob has write",
    ]
    assert run("built-in", "--json").json == planned
    assert "kept without --prune: user:bob has write" in run("built-in").out
    assert "Removed: user:bob has write" in run("built-in", "--prune").out

    with identity.secured(tmp_path, provider, workers=False) as root:
        assert listing(root) == after
        root.user("carol").load()
        error(root.user("bob").iceberg("GET", root.path("sales.orders")), 404)
        assert len(root.cli("audit", "--action", "grants.copied", "--json").json) == 3
        root.revoke("read", "sales.orders", "carol")
    assert "Removed: user:carol has read" in run("openfga", "--prune").out
    assert run("openfga", "--json").json["extra"] == []


def test_what_cannot_be_copied_is_listed_and_the_rest_is_copied(provider, openfga, tmp_path):
    store = openfga.store()
    with identity.secured(tmp_path, provider, workers=False) as root:
        root.grant("read", "server", "析" * 200)
    ran = copy(tmp_path, store, "openfga")
    assert (ran.status, "too long for OpenFGA" in ran.out, "Copied 1 grant " in ran.out) == (1, True, True)

    own_tuple = {"user": "user:erin", "relation": "member", "object": "group:analysts"}
    ok(httpx.post(f"{store}/write", json={"writes": {"tuple_keys": [own_tuple]}}))
    ran = copy(tmp_path, store, "built-in")
    assert (ran.status, "Cannot copy: user:erin member group:analysts" in ran.out) == (1, True)


def test_openfga_must_be_named(tmp_path):
    assert "Set LAKEPACT_OPENFGA_URL" in copy(tmp_path, "", "openfga").err
