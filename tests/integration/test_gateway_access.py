"""Who may set up a gateway and use it, and how it signs in to its upstream."""

import hashlib
import hmac
import json
import re
import shutil

import pytest
from pyiceberg.exceptions import ForbiddenError

from tests.support import identity, lakes
from tests.support.buckets import warehouse_on
from tests.support.gateways import behind_proxy, commits, in_front_of, lakepact_upstream, poll
from tests.support.lakes import TestServer, error, ok
from tests.support.orders import NAME, PROMISED, amounts, create, orders

WAREHOUSES = "/management/v1/warehouses"


@pytest.fixture
def root(provider, tmp_path):
    with identity.secured(tmp_path / "gateway", provider) as lake:
        yield lake


@pytest.fixture
def origin(provider, tmp_path):
    """A second Lakepact, whose client `gateway` is what the first one signs in as."""
    with identity.secured(tmp_path / "origin", provider, workers=False) as lake:
        client = ok(lake.http.post("/management/v1/clients", json={"name": "gateway"}))
        lake.credential = f"{client['client_id']}:{client['client_secret']}"
        lake.grant("own", "project:default", "client:gateway")
        yield lake


def test_grants_and_usage_apply_and_a_token_that_the_upstream_refuses_is_renewed(root, origin):
    create(origin, 1.0)
    gateway = in_front_of(root, lakepact_upstream(origin, credential=origin.credential))
    gateway.grant("read", NAME, "alice")
    gateway.grant("write", NAME, "bob")
    alice, bob = root.user("alice", "front"), root.user("bob", "front")
    origin.create("sales.secret")
    assert len(poll(gateway)["tables"]) == 1
    assert alice.catalog.list_tables("sales") == [("sales", "orders")]
    assert alice.iceberg("GET", alice.path("sales.secret")).status_code in (403, 404)
    with pytest.raises(ForbiddenError):
        alice.catalog.load_table(NAME).append(orders(9.0))

    origin.clock.ahead += 2 * 3600
    bob.catalog.load_table(NAME).append(orders(2.0))
    assert amounts(alice) == [1.0, 2.0]
    assert (commits(gateway)[-1][1], commits(origin)[-1][1]) == ("bob", "client:gateway")
    assert {"alice", "bob"} <= set(re.findall(r"\w+", gateway.cli("table", "usage", NAME, "-w", "front").out))
    assert [item["table"] for item in ok(alice.manage("GET", "gateway"))["tables"]] == [NAME]


def test_only_an_administrator_sets_or_sees_the_upstream_and_its_secret_is_encrypted(root, origin, receiver):
    upstream = lakepact_upstream(origin, credential=origin.credential)
    gateway = in_front_of(root, upstream)
    gateway.grant("own", "project:default", "carol")
    carol = root.user("carol", "front")
    moved = {"options": {"upstream.uri": receiver.url}}
    assert "lacks" in error(carol.http.patch(f"{WAREHOUSES}/front", json=moved), 403)
    assert "lacks" in error(carol.manage("POST", "gateway/take-over", {"namespace": "sales"}), 403)
    assert ok(carol.http.get(f"{WAREHOUSES}/front"))["options"] == {}
    assert "secrets again" in error(root.http.patch(f"{WAREHOUSES}/front", json=moved), 400)
    assert not receiver.requests

    secret = origin.credential.partition(":")[2]
    create(gateway)
    shown = [ok(root.http.get(f"{WAREHOUSES}/front")), gateway.load(), gateway.events()]
    assert shown[0]["options"]["upstream.credential"] == "(encrypted)"
    assert secret not in json.dumps(shown)
    assert not any(secret.encode() in file.read_bytes() for file in root.data.glob("catalog.db*"))
    wrong = {"options": {"upstream.credential": "gateway:wrong"}}
    assert "no token (HTTP 401)" in error(root.http.patch(f"{WAREHOUSES}/front", json=wrong), 400)


def test_the_upstreams_vended_credentials_reach_writers_and_readers_only_on_request(root, origin, minio):
    minio_vending = minio.options | {"delegation": "credentials", "s3.sts-endpoint": minio.url}
    bucket = warehouse_on(origin, minio, options=minio_vending)
    gateway = in_front_of(root, lakepact_upstream(bucket, minio.options, credential=origin.credential))
    create(TestServer(root.url, "front", root.token), 1.0)
    gateway.grant("read", NAME, "alice")
    gateway.grant("write", NAME, "bob")
    alice, bob = root.user("alice", "front"), root.user("bob", "front")
    bob.catalog.load_table(NAME).append(orders(2.0))
    assert ok(bob.iceberg("GET", bob.path(NAME) + "/credentials"))["storage-credentials"]
    assert "secret" not in json.dumps(alice.load())

    ok(root.http.patch(f"{WAREHOUSES}/front", json={"options": {"upstream.vend-to-readers": "true"}}))
    assert sorted(alice.catalog.load_table(NAME).scan().to_arrow()["amount"].to_pylist()) == [1.0, 2.0]
    assert minio.secret not in json.dumps(alice.load())


def test_each_request_carries_a_valid_sigv4_signature(idle_server, tmp_path):
    keys = {"region": "eu-west-1", "access-key-id": "AKIDEXAMPLE", "secret-access-key": "example-secret"}
    with lakes.in_thread(tmp_path / "origin", workers=False) as origin:
        upstream = lakepact_upstream(origin, **keys, **{"sigv4-service": "glue"})
        with behind_proxy(upstream) as (proxy, uri):
            create(in_front_of(idle_server, upstream, uri=uri), 1.0, name="sales.eu.order lines")
    requests = re.split(r"(?=(?:GET|POST) /catalog/)", proxy.sent.decode())[1:]
    assert any("order%20lines" in request and request.startswith("POST") for request in requests)
    for request in requests:
        assert f"Signature={sigv4(request, keys['secret-access-key'])}" in request, request[:200]


def sigv4(request, secret):
    """Follows AWS's guide "Create a signed AWS API request", in which a path is encoded a second time."""
    head, _, body = request.partition("\r\n\r\n")
    first, *lines = head.split("\r\n")
    method, target, _ = first.split()
    path, _, query = target.partition("?")
    headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
    scope, signed = re.search(
        r"AKIDEXAMPLE/(\d{8}/eu-west-1/glue/aws4_request), SignedHeaders=(\S+),", head
    ).groups()
    canonical = [
        method,
        path.replace("%", "%25"),
        "&".join(sorted(query.split("&"))),
        "".join(f"{name}:{headers[name]}\n" for name in signed.split(";")),
        signed,
        hashlib.sha256(body.encode()).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{headers['x-amz-date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def test_a_gateway_on_either_database_is_deleted_without_touching_its_upstream(lake, upstream):
    gateway = in_front_of(lake, upstream)
    create(gateway, 1.0)
    gateway.apply(PROMISED)
    upstream.direct.load_table(NAME).append(orders(2.0))
    assert poll(gateway)["tables"][0]["direct"] == 1
    assert "still owns 1" in lake.cli("warehouse", "update", "front", "-o", "upstream.type=").err
    gateway.step("terminate", reason="The trial is over.")
    ok(lake.http.delete(f"{WAREHOUSES}/front"))
    assert upstream.direct.load_table(NAME).scan().count() == 2
    assert amounts(in_front_of(lake, upstream)) == [1.0, 2.0]


def test_options_that_lead_to_another_catalog_are_refused(gateway, upstream, tmp_path):
    create(gateway)
    mistyped = gateway.cli("warehouse", "update", "front", "-o", "upstream.catalog-name=upstraem")
    assert "without the warehouse's tables, such as sales.orders" in mistyped.err
    moved = shutil.copy(upstream.direct.engine.url.database, tmp_path / "moved.db")
    assert gateway.cli("warehouse", "update", "front", "-o", f"upstream.uri=sqlite:///{moved}").status == 0
    assert poll(gateway)["mirrored"] == 1
