"""Everything that an earlier release stored can be opened, and its pending work is completed."""

import sys
from dataclasses import dataclass
from datetime import UTC, datetime

import httpx
import pyarrow as pa
import pytest
from pyiceberg.exceptions import ForbiddenError
from standardwebhooks import Webhook

from tests.support import lakes, orders
from tests.support.brokers import broker_of
from tests.support.lakes import Process, TestServer, command, ok, violated_rules, without
from tests.support.receivers import SECRET
from tests.support.releases import RELEASES, Release
from tests.support.services import Program, eventually

KEY = "a test key"
ADMIN_SECRET = "the administrator's secret, which is long enough"
NOTICE_SECONDS = 1800
ROWS = pa.table({"v": [1, 2, 3]})
VIEWS = [
    "contracts/orders",
    "runs",
    "subscriptions",
    "triggers",
    "deliveries",
    "dropped",
    "tables/ml.features/history",
]


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    return Release(request.param, tmp_path_factory.mktemp("release"))


@dataclass
class Left:
    """The state that the earlier release left behind."""

    state: dict
    etl_secret: str
    run: str
    delivery_id: str


def signed_in(url, client, secret):
    form = {"grant_type": "client_credentials", "client_id": client, "client_secret": secret}
    return TestServer(url, token=ok(httpx.post(f"{url}/catalog/v1/oauth/tokens", data=form))["access_token"])


def state_of(admin):
    state = {path: ok(admin.manage("GET", path)) for path in VIEWS}
    state["events"] = admin.events()
    state["grants"] = ok(admin.http.get("/management/v1/grants", params={"on": "namespace:ml"}))
    state["tables"] = [admin.load(name)["metadata"] for name in ("sales.orders", "ml.features")]
    return state


def assert_kept(old, new, where="state"):
    """A later release may add fields to a reply."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_kept(value, new[key], f"{where}[{key}]")
    elif isinstance(old, list):
        assert len(old) == len(new), where
        for index, value in enumerate(old):
            assert_kept(value, new[index], f"{where}[{index}]")
    else:
        assert old == new, where


def use(release, settings, receiver):
    """Runs the release until it has a notice, a run, a delivery and an unhandled event pending."""
    environment = {f"LAKEPACT_{name.upper()}": str(value) for name, value in settings.items()}
    release.python("-m", "lakepact", "bootstrap", LAKEPACT_BOOTSTRAP_SECRET=ADMIN_SECRET, **environment)
    receiver.answers["orders"] = lambda _: (503, {"retry-after": "600"})
    with release.server(**settings) as server:
        admin = signed_in(server.lake.url, "admin", ADMIN_SECRET)
        admin.create()
        admin.apply(sla=f"[{{property: noticePeriod, value: {NOTICE_SECONDS}, unit: s}}]")
        admin.step("sign", consumer="finance", notify=f"{receiver.url}/finance")
        admin.step("terminate")
        receiver.hears("finance", "contract.deprecated")

        admin.catalog.create_namespace("ml")
        for name in ("ml.features", "ml.dropped"):
            admin.catalog.create_table(name, ROWS.schema).append(ROWS)
        admin.catalog.drop_table("ml.dropped")
        run = ok(admin.manage("POST", "runs", {"inputs": ["ml.features"]}))["id"]
        admin.resource(
            "Trigger", "model", inputs=["ml.features"], when={"rowsChanged": 6}, to=receiver.hook("ml")
        )
        admin.catalog.load_table("ml.features").append(ROWS)

        etl_secret = ok(admin.http.post("/management/v1/clients", json={"name": "etl"}))["client_secret"]
        admin.grant("read", "namespace:ml", "client:etl")
        ok(
            signed_in(admin.url, "etl", etl_secret).http.put(
                "/management/v1/groups/loader", json={"after": "2"}
            )
        )

        to = receiver.hook("orders")
        admin.resource("Subscription", "orders", tables=["sales.*"], events=["table.updated"], to=to)
        admin.write()
        delivery_id = receiver.hears("orders").headers["webhook-id"]
        eventually(lambda: "503" in admin.manage("GET", "deliveries?state=pending").text)
    with release.server(**settings, workers=False) as server:
        admin = signed_in(server.lake.url, "admin", ADMIN_SECRET)
        admin.write()
        return Left(state_of(admin), etl_secret, run, delivery_id)


def assert_whole_and_completed(left, settings, receiver):
    with lakes.in_thread(**settings, workers=False) as lake:
        lake.sign_in(signed_in(lake.url, "admin", ADMIN_SECRET).token)
        assert_kept(left.state, state_of(lake))
        etl = signed_in(lake.url, "etl", left.etl_secret)
        assert len(etl.catalog.load_table("ml.features").scan().to_arrow()) == 6
        assert etl.iceberg("GET", etl.path("sales.orders")).is_client_error
        assert ok(etl.http.get("/management/v1/groups/loader")) == {"after": "2"}
        assert 'lakepact_event_backlog{sink="group:loader client:etl"}' in lake.http.get("/metrics").text
        assert violated_rules(lake.commit(without("amount"))) == ["column-dropped"]

    del receiver.answers["orders"]
    receiver.requests.clear()
    with lakes.in_thread(**settings) as lake:
        lake.sign_in(signed_in(lake.url, "admin", ADMIN_SECRET).token)
        lake.clock.ahead = NOTICE_SECONDS + 1
        receiver.hears("finance", "contract.retired")
        receiver.hears("orders", times=2)
        delivered = {request.headers["webhook-id"]: request for request in receiver.at("orders")}
        assert delivered.keys() == {event["id"] for event in lake.events("table.updated", table="sales.*")}
        retried = delivered[left.delivery_id]
        assert retried.headers["webhook-signature"] == Webhook(SECRET).sign(
            left.delivery_id, signed_at(retried), retried.body.decode()
        )
        ok(lake.commit(without("amount")))

        assert (
            ok(lake.manage("POST", f"runs/{left.run}/report", {"status": "succeeded"}))["status"]
            == "succeeded"
        )
        ok(lake.manage("POST", f"runs/{left.run}/release"))
        assert list(lake.load("ml.features")["metadata"]["refs"]) == ["main"]

        lake.catalog.load_table("ml.features").append(ROWS)
        assert receiver.hears("ml", "retraining.requested").json["data"]["reason"] == "6 rows changed."

        ok(lake.manage("POST", "dropped/ml.dropped/undrop", {}))
        assert lake.catalog.load_table("ml.dropped").scan().to_arrow().to_pydict() == ROWS.to_pydict()


def signed_at(request):
    return datetime.fromtimestamp(int(request.headers["webhook-timestamp"]), UTC)


def settings_for(database_url, tmp_path):
    return {
        "data": tmp_path / "data",
        "database_url": database_url,
        "secret_key": KEY,
        "system_warehouse": "none",
    }


def run_command(settings, *arguments):
    environment = {f"LAKEPACT_{name.upper()}": str(value) for name, value in settings.items()}
    ran = command(*arguments, **environment)
    assert ran.status == 0, ran.err


def test_an_earlier_releases_database_keeps_its_state_and_pending_work(
    release, database_url, tmp_path, receiver
):
    settings = settings_for(database_url, tmp_path)
    left = use(release, settings, receiver)
    run_command(settings, "backup", "create", tmp_path / "before.gz")  # it must work before the migration too
    if database_url.startswith("postgres"):
        run_command(settings, "migrate")
    assert_whole_and_completed(left, settings, receiver)


@pytest.mark.parametrize("target", ["sqlite", "postgres"])
def test_an_earlier_releases_backup_keeps_its_state_and_pending_work(
    release, database_url, target, request, tmp_path, receiver
):
    settings = settings_for(database_url, tmp_path)
    left = use(release, settings, receiver)
    backup = tmp_path / "backup.gz"
    environment = {"LAKEPACT_DATABASE_URL": database_url, "LAKEPACT_SECRET_KEY": KEY}
    release.python("-m", "lakepact", "backup", "create", backup, **environment)
    url = (
        request.getfixturevalue("postgres").database()
        if target == "postgres"
        else f"sqlite:///{tmp_path}/new.db"
    )
    settings = settings_for(url, tmp_path)
    run_command(settings, "backup", "load", backup)
    assert_whole_and_completed(left, settings, receiver)


class ReleasedConsumer(Program):
    """Prints the id of each event that the release's library gives."""

    def __init__(self, release, url):
        super().__init__()
        program = (
            "import sys, lakepact\n"
            "for event in lakepact.subscribe_blocking(sys.argv[1], group=sys.argv[2]):\n"
            "    print(event.id, flush=True)"
        )
        self.command = [sys.executable, "-c", program, url, self.folder.name]
        self.environment = release.environment

    def ready(self):
        return True

    def gets(self, events):
        eventually(lambda: all(event["id"] in self.log for event in events), 60, "the events")


@pytest.mark.xdist_group("brokers")
@pytest.mark.parametrize("kind", ["http", "nats", "kafka"])
def test_an_earlier_releases_consumer_gets_every_event_after_a_backup_is_loaded(
    release, kind, request, tmp_path
):
    settings = settings_for(f"sqlite:///{tmp_path}/old.db", tmp_path)
    with (
        broker_of(kind, request) as broker,
        Process(**settings, broker_url=broker or "") as server,
        ReleasedConsumer(release, broker or server.lake.url) as consumer,
    ):
        lake = server.lake
        lake.create()
        run_command(settings, "backup", "create", tmp_path / "backup.gz")
        for _ in range(4):
            lake.write()
        consumer.gets(lake.events())
        server.kill()
        settings["database_url"] = server.environment["LAKEPACT_DATABASE_URL"] = (
            f"sqlite:///{tmp_path}/new.db"
        )
        run_command(settings, "backup", "load", tmp_path / "backup.gz")
        server.start()
        for _ in range(8):
            lake.write()
        consumer.gets(lake.events())


def test_a_stored_contract_keeps_its_meaning_until_its_file_is_applied_again(release, tmp_path):
    settings = settings_for(f"sqlite:///{tmp_path}/old.db", tmp_path)
    promised = """
    - {name: id, unique: true, quality: [{metric: nullValues, mustBe: 0, severity: warning}]}
    - {name: note, physicalType: varchar(2)}
    """
    with release.server(**settings) as server:
        orders.create(server.lake, 1)
        server.lake.apply(promised)
        server.lake.step("sign", consumer="finance")
        eventually(lambda: ok(server.lake.manage("GET", "contracts/orders"))["checks"])
    with lakes.in_thread(**settings, workers=False) as lake:
        history = ok(lake.manage("GET", "contracts/orders/promises"))["promises"]
        assert {(each["rule"], each["state"]) for each in history} >= {("duplicate-values", "kept")}
        table = lake.catalog.load_table(orders.NAME)
        no_id = pa.table([[None], [1.0], ["n"]], schema=orders.SCHEMA)
        with pytest.raises(ForbiddenError, match="null-values"):
            table.append(no_id)
        table.append(orders.orders(2, first=2, note="long"))

        assert "value-too-long" in lakes.error(lake.try_apply(promised), 409)
        table.delete("id = 2")
        assert "earlier release" in " ".join(lake.apply(promised)["warnings"])
        assert lake.events("contract.deprecated") == []
        table.append(no_id)
        with pytest.raises(ForbiddenError, match="value-too-long"):
            table.append(orders.orders(2, first=2, note="long"))
