"""Masks and row filters bind a table's readers wherever values could reach them."""

import base64
import hashlib
import json
import re

import pyarrow as pa
import pytest
from pyiceberg.exceptions import ForbiddenError
from pyiceberg.types import StringType

from lakepact_app.console.context import PAGES
from lakepact_app.console.pages.tables import _TAB_TITLES
from lakepact_common.db import upgrades
from lakepact_workers.handlers.indexing import stale
from tests.support import people
from tests.support.docs import follow_transcript
from tests.support.lakes import ORDERS, TestServer, contract, error, ok
from tests.support.orders import caught_up, terms
from tests.support.people import NAME, PROMISED, client
from tests.support.services import eventually

GUIDE = "docs/guides/masks-and-row-filters.md"
QUARANTINE = f"{NAME}__quarantine"


@pytest.fixture
def root(tmp_path):
    with people.secured(tmp_path / "secured") as lake:
        lake.table = people.create(lake)
        lake.reader = lake.user("ann")
        for reader in ("client:ann", "ann"):  # Trino's users are never clients
            lake.grant("read", "namespace:hr", reader)
        lake.policies = client(lake).policies
        yield lake


def preview(lake, name=NAME, sql="SELECT * FROM t ORDER BY 1"):
    return ok(lake.manage("POST", f"tables/{name}/preview", {"sql": sql}))["rows"]


def column(lake, name, table=NAME):
    return [row[0] for row in preview(lake, table, f'SELECT "{name}" FROM t ORDER BY id')]


def is_refused(lake, name=NAME):
    reply = lake.iceberg("GET", lake.path(name))
    return not reply.is_success and "Query it through Trino" in error(reply, 403)


def indexed(root):
    """Waits until the workers have stored the contracts' tags."""

    def is_done():
        with root.container.database.read() as connection:
            return connection.execute(stale.select()).first() is None

    caught_up(root)
    eventually(is_done)


def ask(root, route, action, query="policies=on"):
    body = {"input": {"context": {"identity": {"user": "ann"}}, "action": action}}
    return ok(root.http.post(f"/management/v1/trino/{route}?{query}", json=body))["result"]


def in_trino(table, **more):
    return {"catalogName": "default", "schemaName": "hr", "tableName": table, **more}


def trino_masks(root, table, *columns):
    resources = [{"column": in_trino(table, columnName=name, columnType="varchar")} for name in columns]
    masks = ask(root, "column-masks", {"operation": "GetColumnMask", "filterResources": resources})
    return {columns[mask["index"]]: mask["viewExpression"]["expression"] for mask in masks}


def trino_filters(root, table):
    action = {"operation": "GetRowFilters", "resource": {"table": in_trino(table)}}
    return [item["expression"] for item in ask(root, "row-filters", action)]


def may_select(root, table, *columns, **more):
    action = {"operation": "SelectFromColumns", "resource": {"table": in_trino(table, columns=columns)}}
    return ask(root, "allow", action, **more)


def test_the_guide_can_be_followed(root):
    root.apply(PROMISED, NAME)
    for heading in ("Mask classified columns", "Filter rows", "See what a reader gets"):
        follow_transcript(root, GUIDE, heading)


def test_a_contracts_classification_masks_a_column_at_once(root):
    root.policies.mask("pii", tags="Classification=PII")
    assert not is_refused(root.reader)
    root.apply(PROMISED, NAME)
    assert is_refused(root.reader)
    assert preview(root.reader) == [["1", None, "EU"], ["2", None, "US"], ["3", None, "EU"]]
    assert preview(root.reader, sql="SELECT count(*) FROM t WHERE email LIKE 'hush%'") == [["0"]]
    root.policies.delete("PII")
    assert root.reader.catalog.load_table(NAME).scan().to_arrow() == people.ROWS


def test_each_method_gives_its_value_and_two_methods_give_nothing(root):
    digest = hashlib.sha256(b"hush1@example.org").hexdigest()
    for method, email, region in (("redact", "****", "****"), ("last4", "****.org", "****")):
        root.policies.mask("m", columns=[f"{NAME}.email", f"{NAME}.region"], method=method)
        assert preview(root.reader)[0] == ["1", email, region]
    root.policies.mask("m", columns=f"{NAME}.email", method="hash")
    assert preview(root.reader)[0] == ["1", digest, "EU"]
    root.policies.mask("n", columns=f"{NAME}.email", method="last4")
    assert preview(root.reader)[0] == ["1", None, "EU"]


def test_a_tag_on_a_namespace_masks_every_column_and_closes_its_volumes(root):
    ok(root.manage("POST", "assets", {"name": "hr.scans", "kind": "volume"}))
    client(root).governance.add_tags("namespace:hr", "secret")
    root.policies.mask("all", tags="secret", method="redact")
    assert preview(root.reader) == [[None, "****", "****"]] * 3
    assert "exemption" in error(root.reader.manage("GET", "assets/hr.scans"), 403)


def test_a_tagged_member_hides_its_whole_struct(root):
    rows = pa.table({"id": [1], "home": [{"city": "hush", "country": "NL"}]})
    root.catalog.create_table("hr.homes", rows.schema).append(rows)
    client(root).governance.add_tags("hr.homes.home.city", "pii")
    root.policies.mask("pii", tags="pii", method="redact")
    assert preview(root.reader, "hr.homes") == [["1", None]]


def test_a_filter_shows_the_values_of_a_reader_and_its_roles(root):
    def ids(**rule):
        root.policies.filter("regions", columns=f"{NAME}.region", **rule)
        return column(root.reader, "id")

    root.grant("member", "role:americas", "client:ann")
    root.table.append(people.people((4, "client:ann"), (5, None)))
    assert ids(allow={"someone": "EU"}) == []
    assert ids(allow={"client:ann": "EU"}) == ["1", "3"]
    assert ids(allow={"client:ann": "EU", "role:americas": "US"}) == ["1", "2", "3"]
    assert ids(match_user=True) == ["4"]
    assert ids(exempt="role:americas") == ["1", "2", "3", "4", "5"]
    ids(allow={"client:ann": "EU"})
    root.policies.filter("first", columns=f"{NAME}.id", allow={"client:ann": ["1", "2"]})
    root.policies.mask("region", columns=f"{NAME}.region")
    assert preview(root.reader) == [["1", "hush1@example.org", None]]


def test_a_filter_without_its_column_shows_no_row(root):
    root.policies.filter("regions", columns=f"{NAME}.region", allow={"client:ann": "EU", "ann": "EU"})
    root.table.update_schema().delete_column("region").commit()
    assert (preview(root.reader), trino_filters(root, "people")) == ([], ["false"])


def test_writers_and_exempt_readers_get_the_files(root):
    root.policies.mask("m", columns=f"{NAME}.email", exempt="client:auditor")
    for name, privilege in (("job", "write"), ("auditor", "read")):
        user = root.user(name)
        root.grant(privilege, NAME, f"client:{name}")
        assert user.catalog.load_table(NAME).scan().to_arrow() == people.ROWS
    for _ in range(2):  # the second load finds the reader's grant in the cache
        with pytest.raises(ForbiddenError, match="under the policy m, and this needs all of it"):
            root.reader.catalog.load_table(NAME)


def test_a_policy_follows_renames_and_covers_earlier_names(root):
    root.policies.mask("m", columns=f"{NAME}.email")
    root.policies.filter("f", columns=f"{NAME}.region", allow={"client:ann": "US", "ann": "US"})
    root.table.update_schema().rename_column("email", "contact").rename_column("region", "area").commit()
    root.catalog.create_namespace("hr.archive")
    ok(root.rename(NAME, "hr.archive.staff"))
    assert preview(root.reader, "hr.archive.staff") == [["2", None, "US"]]
    assert [policy.columns for policy in root.policies.list()] == [
        ["hr.archive.staff.area"],
        ["hr.archive.staff.contact"],
    ]
    assert trino_filters(root, "people") == ["false"]  # a query that loaded it just before the rename
    ok(root.rename("hr.archive.staff", NAME))
    assert trino_masks(root, "people", "id", "email", "contact") == {"email": "NULL", "contact": "NULL"}
    assert trino_filters(root, "people") == ["\"area\" IN ('US')"]


def test_a_classification_follows_a_rename_that_the_contract_does_not_know(root):
    root.apply(PROMISED, NAME, status="draft")
    root.policies.mask("pii", tags="classification=pii")
    root.table.update_schema().rename_column("email", "contact").commit()
    assert (is_refused(root.reader), column(root.reader, "contact")) == (True, [None] * 3)


@pytest.mark.parametrize("change", ["ended", "column given up", "table renamed", "declassified"])
def test_a_classification_lapses_only_when_it_is_taken_off_its_column(root, change):
    name = NAME
    root.apply(PROMISED, NAME)
    root.policies.mask("pii", tags="classification=pii")
    indexed(root)
    if change == "ended":
        root.step("terminate")
    elif change == "column given up":
        root.apply("- {name: id}", NAME, version="2.0.0")
    elif change == "table renamed":
        root.step("override", reason="A move.")
        ok(root.rename(NAME, name := "hr.staff"))
    else:
        root.apply(PROMISED.replace(", classification: pii", ""), NAME, version="1.0.1")
    indexed(root)
    assert is_refused(root.reader, name) == (change != "declassified")
    client(root).governance.remove_tags(f"{name}.email", "classification=pii")
    assert not is_refused(root.reader, name)


def test_a_rebuild_that_renames_a_classified_column_leaves_its_old_values_masked(root):
    sla = terms(rebuildWindow="10min", onViolation="quarantine")
    root.apply(PROMISED, NAME, sla=sla)
    root.table.append(people.people((-1, "EU")))
    root.policies.mask("pii", tags="classification=pii")
    indexed(root)
    renamed = "{name: mail, customProperties: [{property: renamedFrom, value: email}],"
    root.apply(PROMISED.replace("{name: email,", renamed), NAME, version="2.0.0", sla=sla)
    rows = people.ROWS.rename_columns(["id", "mail", "region"]).select(["id", "region", "mail"])
    ok(root.rename(NAME, "hr.backup"))
    root.catalog.create_table(NAME, rows.schema).append(rows)
    indexed(root)
    shown = [preview(root.reader, name) for name in (NAME, "hr.backup", QUARANTINE)]
    assert (list(map(len, shown)), "hush" in str(shown)) == ([3, 3, 1], False)
    assert shown[2][0][:3] == ["-1", None, "EU"]


def test_a_table_that_leaves_a_tagged_namespace_stays_covered(root):
    client(root).governance.add_tags("namespace:hr", "secret", "other")
    root.policies.mask("all", tags="secret")
    root.catalog.create_namespace("open")
    root.grant("read", "namespace:open", "client:ann")
    people.create(root, "hr.dropped")
    root.catalog.drop_table("hr.dropped")
    ok(root.rename(NAME, "open.moved"))
    assert root.cli("table", "undrop", "hr.dropped", "--as", "open.recovered").status == 0
    for name in ("open.moved", "open.recovered"):
        assert (is_refused(root.reader, name), client(root).governance.tags(name)) == (True, ["secret"])


def test_replacing_a_policy_keeps_the_columns_that_have_been_dropped(root):
    root.policies.mask("m", columns=[f"{NAME}.email", f"{NAME}.id"])
    root.table.update_schema().delete_column("email").commit()
    assert root.policies.mask("m", columns=f"{NAME}.region").columns == [f"{NAME}.email", f"{NAME}.region"]
    assert set(trino_masks(root, "people", "id", "email", "region")) == {"email", "region"}


def test_a_dropped_column_keeps_the_files_closed_until_its_tag_is_removed(root):
    client(root).governance.add_tags(f"{NAME}.email", "pii")
    root.policies.mask("pii", tags="pii")
    root.table.update_schema().delete_column("email").commit()
    assert is_refused(root.reader)
    root.table.update_schema().add_column("email", StringType()).commit()
    assert root.policies.explain(NAME, user="client:ann").masks == {"email": "null"}
    client(root).governance.remove_tags(NAME, "pii")
    assert not is_refused(root.reader)


def test_only_the_warehouses_owner_removes_a_tag_that_a_policy_acts_on(root):
    owner = root.user("owner")
    root.grant("own", NAME, "client:owner")
    client(owner).governance.add_tags(f"{NAME}.email", "pii", "other")
    root.policies.mask("pii", tags="pii", columns=f"{NAME}.region")
    for on, tag in (("email", "PII"), ("region", "lakepact.policy=pii")):
        reply = owner.manage("POST", "tags", {"on": f"{NAME}.{on}", "remove": [tag]})
        assert "a mask or a row filter acts on it" in error(reply, 403)
    assert client(owner).governance.remove_tags(f"{NAME}.email", "other") == ["pii"]


def test_a_rebuild_keeps_its_policies_and_the_old_version_stays_closed(root):
    root.apply("- {name: id, logicalType: integer}", NAME, sla=terms(rebuildWindow="10min"))
    root.policies.mask("m", columns=[f"{NAME}.email", f"{NAME}.region"])
    rows = people.ROWS.select(["region", "id"])
    root.catalog.drop_table(NAME)
    root.catalog.create_table(NAME, rows.schema).append(rows)
    assert preview(root.reader, sql="FROM t ORDER BY id") == [[None, "1"], [None, "2"], [None, "3"]]
    (dropped,) = ok(root.manage("GET", "dropped"))["tables"]
    old = f"people__old_{dropped['id'].rpartition('.')[2]}"
    assert is_refused(root.reader, f"hr.{old}")
    assert set(trino_masks(root, old, "id", "email", "region")) == {"email", "region"}


def test_a_versioned_name_is_masked_under_its_own_column_names(root):
    root.apply(PROMISED, NAME)
    root.step("sign", consumer="payroll")
    root.policies.mask("pii", tags="classification=pii")
    root.policies.filter("f", columns=f"{NAME}.region", allow={"ann": "EU"})
    renamed = "{name: %s, customProperties: [{property: renamedFrom, value: %s}],"
    second = PROMISED.replace("{name: email,", renamed % ("mail", "email")).replace(
        ", classification: pii", ""
    )
    root.apply(second.replace("{name: region,", renamed % ("area", "region")), NAME, version="2.0.0")
    assert is_refused(root.reader, f"{NAME}__v2")
    assert trino_masks(root, "people__v2", "id", "mail", "area") == {"mail": "NULL"}
    assert trino_filters(root, "people__v2") == ["\"area\" IN ('EU')"]


def test_failing_rows_and_the_quarantine_obey_the_policies(root):
    bad = people.people((-1, "EU"), (-2, "US"))
    root.apply(PROMISED, NAME)
    with pytest.raises(ForbiddenError):
        root.table.append(bad)
    root.apply(PROMISED, NAME, version="1.1.0", sla=terms(onViolation="quarantine"))
    root.catalog.load_table(NAME).append(bad)
    root.policies.mask("pii", tags="classification=pii", method="redact")
    root.policies.filter("f", columns=f"{NAME}.region", allow={"client:ann": "EU"})

    refusals = client(root.reader).refusals
    (row,) = refusals.rows(refusals.list()[0].id)
    assert (row.values, row.file) == ({"id": -1, "email": "****", "region": "EU"}, "")
    assert preview(root.reader, QUARANTINE, "SELECT id, email, _lakepact_rule FROM t") == [
        ["-1", "****", "value-too-small"]
    ]
    assert is_refused(root.reader, QUARANTINE)
    root.step("terminate")
    root.catalog.drop_table(NAME)
    assert preview(root.reader, QUARANTINE) == []
    assert refusals.rows(refusals.list()[0].id) == []


def test_no_console_page_shows_a_hidden_value(root):
    root.apply(PROMISED, NAME)
    with pytest.raises(ForbiddenError):
        root.table.append(people.people((-1, "EU")))
    root.apply(PROMISED, NAME, version="1.1.0", sla=terms(onViolation="quarantine"))
    root.catalog.load_table(NAME).append(people.people((-2, "EU")))
    refusal = client(root).refusals.list()[0].id
    secret = ok(root.http.post("/management/v1/clients/ann/rotate"))["client_secret"]
    browser = TestServer(root.url).http

    def submit(path, **form):
        csrf = re.search(r'name="csrf" value="(\w+)"', browser.get("/sign-in").text)[1]
        return browser.post(path, data={"csrf": csrf, **form}, follow_redirects=True).text

    def pages():
        about = {"name": NAME, "table": NAME, "id": "orders"}
        shown = {path: browser.get(path, params=about).text for method, path in PAGES if method == "GET"}
        shown |= {tab: browser.get("/table", params=about | {"tab": tab}).text for tab in _TAB_TITLES}
        shown["/refusal"] = browser.get("/refusal", params={"id": refusal}).text
        return shown | {"query": submit("/table", name=NAME, sql="FROM t")}

    submit("/sign-in", client="ann", secret=secret)
    with_values = {page for page, text in pages().items() if "hush" in text}
    assert with_values >= {"/refusal", "failing", "query"}
    root.policies.mask("pii", tags="classification=pii")
    shown = pages()
    assert [page for page, text in shown.items() if "hush" in text] == []
    assert all(
        "hide part of this table from you: pii" in shown[page] for page in ("/refusal", "failing", "query")
    )


def test_contracts_tell_a_restricted_reader_nothing_about_the_values(root):
    root.policies.mask("m", columns=f"{NAME}.id")
    guess = "- {name: id, logicalType: integer, logicalTypeOptions: {maximum: %d}}"
    assert "value-too-large" in root.manage("POST", "plans", {"source": contract(guess % 2, NAME)}).text
    assert "value-too-large" not in json.dumps(root.reader.plan(guess % 2, NAME))
    proposal = {"source": contract(guess % 2, NAME), "consumer": "ann"}
    assert "needs all of it" in error(root.reader.manage("POST", "proposals", proposal), 403)

    people.create(root, "own.copy")
    root.grant("own", "namespace:own", "client:ann")
    rule = json.dumps([{"type": "sql", "query": f"SELECT max(id) FROM {NAME}", "mustBe": 0}])
    reply = root.reader.try_apply("- {name: id}", "own.copy", rule)
    assert f"lacks 'read' on table {NAME}" in error(reply, 403)


def test_a_trigger_waits_once_its_holder_is_restricted(root):
    root.reader.resource("Trigger", "train", inputs=[NAME])
    root.policies.mask("m", columns=f"{NAME}.email")
    assert "a policy hides part of" in ok(root.reader.manage("GET", "triggers/train"))["status"]
    assert "needs all of it" in error(root.reader.manage("POST", "triggers/train/fire"), 403)


def test_trino_is_denied_what_no_mask_reaches(root):
    assert may_select(root, "people$files", query="")
    root.policies.mask("m", columns=f"{NAME}.email")
    assert may_select(root, "people", "id", "email")
    assert not may_select(root, "people", "id", query="")  # this Trino does not ask for masks
    assert not may_select(root, "people$files", "lower_bounds")
    assert not may_select(root, "people", "$path")


def test_trinos_secret_may_come_as_a_proxys_login(root):
    secret = ok(root.http.post("/management/v1/clients", json={"name": "trino"}))["client_secret"]
    root.grant("impersonate", "server", "client:trino")
    body = {"input": {"context": {"identity": {"user": "ann"}}, "action": {"operation": "ExecuteQuery"}}}

    def status(login):
        headers = {"proxy-authorization": f"Basic {login}"}
        return (
            TestServer(root.url)
            .http.post("/management/v1/trino/allow", json=body, headers=headers)
            .status_code
        )

    logins = [base64.b64encode(text.encode()).decode() for text in (f"trino:{secret}", "trino:wrong")]
    assert list(map(status, [*logins, "a"])) == [200, 401, 401]


def test_a_reader_cannot_make_a_view_that_runs_as_another_user(root):
    root.grant("create", "namespace:hr", "client:ann")
    sql = {"type": "sql", "sql": f"SELECT * FROM {NAME}", "dialect": "trino"}
    version = {"version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {}, "default-namespace": []}
    view = {"kind": "views", "view-version": version | {"representations": [sql]}}
    as_root = {"trino.run-as-owner": "root"}
    root.reader.create("hr.before", ORDERS, properties=as_root, **view)
    root.policies.mask("m", columns=f"{NAME}.email")
    assert "impersonate" in error(root.reader.try_create("hr.v", ORDERS, properties=as_root, **view), 403)
    root.reader.create("hr.v", ORDERS, **view)
    updates = {"updates": [{"action": "set-properties", "updates": as_root}]}
    assert "impersonate" in error(root.reader.iceberg("POST", root.path("hr.v", "views"), updates), 403)
    ok(root.iceberg("POST", root.path("hr.v", "views"), updates))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"columns": []}, "needs a tag or a column"),
        ({"columns": [NAME]}, "is not a column"),
        ({"columns": [f"{NAME}.nope"]}, "Column does not exist"),
        ({"columns": [f"{NAME}.id"], "method": "hash"}, "can only be null"),
        ({"method": "reverse"}, "method: Input should be"),
        ({"allow": {"ann": ["EU"]}}, "Only a row filter"),
        (
            {"kind": "filter", "columns": [f"{NAME}.id"], "allow": {"ann": ["1) OR (true"]}},
            "not of type long",
        ),
        ({"name": "a b"}, "name: String should match"),
    ],
)
def test_an_invalid_policy_is_refused_and_the_last_good_one_stays(root, change, cause):
    good = {"name": "m", "kind": "mask", "columns": [f"{NAME}.email"]}
    stored = ok(root.manage("POST", "data-policies", good))
    assert cause in root.manage("POST", "data-policies", good | change).json()["error"]["message"]
    assert ok(root.manage("GET", "data-policies"))["policies"] == [stored]
    assert column(root.reader, "email") == [None] * 3


def test_setting_a_policy_twice_gives_one_event_without_its_values(root):
    for _ in range(2):
        root.policies.filter("f", columns=f"{NAME}.region", allow={"ann": "hush"})
    (event,) = root.events("policy.changed")
    assert (event["subject"], event["data"]["policy"], "hush" in json.dumps(event)) == ("f", "filter", False)


def test_a_policy_that_would_not_be_enforced_is_refused(root, sqlite_server):
    policy = {"name": "m", "kind": "mask", "tags": ["pii"]}
    assert "needs authentication" in error(sqlite_server.manage("POST", "data-policies", policy), 409)
    with root.container.database.write() as connection:
        upgrades.begin(connection, "0013")
    assert "migrate --finish" in error(root.manage("POST", "data-policies", policy), 409)
