"""A real Keycloak signs in the CLI, the console and PyIceberg. Spark is in `conformance/test_keycloak_spark.py`."""

import json
import subprocess
import sys

import pyarrow as pa
import pytest
from playwright.sync_api import expect
from pyiceberg.exceptions import ForbiddenError

from lakepact import Client
from lakepact.pyiceberg import catalog
from tests.support import keycloak as realm
from tests.support import lakes
from tests.support.lakes import command, field, schema

pytestmark = [pytest.mark.xdist_group("keycloak"), pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.fixture(scope="module")
def keycloak():
    with realm.Keycloak() as running:
        yield running


@pytest.fixture
def root(keycloak, tmp_path, monkeypatch):
    """A server with the table sales.orders, which the group `analysts` may read."""
    with realm.secured(tmp_path, keycloak) as lake:
        lake.create(schema=schema(field(1, "id")))
        lake.grant("read", "namespace:sales", "group:analysts")
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
        monkeypatch.setenv("LAKEPACT_URL", lake.url)
        yield lake


def enter_password(page, name):
    page.fill("#username", name)
    page.fill("#password", realm.SECRET)
    page.get_by_role("button", name="Sign In").click()


def test_the_cli_logs_in_and_renews_a_login_that_pyiceberg_shares(root, browser, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "lakepact", "login"], stdout=subprocess.PIPE, text=True
    ) as login:
        try:
            page = browser.new_page()
            page.goto(login.stdout.readline().split()[1])
            enter_password(page, "alice")
            page.get_by_role("button", name="Yes").click()
            assert login.communicate(timeout=90)[0] == "You are user:alice.\n"
        finally:
            login.kill()
    (file,) = (tmp_path / "config/lakepact").iterdir()
    tokens = {command("token").out}
    for _ in range(2):  # the realm accepts each refresh token once
        file.write_text(json.dumps(json.loads(file.read_text()) | {"expires_at": 0}))
        assert command("whoami", "--json").json["groups"] == ["analysts"]
        tokens.add(command("token").out)
    assert len(tokens) == 3
    with Client() as client:
        assert catalog(client).load_table("sales.orders").schema().column_names == ["id"]


@pytest.mark.parametrize(("name", "status"), [("alice", 200), ("bob", 404)])
def test_the_console_shows_a_user_what_their_groups_may_read(root, browser, name, status):
    page = browser.new_page()
    page.goto(root.url)
    page.get_by_role("link", name="Sign in with").click()
    enter_password(page, name)
    expect(page.get_by_role("button", name="Sign out")).to_be_visible(timeout=60_000)
    expect(page.locator("body")).to_contain_text(name)
    assert page.goto(f"{root.url}/table?name=sales.orders").status == status


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("form", ["documented", "credential"])
def test_pyiceberg_signs_in_as_a_service_account(root, keycloak, form):
    if form == "documented":
        names = {}
        exec(keycloak.documented(root)[1], names)
        connected = names["catalog"]
    else:
        properties = {"credential": f"spark:{realm.SECRET}", "oauth2-server-uri": keycloak.token_url}
        connected = lakes.TestServer(root.url).pyiceberg(scope="profile", **properties)
    rows = pa.table({"id": [1, 2]})
    with pytest.raises(ForbiddenError, match="service-account-spark lacks 'write'"):
        connected.load_table("sales.orders").append(rows)
    root.grant("write", "sales.orders", "service-account-spark")
    connected.load_table("sales.orders").append(rows)
    assert connected.load_table("sales.orders").scan().to_arrow()["id"].to_pylist() == [1, 2]
