"""Tests secrets that are kept in a real Vault."""

import sys
import uuid

import pytest

from lakepact_app import doctor
from lakepact_app.container import open_vault
from lakepact_app.settings import Settings
from lakepact_common.errors import BadRequestError, ConfigurationError, UnavailableError
from lakepact_common.vault import RETRY_SECONDS
from tests.support import gateways, identity, lakes, services
from tests.support.lakes import TestServer, error, ok
from tests.support.services import eventually

pytestmark = pytest.mark.xdist_group("vault")

POLICY = """
path "secret/data/lakepact*" { capabilities = ["read"] }
path "secret/data/lakepact/denied" { capabilities = ["deny"] }
path "team/old/*" { capabilities = ["read"] }
"""
REFERENCE = "secret/lakepact/app#key"


@pytest.fixture(scope="module")
def vault():
    with services.Vault(tls=True) as running:
        running.call("PUT", "sys/policy/lakepact", policy=POLICY)
        running.call("POST", "sys/auth/approle", type="approle")
        put(running, "lakepact/app", key="hunter2\n", number=1)
        yield running


def put(vault, path, **values):
    vault.call("POST", f"secret/data/{path}", data=values)


def new_token(vault, **options):
    return vault.call("POST", "auth/token/create", policies=["lakepact"], **options)["auth"]["client_token"]


def lookup(vault, token):
    return vault.call("POST", "auth/token/lookup", token=token)["data"]


def settings_for(vault, **settings):
    if not settings.keys() & {"vault_credential", "vault_credential_file"}:
        settings["vault_credential"] = new_token(vault)
    return {"vault_url": vault.url, "vault_ca_file": vault.ca_file, **settings}


def connect(vault, **settings):
    clock = lakes.Clock()
    return open_vault(Settings.load(**settings_for(vault, **settings)), clock), clock


def app_role(vault, **options):
    role = f"auth/approle/role/{uuid.uuid4()}"
    vault.call("POST", role, token_policies=["lakepact"], **options)
    return {
        "vault_auth": "approle",
        "vault_role": vault.call("GET", f"{role}/role-id")["data"]["role_id"],
        "vault_credential": vault.call("POST", f"{role}/secret-id")["data"]["secret_id"],
    }


def token_of(secrets):
    return secrets._client.token


def create_warehouse(lake, minio, reference):
    options = minio.options | {"s3.secret-access-key": reference}
    body = {"name": "second", "location": f"s3://lake/{uuid.uuid4()}", "options": options}
    return lake.http.post("/management/v1/warehouses", json=body)


def test_storage_follows_a_rotation_and_commits_do_not_call_vault(vault, minio, tmp_path):
    put(vault, "lakepact/rotated", key=minio.secret)
    token = new_token(vault, num_uses=1000)  # Vault counts the calls
    settings = settings_for(vault, vault_credential=token, vault_cache="1h")
    with lakes.in_thread(tmp_path, **settings) as lake:
        created = ok(create_warehouse(lake, minio, "vault:secret/lakepact/rotated#key"))
        assert created["options"]["s3.secret-access-key"] == "vault:secret/lakepact/rotated#key"
        second = TestServer(lake.url, "second")
        uses_left = lookup(vault, token)["num_uses"]
        second.create()
        second.write()
        assert lookup(vault, token)["num_uses"] == uses_left < 1000

        put(vault, "lakepact/rotated", key="not-the-secret")
        lake.clock.ahead += 3600
        assert "Storage failed" in error(second.try_create("sales.b"), 503)
        put(vault, "lakepact/rotated", key=minio.secret)
        lake.clock.ahead += 1800  # the cached value is still valid, and is replaced in the background
        eventually(lambda: second.try_create("sales.b").is_success)
        assert minio.secret not in str(lake.events())


def test_an_upstream_client_follows_a_rotation(vault, provider, tmp_path):
    with (
        identity.secured(tmp_path / "origin", provider, workers=False) as origin,
        lakes.in_thread(tmp_path / "front", workers=False, **settings_for(vault)) as lake,
    ):
        put(vault, "lakepact/upstream", token=origin.token)
        upstream = gateways.lakepact_upstream(origin, token="vault:secret/lakepact/upstream#token")
        gateway = gateways.in_front_of(lake, upstream)
        gateway.create()
        gateway.write()
        origin.grant("own", "server", "bob")
        put(vault, "lakepact/upstream", token=provider.token("bob"))
        lake.clock.ahead += 60
        gateway.write()
        assert [event["data"]["actor"] for event in origin.events("table.updated")] == ["root", "bob"]


@pytest.mark.vault
def test_a_sealed_or_stopped_vault_gives_503_until_it_is_back(minio, tmp_path):
    with services.Vault() as vault:
        put(vault, "lakepact/s3", key=minio.secret)
        settings = {"vault_url": vault.url, "vault_credential": vault.root_token}
        with lakes.in_thread(tmp_path, **settings) as lake:
            ok(create_warehouse(lake, minio, "vault:secret/lakepact/s3#key"))
            second = TestServer(lake.url, "second")
            vault.call("PUT", "sys/seal")
            lake.clock.ahead += 60
            assert "Vault is sealed" in error(second.try_create(), 503)
            lake.create()  # other warehouses are not affected
            vault.call("PUT", "sys/unseal", key=vault.log.partition("Unseal Key: ")[2].split()[0])
            lake.clock.ahead += RETRY_SECONDS
            eventually(lambda: second.try_create().is_success)

            vault.kill()
            lake.clock.ahead += 60
            assert error(second.try_create("sales.b"), 503) == (
                "Lakepact could not read secret/lakepact/s3 in Vault: it cannot be reached"
            )
            change = {"options": {"s3.secret-access-key": "vault:secret/lakepact/s3#key"}}
            error(lake.http.patch("/management/v1/warehouses/second", json=change), 503)


def test_a_reference_is_confined_to_the_prefix(vault):
    put(vault, "lakepact-other/app", key="theirs")  # Vault's own policy allows this one
    secrets, _ = connect(vault)
    for reference, cause in {
        "secret/lakepact-other/app#key": "must be under secret/lakepact",
        "secret/Lakepact/app#key": "must be under",
        "secret#key": "must be under",
        "auth/token/lookup-self#id": "must be under",
        "secret/lakepact/../lakepact-other/app#key": "is written as",
        "secret/lakepact/%2e%2e/lakepact-other/app#key": "is written as",
        "secret/lakepact/..\\lakepact-other/app#key": "is written as",
        "secret/lakepact//app#key": "is written as",
        "secret/lakepact/./app#key": "is written as",
        "/secret/lakepact/app#key": "is written as",
        "secret/lakepact/app?version=1#key": "is written as",
        "secret/lakepact/app\n#key": "is written as",
        "secret/lakepact/app": "is written as",
        "secret/lakepact/missing#key": "has no secret at secret/lakepact/missing",
        "secret/lakepact/denied#key": "does not allow this server to read",
        "secret/lakepact/app#other": "no text under the key 'other'",
        "secret/lakepact/app#number": "no text under the key 'number'",
    }.items():
        with pytest.raises(BadRequestError, match=cause):
            secrets.verify(reference)
        with pytest.raises(UnavailableError, match=cause):
            secrets.read(reference)
    assert secrets.read(REFERENCE) == "hunter2"


def test_only_kv_stores_are_read_and_either_version_works(vault):
    vault.call("POST", "sys/mounts/team/old", type="kv", options={"version": "1"})
    vault.call("POST", "team/old/a/b", key="from version 1")
    assert connect(vault, vault_prefix="/team/old/")[0].read("team/old/a/b#key") == "from version 1"
    with pytest.raises(BadRequestError, match="not a secret in one of Vault's KV stores"):
        connect(vault, vault_prefix="auth")[0].verify("auth/token/lookup-self#id")


def test_a_deleted_secret_is_forgotten_at_the_next_refresh(vault):
    put(vault, "lakepact/deleted", key="value")
    secrets, clock = connect(vault)
    assert secrets.read("secret/lakepact/deleted#key") == "value"
    vault.call("DELETE", "secret/data/lakepact/deleted")
    clock.ahead += 30
    secrets.refresh()
    with pytest.raises(UnavailableError, match="has no secret"):
        secrets.read("secret/lakepact/deleted#key")


def test_an_idle_server_renews_its_token(vault, tmp_path):
    token = new_token(vault, period="1h")
    with lakes.in_thread(tmp_path, workers=False, **settings_for(vault, vault_credential=token)) as lake:
        lake.container.vault.refresh()
        assert "last_renewal" not in lookup(vault, token)
        lake.clock.ahead += 1800
        eventually(lambda: "last_renewal" in lookup(vault, token))


@pytest.mark.parametrize(
    ("options", "keeps_token"),
    [({"token_period": "1h"}, True), ({"token_type": "batch", "token_ttl": "1h"}, False)],
)
def test_a_token_is_renewed_or_else_replaced_by_a_new_login(vault, options, keeps_token):
    secrets, clock = connect(vault, **app_role(vault, **options))
    secrets.refresh()
    first = token_of(secrets)
    clock.ahead += 1801
    assert secrets.read(REFERENCE) == "hunter2"
    assert (token_of(secrets) == first) == keeps_token


def test_a_token_is_replaced_before_its_maximum_lifetime_and_when_it_is_revoked(vault):
    login = app_role(vault, token_ttl="1h")
    secrets, clock = connect(vault, **login)
    secrets.refresh()
    first = token_of(secrets)
    role = f"auth/approle/role/{lookup(vault, first)['meta']['role_name']}"
    vault.call("POST", role, token_ttl="10m", token_max_ttl="10m")
    clock.ahead += 1801
    secrets.refresh()
    second = token_of(secrets)
    vault.call("POST", "auth/token/revoke", token=second)
    assert secrets.read(REFERENCE) == "hunter2"
    assert len({first, second, token_of(secrets)}) == 3


def test_a_token_file_is_read_again_when_its_token_is_revoked(vault, tmp_path):
    file, token = tmp_path / "token", new_token(vault)
    file.write_bytes(f"\ufeff{token}\r\n".encode())
    secrets, clock = connect(vault, vault_credential_file=file)
    assert secrets.read(REFERENCE) == "hunter2"
    vault.call("POST", "auth/token/revoke", token=token)
    clock.ahead += 60
    with pytest.raises(UnavailableError, match=r"refused the token login.*permission denied"):
        secrets.read(REFERENCE)
    file.write_text(new_token(vault))
    clock.ahead += RETRY_SECONDS
    assert secrets.read(REFERENCE) == "hunter2"


@pytest.mark.kubernetes
def test_a_service_account_logs_in(vault, certificates, tmp_path):
    with identity.kubernetes(certificates) as (admin, issuer):
        accounts = "/api/v1/namespaces/default/serviceaccounts"
        ok(admin.post(accounts, json={"metadata": {"name": "lakepact"}}))
        (tmp_path / "jwt").write_text(
            ok(admin.post(f"{accounts}/lakepact/token", json={}))["status"]["token"]
        )
        vault.call("POST", "sys/auth/cluster", type="kubernetes")
        vault.call(
            "POST",
            "auth/cluster/config",
            kubernetes_host=issuer["url"],
            kubernetes_ca_cert=(certificates / "ca.pem").read_text(),
            token_reviewer_jwt="admin-token",
            disable_local_ca_jwt=True,
        )
        vault.call(
            "POST",
            "auth/cluster/role/catalog",
            bound_service_account_names="lakepact",
            bound_service_account_namespaces="default",
            token_policies="lakepact",
        )
        login = {"vault_auth": "kubernetes", "vault_auth_mount": "cluster", "vault_role": "catalog"}
        secrets, _ = connect(vault, **login, vault_credential_file=tmp_path / "jwt")
        assert secrets.read(REFERENCE) == "hunter2"


def test_a_failed_login_names_its_cause_and_not_its_credential(vault, tmp_path):
    for settings, cause in [
        ({"vault_credential": "hush"}, "refused the token login"),
        ({"vault_credential": "hush\nhush"}, "characters that no token has"),
        (app_role(vault) | {"vault_credential": "hush"}, "refused the approle login: invalid role or secret"),
        ({"vault_credential_file": tmp_path / "missing"}, "missing cannot be read"),
        ({"vault_ca_file": None}, "TLS handshake failed"),
    ]:
        with pytest.raises(UnavailableError, match=cause) as raised:
            connect(vault, **settings)[0].read(REFERENCE)
        assert "hush" not in str(raised.value)


def test_the_doctor_checks_the_login_and_each_reference(vault, minio, tmp_path):
    def finding(**changes):
        findings = doctor.examine(Settings.load(data=tmp_path, **settings_for(vault, **changes)))
        return next((finding.ok, finding.detail) for finding in findings if finding.check == "vault")

    put(vault, "lakepact/doctor", key=minio.secret)
    with lakes.in_thread(tmp_path, workers=False, **settings_for(vault)) as lake:
        ok(create_warehouse(lake, minio, "vault:secret/lakepact/doctor#key"))
    assert finding() == (True, "accepts the login, and has every secret that is referred to (1)")
    assert "refused the token login" in finding(vault_credential="wrong")[1]
    assert "needs LAKEPACT_VAULT_ROLE" in finding(vault_auth="approle")[1]
    vault.call("DELETE", "secret/data/lakepact/doctor")
    assert finding() == (
        False,
        "Vault has no secret at secret/lakepact/doctor. It is the option s3.secret-access-key of warehouse second.",
    )


def test_a_server_without_vault_refuses_a_reference(sqlite_server):
    body = {"name": "w", "location": "s3://lake/w", "options": {"s3.secret-access-key": f"vault:{REFERENCE}"}}
    assert "LAKEPACT_VAULT_URL" in error(sqlite_server.http.post("/management/v1/warehouses", json=body), 400)
    with pytest.raises(UnavailableError, match="needs LAKEPACT_VAULT_URL"):
        sqlite_server.container.cipher.decrypt(f"vault:{REFERENCE}")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"vault_credential": None}, "Set either LAKEPACT_VAULT_CREDENTIAL or"),
        ({"vault_credential_file": "token"}, "Set either LAKEPACT_VAULT_CREDENTIAL or"),
        ({"vault_prefix": "/"}, "LAKEPACT_VAULT_PREFIX: should be a path"),
        ({"vault_prefix": "secret/.."}, "LAKEPACT_VAULT_PREFIX: should be a path"),
        ({"vault_url": "127.0.0.1:8200"}, "LAKEPACT_VAULT_URL: should look like"),
        ({}, r"pip install 'lakepact\[vault\]'"),
    ],
)
def test_unusable_settings_are_refused_with_their_cause(settings, cause, monkeypatch):
    monkeypatch.setitem(sys.modules, "hvac", None)
    settings = {"vault_url": "http://127.0.0.1:1", "vault_credential": "token", **settings}
    with pytest.raises(ConfigurationError, match=cause):
        open_vault(Settings.load(**settings), lakes.Clock())
