"""Puts a warehouse in front of another catalog."""

from contextlib import ExitStack, contextmanager, suppress

import pytest
from pyiceberg.exceptions import NoSuchNamespaceError

from tests.support import pointer_catalogs, rest_catalogs
from tests.support.lakes import TestServer, ok

NAME = "front"
_MARKERS = {"reference": ["java"], "nessie": ["java", "minio"], "hive": ["hive"], "sql": [], "glue": []}


def upstreams(*kinds):
    """Parametrizes the fixture `upstream`. Each catalog is started once, by one of the test processes."""
    parameters = [
        pytest.param(
            kind,
            marks=[pytest.mark.xdist_group(f"upstream-{kind}"), *(getattr(pytest.mark, name) for name in _MARKERS[kind])],
        )
        for kind in kinds or _MARKERS
    ]
    return pytest.mark.parametrize("upstream", parameters, indirect=True)


class RunningUpstreams:
    """Starts each kind of catalog when a test first needs it, and empties it after each test."""

    def __init__(self, stack: ExitStack, folders):
        self._stack = stack
        self._folders = folders
        self._running = {}

    @contextmanager
    def use(self, kind, request):
        if kind not in self._running:
            self._running[kind] = self._stack.enter_context(self._start(kind, request))
        try:
            yield self._running[kind]
        finally:
            _empty(self._running[kind])

    def _start(self, kind, request):
        if kind == "nessie":
            return rest_catalogs.nessie_catalog(request.getfixturevalue("minio"))
        root = self._folders.mktemp(kind).as_uri()
        module = rest_catalogs if kind == "reference" else pointer_catalogs
        return getattr(module, f"{kind}_catalog")(root)


def in_front_of(lake, upstream, name=NAME, **options):
    """Returns a client of a new warehouse. After its first poll, it polls only when a test says so."""
    own = {"type": upstream.kind, "poll": "1h", "rate-limit": "10000", **upstream.options, **options}
    all_options = {f"upstream.{key}": value for key, value in own.items()} | storage_options(upstream)
    ok(lake.http.post("/management/v1/warehouses", json={"name": name, "location": upstream.location, "options": all_options}))
    gateway = TestServer(lake.url, name, lake.token)
    if keys := storage_options(upstream):
        gateway.catalog = gateway.pyiceberg(**keys)
    for attribute in ("container", "clock"):
        if hasattr(lake, attribute):
            setattr(gateway, attribute, getattr(lake, attribute))
    assert poll(gateway)["failure"] is None
    return gateway


def storage_options(upstream):
    return getattr(upstream, "storage_options", {})


def poll(gateway):
    return ok(gateway.manage("POST", "gateway/poll", {}))


def commits(gateway, name="sales.orders"):
    """Returns the verb and the actor of each event about a change to the table."""
    events = gateway.events("table.created", "table.updated", "table.renamed", "table.dropped", table=name)
    return [(event["type"].rpartition(".")[2], event["data"]["actor"]) for event in events]


def _empty(upstream, parent=()):
    catalog = upstream.direct
    for namespace in catalog.list_namespaces(parent):
        if len(namespace) > len(parent) and namespace != ("default",):
            _empty(upstream, namespace)
            for name in catalog.list_tables(namespace):
                catalog.drop_table(name)
            for name in catalog.list_views(namespace) if upstream.kind == "rest" else ():
                catalog.drop_view(name)
            with suppress(NoSuchNamespaceError):  # some catalogs keep no empty parent
                catalog.drop_namespace(namespace)
