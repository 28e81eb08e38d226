"""Tests vended credentials and remote signing, for engines that have no storage keys."""

import json
import uuid
from urllib.parse import parse_qs

import botocore.session
import httpx
import pyarrow as pa
import pytest
from botocore.exceptions import ClientError
from joserfc import jwt
from joserfc.jwk import RSAKey

from lakepact_catalog.storage import vending
from lakepact_common.errors import BadRequestError, UnavailableError
from tests.support import identity
from tests.support.lakes import TestServer, error, ok

ROWS = pa.table({"v": [1, 2, 3]})


@pytest.fixture
def root(request, provider, minio, tmp_path):
    options = minio.options | {
        "delegation": getattr(request, "param", "credentials"),
        "s3.sts-endpoint": minio.url,
    }
    with identity.secured(tmp_path, provider) as lake:
        home = f"s3://lake/{uuid.uuid4().hex}"
        ok(
            lake.http.post(
                "/management/v1/warehouses", json={"name": "lake", "location": home, "options": options}
            )
        )
        root = TestServer(lake.url, "lake", lake.token)
        root.user, root.home = lambda name: lake.user(name, "lake"), home.removeprefix("s3://lake/")
        root.catalog.create_namespace("sales")
        for name in ("orders", "orders2"):
            root.catalog.create_table(f"sales.{name}", ROWS.schema, f"{home}/sales/{name}").append(ROWS)
        root.grant("read", "sales.orders", "alice")
        root.grant("write", "sales.orders", "bob")
        yield root


def s3_with(lake, minio):
    (credential,) = ok(lake.iceberg("GET", lake.path("sales.orders") + "/credentials"))["storage-credentials"]
    keys = (
        credential["config"][f"s3.{key}"] for key in ("access-key-id", "secret-access-key", "session-token")
    )
    return botocore.session.Session().create_client("s3", "us-east-1", None, False, None, minio.url, *keys)


def test_vended_credentials_cover_one_table_and_are_read_only_for_readers(root, minio):
    reader, writer = (s3_with(root.user(name), minio) for name in ("alice", "bob"))
    own, neighbour = (
        root.load(name)["metadata-location"].removeprefix("s3://lake/")
        for name in ("sales.orders", "sales.orders2")
    )
    assert reader.get_object(Bucket="lake", Key=own)["ContentLength"]
    assert reader.list_objects_v2(Bucket="lake", Prefix=f"{root.home}/sales/orders/")["KeyCount"]
    writer.put_object(Bucket="lake", Key=f"{root.home}/sales/orders/new", Body=b"")
    for attempt, arguments in (
        (reader.put_object, {"Key": f"{root.home}/sales/orders/new"}),
        (reader.delete_object, {"Key": own}),
        (reader.get_object, {"Key": neighbour}),
        (writer.get_object, {"Key": neighbour}),
        (writer.put_object, {"Key": f"{root.home}/sales/orders2/new"}),
        (writer.list_objects_v2, {"Prefix": f"{root.home}/sales/orders"}),
    ):
        with pytest.raises(ClientError, match="AccessDenied"):
            attempt(Bucket="lake", **arguments)
    trail = root.cli("audit", "--action", "credentials", "--json").json
    assert {("alice", "read"), ("bob", "write")} <= {(each["actor"], each["detail"]) for each in trail}
    assert minio.secret not in json.dumps(root.load())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pyiceberg_and_duckdb_work_with_a_providers_tokens_and_no_keys(root, provider):
    root.grant("create", "namespace:sales", "bob")
    login = {"credential": "bob:secret", "oauth2-server-uri": f"{provider.url}/token"}
    catalog = TestServer(root.url, "lake").pyiceberg(**login)
    catalog.load_table("sales.orders").append(ROWS)
    with catalog.create_table_transaction("sales.staged", ROWS.schema) as staged:
        staged.append(ROWS)
    duckdb = root.user("bob").duckdb()
    duckdb.execute(
        "INSERT INTO lake.sales.orders VALUES (4); CREATE TABLE lake.sales.copy AS FROM lake.sales.staged"
    )
    assert len(catalog.load_table("sales.copy").scan().to_arrow()) == 3
    assert root.user("alice").duckdb().execute("SELECT count(*) FROM lake.sales.orders").fetchone() == (7,)
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        root.user("alice").catalog.load_table("sales.orders").append(ROWS)


@pytest.mark.parametrize("root", ["signing"], indirect=True)
def test_requests_are_signed_only_within_the_table(root, minio):
    root.user("bob").catalog.load_table("sales.orders").append(ROWS)
    assert len(root.user("alice").catalog.load_table("sales.orders").scan().to_arrow()) == 6
    bucket, folder = f"{minio.url}/lake", f"{root.home}/sales/orders"

    def sign(who, method, uri, **headers):
        request = {"region": "us-east-1", "uri": uri, "method": method}
        request["headers"] = {name.replace("_", "-"): [value] for name, value in headers.items()}
        return root.user(who).iceberg("POST", root.path("sales.orders") + "/sign", request)

    error(sign("alice", "PUT", f"{bucket}/{folder}/x"), 403)
    error(sign("bob", "PUT", f"{bucket}/{folder}/x", x_amz_copy_source=f"lake/{folder}2/x"), 403)
    error(sign("bob", "POST", f"{bucket}?delete"), 403)
    for uri in (
        f"{bucket}/{folder}2/x",
        f"{bucket}/{folder}/../orders2/x",
        f"{bucket}/{folder}/%2e%2e/orders2/x",
        f"{bucket}/{folder}/x?acl",
        f"{bucket}?list-type=2&prefix={folder}",
        f"{bucket}?list-type=2&prefix={folder}/&prefix=",
        f"{bucket}?policy",
        f"{bucket}2/{folder}/x",
        f"http://127.0.0.1:1/lake/{folder}/x",
    ):
        error(sign("bob", "GET", uri), 403)
    signed = ok(sign("bob", "PUT", f"{bucket}/{folder}/x"))
    headers = {name: value for name, (value,) in signed["headers"].items()}
    assert httpx.put(signed["uri"], headers=headers).is_success
    neighbour = root.load("sales.orders2")["metadata-location"].removeprefix("s3://")
    assert (
        "CopyObjectResult"
        not in httpx.put(signed["uri"], headers=headers | {"x-amz-copy-source": neighbour}).text
    )


def test_remote_signing_needs_sts_on_a_store_that_obeys_unsigned_headers(sqlite_server, minio):
    body = {"name": "w", "location": "s3://lake/loose", "options": minio.options | {"delegation": "signing"}}
    assert "obeys unsigned headers" in error(
        sqlite_server.http.post("/management/v1/warehouses", json=body), 400
    )


@pytest.mark.parametrize("name", ["*", "a?", "${aws:username}", "a'b", 'a"b'])
def test_special_characters_in_a_name_never_reach_a_storage_policy(root, name):
    location = root.create(["sales", name])["location"]
    assert set(location).isdisjoint("*?$'\"")
    error(root.try_create("sales.chosen", location=f"s3://lake/{root.home}/{name}"), 400)
    with pytest.raises(BadRequestError):
        vending.vend({}, [f"gs://lake/{name}"], False, "x")


def test_an_adls_sas_token_is_scoped_to_one_directory():
    host = "account.dfs.core.windows.net"
    for write, permissions in ((False, "rl"), (True, "racwdl")):
        (given,) = vending.vend(
            {"adls.account-key": "a2V5"}, [f"abfss://lake@{host}/sales/orders"], write, "x"
        )
        sas = parse_qs(given["config"][f"adls.sas-token.{host}"])
        assert (sas["sr"], sas["sdd"], sas["sp"]) == (["d"], ["2"], [permissions])


def service_account_options(receiver, key):
    account = {
        "client_email": "lakepact@example.com",
        "private_key": key.as_pem(private=True).decode(),
        "token_uri": f"{receiver.url}/grant",
    }
    return {"gcs.service-account-key": json.dumps(account), "gcs.sts-endpoint": f"{receiver.url}/token"}


def test_a_gcs_service_account_key_is_exchanged_for_the_token_to_downscope(receiver):
    receiver.answers["grant"] = lambda _: (200, {}, b'{"access_token": "wide", "expires_in": 3600}')
    receiver.answers["token"] = lambda _: (200, {}, b'{"access_token": "narrow", "expires_in": 600}')
    key = RSAKey.generate_key(2048)
    (vended,) = vending.vend(service_account_options(receiver, key), ["gs://lake/sales/orders"], True, "x")
    (assertion,) = parse_qs(receiver.hears("grant").body.decode())["assertion"]
    claims = jwt.decode(assertion, key).claims
    assert claims["iss"] == "lakepact@example.com"
    assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
    assert parse_qs(receiver.hears("token").body.decode())["subject_token"] == ["wide"]
    assert vended["config"]["gcs.oauth2.token"] == "narrow"


def test_a_rejected_gcs_service_account_key_is_an_outage(receiver):
    receiver.answers["grant"] = lambda _: (400, {}, b'{"error": "invalid_grant"}')
    options = service_account_options(receiver, RSAKey.generate_key(2048))
    with pytest.raises(UnavailableError, match="gave no credentials"):
        vending.vend(options, ["gs://lake/t"], False, "x")


@pytest.mark.parametrize(
    "key", ["", "[]", "{}", '{"client_email": "a", "token_uri": "http://127.0.0.1:1", "private_key": "x"}']
)
def test_a_malformed_gcs_service_account_key_is_a_bad_request(key):
    with pytest.raises(BadRequestError, match="made from"):
        vending.vend({"gcs.service-account-key": key}, ["gs://lake/t"], False, "x")


def test_a_gcs_token_is_downscoped_to_the_tables_prefix(receiver):
    receiver.answers["token"] = lambda _: (200, {}, b'{"access_token": "narrow", "expires_in": 600}')
    options = {"gcs.oauth2.token": "wide", "gcs.sts-endpoint": f"{receiver.url}/token"}
    (given,) = vending.vend(options, ["gs://lake/sales/orders"], False, "x")
    form = parse_qs(receiver.hears("token").body.decode())
    (rule,) = json.loads(form["options"][0])["accessBoundary"]["accessBoundaryRules"]
    assert (given["config"]["gcs.oauth2.token"], form["subject_token"]) == ("narrow", ["wide"])
    assert rule["availablePermissions"] == ["inRole:roles/storage.objectViewer"]
    assert (
        "startsWith('projects/_/buckets/lake/objects/sales/orders/')"
        in rule["availabilityCondition"]["expression"]
    )


def test_a_gcs_token_has_a_rule_for_each_bucket(receiver):
    receiver.answers["token"] = lambda _: (200, {}, b'{"access_token": "narrow"}')
    options = {"gcs.oauth2.token": "wide", "gcs.sts-endpoint": f"{receiver.url}/token"}
    vending.vend(options, ["gs://one/orders", "gs://two/data"], False, "x")
    form = parse_qs(receiver.hears("token").body.decode())
    one, two = json.loads(form["options"][0])["accessBoundary"]["accessBoundaryRules"]
    for rule, bucket, own, other in ((one, "one", "orders", "data"), (two, "two", "data", "orders")):
        assert rule["availableResource"].endswith(f"/buckets/{bucket}")
        assert f"buckets/{bucket}/objects/{own}/" in rule["availabilityCondition"]["expression"]
        assert f"{other}/" not in rule["availabilityCondition"]["expression"]


def test_an_adls_sas_token_is_signed_for_its_own_container():
    folders = [f"abfss://{container}@account.dfs.core.windows.net/orders" for container in ("one", "two")]
    one, two = vending.vend({"adls.account-key": "a2V5"}, folders, False, "x")
    assert one["config"]["adls.sas-token"] != two["config"]["adls.sas-token"]
