"""Puts a warehouse in front of another catalog."""

from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from pyiceberg.exceptions import NoSuchNamespaceError

from tests.support import pointer_catalogs, rest_catalogs
from tests.support.faulty_proxy import FaultyProxy
from tests.support.lakes import TestServer, ok

NAME = "front"
_MARKERS = {"reference": ["java"], "nessie": ["java", "minio"], "hive": ["hive"], "sql": [], "glue": []}


def upstreams(*kinds):
    """Parametrizes the fixture `upstream`. Each catalog is started once, by one of the test processes."""
    parameters = [
        pytest.param(
            kind,
            marks=[
                pytest.mark.xdist_group(f"upstream-{kind}"),
                *(getattr(pytest.mark, name) for name in _MARKERS[kind]),
            ],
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

    def get(self, kind, request, purpose):
        """Tests that leave things behind name a `purpose`, and share a catalog only among themselves."""
        if (kind, purpose) not in self._running:
            self._running[kind, purpose] = self._stack.enter_context(self._start(kind, request))
        return self._running[kind, purpose]

    @contextmanager
    def use(self, kind, request):
        upstream = self.get(kind, request, None)
        try:
            yield upstream
        finally:
            _empty(upstream)

    def _start(self, kind, request):
        if kind == "nessie":
            return rest_catalogs.nessie_catalog(request.getfixturevalue("minio"))
        root = self._folders.mktemp(kind).as_uri()
        module = rest_catalogs if kind == "reference" else pointer_catalogs
        return getattr(module, f"{kind}_catalog")(root)


def in_front_of(lake, upstream, name=NAME, **options):
    """Returns a client of a new warehouse. After its first poll, it polls only when a test says so.

    The interval is longer than any test sets the clock ahead.
    """
    own = {"type": upstream.kind, "poll": "365d", "rate-limit": "10000", **upstream.options, **options}
    all_options = {f"upstream.{key}": value for key, value in own.items()} | storage_options(upstream)
    ok(
        lake.http.post(
            "/management/v1/warehouses",
            json={"name": name, "location": upstream.location, "options": all_options},
        )
    )
    gateway = TestServer(lake.url, name, lake.token)
    if keys := storage_options(upstream):
        gateway.catalog = gateway.pyiceberg(**keys)
    for attribute in ("container", "clock"):
        if hasattr(lake, attribute):
            setattr(gateway, attribute, getattr(lake, attribute))
    assert poll(gateway)["failure"] is None
    return gateway


def lakepact_upstream(lake, storage_options=None, **options):
    """Describes the warehouse of another Lakepact as an upstream REST catalog."""
    location = ok(lake.http.get(f"/management/v1/warehouses/{lake.warehouse}"))["location"]
    own = {"uri": f"{lake.url}/catalog", "warehouse": lake.warehouse, **options}
    return rest_catalogs.RunningRestCatalog(None, location, own, storage_options or {})


@contextmanager
def behind_proxy(upstream):
    """Yields a proxy to the upstream, and the `uri` that leads through it."""
    uri = upstream.options["uri"]
    port = urlsplit(uri).port
    with FaultyProxy(port) as proxy:
        yield proxy, uri.replace(f":{port}", f":{proxy.port}")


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
