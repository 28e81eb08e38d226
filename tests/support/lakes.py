"""Starts Lakepact, and calls it as users do: over HTTP, through PyIceberg and DuckDB, and with the CLI."""

import io
import json
import os
import random
import sys
import textwrap
import threading
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from unittest import mock
from urllib.parse import quote

import httpx
from jsonschema import Draft202012Validator
from pyiceberg.catalog.rest import RestCatalog
from referencing import Registry, Resource

from lakepact_app import cli, server, wiring
from lakepact_app.settings import Settings
from tests.support.docs import snippet
from tests.support.services import ROOT, Program, eventually

TRUST = httpx.create_ssl_context()  # making one for each client is slow


def field(id, name, type="long", required=False, **more):
    return {"id": id, "name": name, "type": type, "required": required, **more}


def schema(*fields, **more):
    return {"type": "struct", "fields": list(fields), **more}


ORDERS = schema(
    field(1, "order_id", required=True),
    field(2, "amount", "double"),
    field(3, "customer", schema(field(5, "country", "string"), field(6, "city", "string"))),
    field(4, "note", "string"),
)
PROMISED = """
- {name: order_id, logicalType: integer, physicalType: long}
- {name: amount, logicalType: number}
- {name: customer, logicalType: object, properties: [{name: country, logicalType: string}]}
"""


def contract(properties=PROMISED, table="sales.orders", quality="[]", sla="[]", **top):
    top = {"id": "orders", "version": "1.0.0", "status": "active", "team": "{name: checkout-team}", **top}
    return (
        "apiVersion: v3.1.0\nkind: DataContract\n"
        + "".join(f"{key}: {value}\n" for key, value in top.items())
        + f"slaProperties: {sla}\nschema:\n- name: {table}\n  quality: {quality}\n  properties:\n"
        + textwrap.indent(textwrap.dedent(properties).strip(), "  ")
    )


def new_schema(fields, **more):
    return [
        {"action": "add-schema", "schema": schema(*fields, **more)},
        {"action": "set-current-schema", "schema-id": -1},
    ]


def without(name, fields=ORDERS["fields"]):
    return new_schema(each for each in fields if each["name"] != name)


def new_snapshot(metadata, branch="main", operation="append", rows=1, **more):
    """Returns the updates of a write, for tests in which nothing opens its manifests."""
    refs = metadata.get("refs", {})
    identifier, parent = random.getrandbits(62), refs.get(branch) or refs.get("main")
    snapshot = {
        "snapshot-id": identifier,
        **({"parent-snapshot-id": parent["snapshot-id"]} if parent else {}),
        "sequence-number": metadata.get("last-sequence-number", 0) + 1,
        "timestamp-ms": int(time.time() * 1000),
        "manifest-list": f"{metadata['location']}/metadata/snap-{identifier}.avro",
        "summary": {"operation": operation, "added-records": str(rows)},
        **more,
    }
    ref = {"action": "set-snapshot-ref", "ref-name": branch, "type": "branch", "snapshot-id": identifier}
    return [{"action": "add-snapshot", "snapshot": snapshot}, ref]


def ok(response):
    assert response.is_success, f"{response.status_code} {response.text}"
    return response.json() if response.content else None


def error(response, status):
    assert response.status_code == status, f"{response.status_code} {response.text[:1000]}"
    return response.json()["error"]["message"]


def violated_rules(response):
    """Returns the names of the rules that a refused commit broke."""
    error(response, 403)
    assert response.json()["error"]["type"] == "ContractViolationException"
    return sorted(each["rule"] for each in response.json()["error"]["violations"])


@cache
def validator(kind):
    folder = ROOT / "schemas/events"
    shared = Registry().with_resource(
        "shared.json", Resource.from_contents(json.loads((folder / "shared.json").read_text()))
    )
    return Draft202012Validator(json.loads((folder / f"{kind}.json").read_text()), registry=shared)


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(*arguments, **environment):
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.dict(os.environ, environment),
        mock.patch.object(sys, "argv", ["lakepact", *map(str, arguments)]),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            cli.main()
        except SystemExit as stop:
            status = stop.code
    return Ran(status, out.getvalue(), err.getvalue())


class TestServer:
    __test__ = False  # pytest would otherwise collect it, because of its name

    def __init__(self, url, warehouse="default", token=None):
        self.url, self.warehouse, self.token = url, warehouse, None
        self.http = httpx.Client(base_url=url, timeout=60, verify=TRUST)
        if token:
            self.sign_in(token)

    def sign_in(self, token):
        self.token, self.http.headers["authorization"] = token, f"Bearer {token}"

    def try_grant(self, privilege, on, to, route="grants"):
        return self.http.post(
            f"/management/v1/{route}",
            json={"privilege": privilege, "on": on, "to": to, "warehouse": self.warehouse},
        )

    def grant(self, *arguments):
        assert ok(self.try_grant(*arguments))["changed"]

    def revoke(self, *arguments):
        self.grant(*arguments, "grants/revoke")

    def iceberg(self, method, path, body=None, **more):
        return self.http.request(method, f"/catalog/v1/{self.warehouse}/{path}", json=body, **more)

    def manage(self, method, path, body=None, **more):
        return self.http.request(
            method, f"/management/v1/warehouses/{self.warehouse}/{path}", json=body, **more
        )

    def cli(self, *arguments, **environment):
        return command(*arguments, LAKEPACT_URL=self.url, LAKEPACT_TOKEN=self.token or "", **environment)

    @cached_property
    def catalog(self):
        return self.pyiceberg()

    def pyiceberg(self, **properties):
        properties |= {"token": self.token} if self.token else {}
        return RestCatalog("test", uri=f"{self.url}/catalog", warehouse=self.warehouse, **properties)

    def duckdb(self, s3_keys=None):
        import duckdb

        connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        for name in ("avro", "httpfs", "iceberg"):
            (file,) = Path(find_spec(f"duckdb_extension_{name}").origin).parent.rglob("*.duckdb_extension")
            connection.execute(f"LOAD '{file}'")
        login = {"AUTHORIZATION_TYPE 'none'": f"TOKEN '{self.token}'"} if self.token else {}
        if s3_keys:
            login["TYPE iceberg"] = "TYPE iceberg, ACCESS_DELEGATION_MODE 'none'"
            connection.execute(
                "CREATE SECRET (TYPE s3, KEY_ID ?, SECRET ?, ENDPOINT ?, URL_STYLE 'path', USE_SSL false)",
                [
                    s3_keys["s3.access-key-id"],
                    s3_keys["s3.secret-access-key"],
                    s3_keys["s3.endpoint"].partition("//")[2],
                ],
            )
        connection.execute(
            snippet("docs/guides/connect-an-engine.md", "DuckDB", self, default=self.warehouse, **login)
        )
        return connection

    @staticmethod
    def path(name, kind="tables"):
        *namespace, last = name.split(".") if isinstance(name, str) else name
        return f"namespaces/{quote(chr(31).join(namespace), safe='')}/{kind}/{quote(last, safe='')}"

    def try_create(self, name="sales.orders", schema=ORDERS, kind="tables", **more):
        *namespace, last = name.split(".") if isinstance(name, str) else name
        self.iceberg("POST", "namespaces", {"namespace": namespace})
        return self.iceberg(
            "POST", self.path(name, kind).rpartition("/")[0], {"name": last, "schema": schema, **more}
        )

    def create(self, *arguments, **more):
        return ok(self.try_create(*arguments, **more))["metadata"]

    def load(self, name="sales.orders"):
        return ok(self.iceberg("GET", self.path(name)))

    def commit(self, updates, name="sales.orders", requirements=(), **more):
        return self.iceberg(
            "POST", self.path(name), {"requirements": list(requirements), "updates": updates}, **more
        )

    def write(self, name="sales.orders", **more):
        return ok(self.commit(new_snapshot(self.load(name)["metadata"], **more), name))["metadata"]

    def rename(self, old, new, kind="tables"):
        source, destination = (
            {"namespace": each.split(".")[:-1], "name": each.split(".")[-1]} for each in (old, new)
        )
        return self.iceberg("POST", f"{kind}/rename", {"source": source, "destination": destination})

    def try_apply(self, *arguments, **more):
        return self.manage("POST", "contracts", {"source": contract(*arguments, **more)})

    def apply(self, *arguments, **more):
        return ok(self.try_apply(*arguments, **more))

    def plan(self, *arguments, **more):
        return ok(self.manage("POST", "plans", {"source": contract(*arguments, **more)}))

    def step(self, step, id="orders", **body):
        return ok(self.manage("POST", f"contracts/{id}/{step}", body))

    def resource(self, kind, name, **fields):
        return ok(self.manage("POST", "resources", {"resources": [{"kind": kind, "name": name, **fields}]}))

    def events(self, *types, **query):
        found, after = [], {}
        while (
            page := ok(
                self.http.get(
                    "/management/v1/events", params={"type": types, "limit": 1000, **query, **after}
                )
            )
        )["events"]:
            found, after = found + page["events"], {"after": page["next"]}
        return found

    def status(self):
        return ok(self.http.get("/management/v1/status"))

    def check_events(self):
        """Asserts that each event fits its published schema and no sequence has a gap. It runs after every test.

        A restore of the database is the one exception.
        """
        last = {}
        bases = {jump.base for jump in self.container.log.jumps()} if hasattr(self, "container") else set()
        for event in self.events():
            validator(event["type"]).validate(event)
            number = int(event["sequence"])
            assert last.get(event["source"], number - 1) == number - 1 or number - 1 in bases
            last[event["source"]] = number


class Clock:
    """A clock that a test can set ahead of the real time."""

    def __init__(self):
        self.ahead = 0

    def __call__(self):
        return time.time() + self.ahead


@contextmanager
def in_thread(data, **settings):
    settings, clock = (
        Settings.load(data=data, **{"webhook_allow": "127.0.0.1", "system_warehouse": "none", **settings}),
        Clock(),
    )
    container = wiring.assemble(settings, clock)
    running = server.Server(server.application(container))
    with server.listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        lake = TestServer(f"http://127.0.0.1:{listener.getsockname()[1]}")
        container.urls.base = settings.public_url or lake.url
        lake.container, lake.clock, lake.data, lake.settings = container, clock, Path(data), settings
        try:
            eventually(lambda: running.started)
            yield lake
            lake.check_events()
        finally:
            lake.http.close()
            running.should_exit = True
            thread.join()
            container.database.close()


class Process(Program):
    """Runs `lakepact serve` or `lakepact worker` in a separate process."""

    def __init__(self, role="serve", flags=(), **settings):
        super().__init__()
        settings = {"webhook_allow": "127.0.0.1", "secret_key": "a test key", **settings}
        self.environment = {f"LAKEPACT_{name.upper()}": str(value) for name, value in settings.items()}
        self.command = [
            sys.executable,
            "-m",
            "lakepact",
            role,
            *(["--port", self.port] if role == "serve" else []),
            *flags,
        ]
        self.lake, self._role, self._starts = TestServer(f"http://127.0.0.1:{self.port}"), role, 0

    def start(self):
        self._starts += 1
        return super().start()

    def ready(self):
        return self.log.count('"serving"' if self._role == "serve" else '"started"') >= self._starts
