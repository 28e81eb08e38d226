"""A share lets an outside party read its tables through Iceberg's routes, and nothing else."""

import json
import re
import time

import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import ForbiddenError, NoSuchTableError, OAuthError

from lakepact_catalog.auth.access_control import ALLOW_CACHE_SECONDS
from lakepact_catalog.store import contracts
from lakepact_common.durations import DAY
from lakepact_events.types import Event
from lakepact_workers.delivery import messages
from tests.support import people
from tests.support.docs import follow, snippet
from tests.support.lakes import TestServer, contract, error, ok
from tests.support.orders import caught_up, terms
from tests.support.people import NAME, PROMISED, client
from tests.support.services import eventually

WITHOUT_REGION = PROMISED.replace("- {name: region, logicalType: string}\n", "")


@pytest.fixture
def root(tmp_path):
    with people.secured(tmp_path / "secured") as lake:
        lake.table = people.create(lake)
        people.create(lake, "hr.secret")
        people.create(lake, "secrets.people")
        lake.shares = client(lake).shares
        yield lake


def connect(share):
    return RestCatalog("share", **{key: share[key] for key in ("uri", "warehouse", "credential")})


def share(root, *options, name="acme"):
    return root.cli("share", "create", name, "--table", NAME, "-w", root.warehouse, "--json", *options).json


def signers(root):
    return [item["consumer"] for item in ok(root.manage("GET", "contracts/orders"))["signatures"]]


def test_an_outside_party_lists_and_reads_only_its_tables(root):
    root.apply(PROMISED, NAME, sla=terms(onViolation="quarantine"))
    root.table.append(people.people((-1, "EU")))
    ok(root.iceberg("POST", "namespaces/hr/properties", {"updates": {"owner": "secret"}}))
    catalog = connect(share(root))
    assert (catalog.list_namespaces(), catalog.list_tables("hr")) == ([("hr",)], [("hr", "people")])
    assert list(catalog.load_namespace_properties("hr")) == ["location"]
    for name in (NAME, f"{NAME}__v1"):
        assert catalog.load_table(name).scan().to_arrow() == people.ROWS
    for name in ("hr.secret", f"{NAME}__quarantine", "secrets.people"):
        with pytest.raises(NoSuchTableError, match="Ask whoever made the share"):
            catalog.load_table(name)
    with pytest.raises(ForbiddenError, match="can only list and read"):
        catalog.load_table(NAME).append(people.ROWS)
    trail = root.cli("audit", "--actor", "share:acme", "--json").json
    assert [entry["object"] for entry in trail if entry["action"] == "share.read"] == [NAME]
    assert "access.denied" in {entry["action"] for entry in trail}


def test_a_share_reads_with_vended_credentials_in_pyiceberg_and_duckdb(root, minio):
    options = minio.options | {"delegation": "credentials", "s3.sts-endpoint": minio.url}
    client(root).warehouses.create("lake", f"s3://lake/shared-{time.time_ns()}", options=options)
    lake = TestServer(root.url, "lake", root.token)
    people.create(lake)
    other = people.create(lake, "hr.secret")
    ok(lake.manage("POST", "assets", {"name": "hr.scans", "kind": "volume"}))
    made = share(lake, "--volume", "hr.scans")
    table = connect(made).load_table(NAME)
    assert (made["warnings"], table.scan().to_arrow()) == ([], people.ROWS)
    with pytest.raises(OSError, match=r"(?i)denied"):
        table.io.new_input(other.metadata_location).open()
    with pytest.raises(OSError, match=r"(?i)denied"), table.io.new_output(f"{table.location()}/x").create():
        pass
    outsider = people.signed_in(lake, made["credential"])
    assert "s3.session-token" in ok(outsider.manage("GET", "assets/hr.scans"))["config"]
    with outsider.duckdb() as duck:
        assert duck.sql(f"SELECT count(*) FROM lake.{NAME}").fetchall() == [(3,)]


def test_the_guide_can_be_followed(root):
    guide = "docs/guides/sharing.md"
    root.apply(PROMISED, NAME, id="people")
    printed = root.cli(*snippet(guide, "Create a share", root).split()[1:]).out
    names = {}
    exec(snippet(guide, "Read a share", root, **{"ID:SECRET": re.search(r"share~\S+", printed)[0]}), names)
    assert names["rows"] == people.ROWS
    root.apply(WITHOUT_REGION, NAME, id="people", version="2.0.0")
    follow(root, guide, "Give notice of changes")
    assert ok(root.manage("GET", "contracts/people"))["version"] == "2.0.0"
    for line in snippet(guide, "Change or end a share", root).splitlines():
        assert root.cli(*line.split()[1:]).status == 0
    assert root.shares.list() == []


def test_a_share_follows_a_rename_and_not_a_reused_name(root):
    catalog = connect(share(root))
    ok(root.rename(NAME, "secrets.staff"))
    people.create(root)
    assert catalog.list_tables("secrets") == [("secrets", "staff")]
    assert not catalog.table_exists(NAME)


def test_an_expired_share_stops_working_and_signing_until_it_is_extended(root):
    root.apply(PROMISED, NAME)
    made = share(root, "--expires-in", "10min")
    outsider = people.signed_in(root, made["credential"])
    assert signers(root) == ["share:acme"]
    caught_up(root)
    root.skip(601)
    assert outsider.iceberg("GET", root.path(NAME)).status_code == 401
    with pytest.raises(OAuthError, match="expired"):
        connect(made)
    eventually(lambda: signers(root) == [])
    assert not client(root).shares.update("acme", expires_in="1d").expired
    assert (connect(made).table_exists(NAME), signers(root)) == (True, ["share:acme"])


def test_a_token_ends_with_its_credential_even_if_the_name_is_used_again(root):
    first = people.signed_in(root, share(root)["credential"])
    second = people.signed_in(root, root.shares.update("ACME", rotate=True).credential)
    ok(second.iceberg("GET", root.path(NAME)))
    root.shares.delete("acme")
    third = people.signed_in(root, share(root)["credential"])
    time.sleep(ALLOW_CACHE_SECONDS)
    assert [user.iceberg("GET", root.path(NAME)).status_code for user in (first, second, third)] == [
        401,
        401,
        200,
    ]


def test_a_share_renews_its_token_by_exchange_and_cannot_use_the_console(root):
    credential = share(root)["credential"]
    outsider = people.signed_in(root, credential)
    form = {"grant_type": "urn:ietf:params:oauth:grant-type:token-exchange", "subject_token": outsider.token}
    root.skip(3000)
    renewed = ok(outsider.http.post("/catalog/v1/oauth/tokens", data=form))
    assert renewed["expires_in"] == 3600
    ok(TestServer(root.url, token=renewed["access_token"]).iceberg("GET", root.path(NAME)))
    browser = TestServer(root.url).http
    csrf = re.search(r'name="csrf" value="(\w+)"', browser.get("/sign-in").text)[1]
    login = dict(zip(("client", "secret"), credential.split(":"), strict=True))
    assert "cannot sign in to the console" in browser.post("/sign-in", data=login | {"csrf": csrf}).text


def test_a_share_gets_notice_and_learns_nothing_of_other_tables_or_signers(root, receiver):
    def two_tables(promised, version):
        other = "\n- name: hr.secret\n  properties:\n" + "".join(
            f"  {line}\n" for line in promised.split("\n")[1:-1]
        )
        ok(root.manage("POST", "contracts", {"source": contract(promised, NAME, version=version) + other}))

    share(root, "--notify", f"{receiver.url}/acme", "--expires-in", "90d")
    two_tables(PROMISED, "1.0.0")
    eventually(lambda: signers(root) == ["share:acme"])
    root.step("sign", consumer="secret-rival")
    two_tables(WITHOUT_REGION, "2.0.0")
    notice = receiver.hears("acme", "contract.deprecated").json
    assert (notice["subject"], notice["data"]["awaited"]) == (NAME, ["share:acme"])
    assert notice["data"]["taken_away"] == [f"{NAME} region: the column"]
    with pytest.raises(ForbiddenError, match="share:acme"):
        root.table.update_schema().delete_column("region").commit()
    root.skip(31 * DAY)
    assert receiver.hears("acme", "contract.activated").json["data"]["version"] == "2.0.0"
    heard = json.dumps([request.json for request in receiver.at("acme")])
    assert ("secret" in heard, "admin" in heard) == (False, False)
    client(root).shares.delete("acme")
    assert signers(root) == ["secret-rival"]


def test_a_shares_signature_is_held_by_whoever_last_changed_the_share(root):
    def holders():
        return [item["holder"] for item in ok(root.manage("GET", "contracts/orders"))["signatures"]]

    root.apply(PROMISED, NAME)
    other = root.user("other")
    root.grant("own", "warehouse:default", "client:other")
    other.step("sign", consumer="share:acme", columns=["id"])
    share(root)
    assert holders() == ["client:admin"]
    client(other).shares.update("acme")
    assert holders() == ["client:other"]


def test_a_policy_closes_a_share_unless_it_is_exempt(root):
    catalog = connect(share(root))
    client(root).policies.mask("m", columns=f"{NAME}.email")
    with pytest.raises(ForbiddenError, match="under the policy m"):
        catalog.load_table(NAME)
    assert "exempt share:acme" in root.cli("share", "list").err
    assert "exempt share:new" in root.cli("share", "create", "new", "--table", NAME).err
    client(root).policies.mask("m", columns=f"{NAME}.email", exempt="share:Acme")
    assert catalog.load_table(NAME).scan().to_arrow() == people.ROWS
    root.shares.delete("acme")
    assert "exempt share:acme" in root.cli("share", "create", "acme", "--table", NAME).err


def test_a_cedar_policy_can_take_from_a_share_and_never_adds_to_it(tmp_path):
    (tmp_path / "all.cedar").write_text(
        "permit (principal, action, resource);\n"
        'forbid (principal, action == Action::"read", resource) when { resource.tags.contains("embargo") };'
    )
    with people.secured(tmp_path / "data", cedar_policies=tmp_path) as root:
        people.create(root)
        people.create(root, "hr.secret")
        catalog = connect(share(root))
        assert (catalog.list_tables("hr"), catalog.table_exists("hr.secret")) == ([("hr", "people")], False)
        assert catalog.load_table(NAME).scan().to_arrow() == people.ROWS
        client(root).governance.add_tags(NAME, "embargo")
        with pytest.raises(ForbiddenError, match="forbid"):
            catalog.load_table(NAME)


def test_an_invalid_share_is_refused(root, sqlite_server):
    good = {"name": "acme", "tables": [NAME]}
    ok(root.manage("POST", "shares", good))
    for change, status, cause in (
        ({"name": "ACME"}, 409, "already exists"),
        ({"tables": ["hr.nope"]}, 404, "hr.nope"),
        ({"expires_in": "5m"}, 400, "minutes or months"),
        ({"expires_in": "2y"}, 400, "366 days"),
        ({"notify": "nobody"}, 400, "e-mail address"),
    ):
        assert cause in error(root.manage("POST", "shares", good | {"name": "new"} | change), status)
    assert [item.name for item in root.shares.list()] == ["acme"]
    assert "needs authentication" in error(sqlite_server.manage("POST", "shares", good), 409)


def test_a_share_inherits_no_approval_or_address_from_an_earlier_signer_of_its_name(root, receiver):
    def awaited():
        return ok(root.manage("GET", "contracts/orders"))["notice"]["awaited"]

    root.apply(PROMISED, NAME)
    reader, owner = root.user("reader"), root.user("owner")
    root.grant("read", NAME, "client:reader")
    root.grant("own", "warehouse:default", "client:owner")
    root.step("sign", consumer="finance")
    reader.step("sign", consumer="share:acme", notify=receiver.url)
    root.apply(WITHOUT_REGION, NAME, version="2.0.0")
    reader.step("approve", consumer="share:acme")
    assert awaited() == ["finance"]
    share(root)
    assert awaited() == ["finance", "share:acme"]
    with root.container.database.read() as connection:
        assert connection.execute(contracts.contacts.select()).all() == []

    root.step("approve", consumer="share:acme")
    client(owner).shares.update("acme", expires_in="90d")
    assert awaited() == ["finance"]


@pytest.mark.parametrize("how", ["rename", "undrop"])
def test_a_share_signs_the_contract_of_the_name_that_its_table_takes(root, how):
    share(root)
    root.apply(PROMISED, "hr.staff")
    caught_up(root)
    if how == "rename":
        ok(root.rename(NAME, "hr.staff"))
    else:
        root.catalog.drop_table(NAME)
        assert root.cli("table", "undrop", NAME, "--as", "hr.staff").status == 0
    eventually(lambda: signers(root) == ["share:acme"], 10)

    root.step("override", reason="A move.")
    ok(root.rename("hr.staff", NAME))
    eventually(lambda: signers(root) == [], 10)


def test_a_share_that_is_made_during_a_notice_is_told_of_it(root, receiver):
    root.apply(PROMISED, NAME)
    root.step("sign", consumer="finance", notify=f"{receiver.url}/finance")
    root.apply(WITHOUT_REGION, NAME, version="2.0.0")
    share(root, "--notify", f"{receiver.url}/acme")
    notice = receiver.hears("acme", "contract.deprecated").json
    assert notice["data"]["taken_away"] == [f"{NAME} region: the column"]
    message = messages.compose(Event.parse(json.dumps(notice).encode()), 0, root.container.urls)
    assert ("whoever shared" in message.action, message.link, bool(message.deadline)) == (True, "", True)

    for consumer in ("finance", "share:acme"):
        root.step("approve", consumer=consumer)
    own, outside = (
        messages.compose(Event.parse(receiver.hears(who, "contract.activated").body), 0, root.container.urls)
        for who in ("finance", "acme")
    )
    assert ("contract show" in own.action, bool(own.link)) == (True, True)
    assert (outside.action, outside.link) == ("Check that your queries still work.", "")
