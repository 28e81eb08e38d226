"""A mask or a Cedar `forbid` outlasts whatever gave a table its tag, and closes no table that never had one.

No worker runs unless a test says so, since protection must not depend on one.
"""

import pytest

from lakepact_catalog.store.departed_tags import departed_tags
from lakepact_common.durations import DAY
from tests.support import gateways, people
from tests.support.lakes import error, ok
from tests.support.orders import housekeep, terms
from tests.support.people import NAME, PROMISED, client
from tests.support.workers import run_workers

TAG = "classification=pii"
FORBID = f"""forbid (principal == Client::"ann", action == Action::"read", resource is Table)
when {{ resource.tags.contains("{TAG}") || resource.columnTags.contains("{TAG}") }};"""
REBUILT = terms(rebuildWindow="10min")


@pytest.fixture(params=["mask-sqlite", "mask-postgres", "cedar-sqlite"])
def root(request, tmp_path):
    guard, database = request.param.split("-")
    settings = (
        {"database_url": request.getfixturevalue(database).database()} if database == "postgres" else {}
    )
    if guard == "cedar":
        settings["cedar_policies"] = tmp_path / "policies"
        settings["cedar_policies"].mkdir()
        (settings["cedar_policies"] / "pii.cedar").write_text(FORBID)
    with people.secured(tmp_path / "secured", workers=False, **settings) as lake:
        lake.ann = lake.user("ann")
        lake.is_masked = guard == "mask"
        protect(lake, lake)
        lake.catalog.create_namespace("open")
        yield lake


def protect(root, lake):
    root.grant("read", f"warehouse:{lake.warehouse}", "client:ann")
    if root.is_masked:
        client(lake).policies.mask("pii", tags=TAG)


def is_open(root, name, warehouse="default"):
    root.container.access.clear_cache()
    ann = type(root)(root.url, warehouse, root.ann.token)
    reply = ann.iceberg("GET", ann.path(name))
    assert reply.status_code in (200, 403), reply.text
    return reply.is_success


def undrop(root, name, new_name):
    ran = root.cli("table", "undrop", name, "--as", new_name)
    assert ran.status == 0, ran.err


def rebuild(root, name=NAME):
    root.catalog.drop_table(name)
    people.create(root, name)


@pytest.mark.parametrize("change", ["ended", "column given up", "renamed", "undropped", "notice ran out"])
def test_a_classification_that_no_worker_has_stored_outlasts_its_contract(root, change):
    name = NAME
    people.create(root)
    root.apply(PROMISED, NAME)
    if change == "ended":
        root.step("terminate")
    elif change == "column given up":
        root.apply("- {name: id}", NAME, version="2.0.0")
    elif change == "notice ran out":
        root.step("sign", consumer="finance")
        root.step("terminate")
        root.skip(8 * DAY)
        root.ann = people.signed_in(root, f"ann:{client(root).access.rotate_client('ann').client_secret}")
    else:
        root.step("override", reason="A move.")
        name = "open.staff"
        if change == "renamed":
            ok(root.rename(NAME, name))
        else:
            root.catalog.drop_table(NAME)
            undrop(root, NAME, name)
    assert not is_open(root, name)
    run_workers(root)
    assert not is_open(root, name)
    assert client(root).governance.remove_tags(f"{name}.email", TAG) == []
    assert is_open(root, name)


def test_removing_a_tag_that_no_worker_has_settled_is_refused_with_the_reason(root):
    people.create(root)
    root.apply(PROMISED, NAME)
    root.step("terminate")
    reply = root.manage("POST", "tags", {"on": f"{NAME}.email", "remove": [TAG]})
    assert "once a worker has seen that" in error(reply, 409)


def test_a_table_lists_the_protecting_tags_of_its_dropped_columns(root):
    table, governance = people.create(root), client(root).governance
    governance.add_tags(f"{NAME}.email", TAG, "other")
    assert governance.tags(NAME) == []
    table.update_schema().delete_column("email").commit()
    assert (governance.tags(NAME), is_open(root, NAME)) == ([TAG], False)
    assert (governance.remove_tags(NAME, TAG), is_open(root, NAME)) == ([], True)


def test_a_classification_that_is_taken_off_or_has_no_column_is_not_kept(root):
    people.create(root)
    root.apply(PROMISED + "- {name: phone, classification: pii}", NAME, status="draft")
    root.apply(PROMISED.replace(", classification: pii", ""), NAME, version="1.0.1")
    run_workers(root)
    assert is_open(root, NAME)


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize("successor", ["applied later", "there already"])
def test_another_contract_that_names_the_column_does_not_declassify_it(root, successor, is_stored):
    unclassified = PROMISED.replace(", classification: pii", "")
    people.create(root)
    root.apply(PROMISED, NAME)
    if successor == "there already":
        root.apply(unclassified, NAME, id="other")
    if is_stored:
        run_workers(root)
    root.step("terminate")
    root.apply(unclassified, NAME, id="other")
    run_workers(root)
    assert not is_open(root, NAME)


def test_a_table_that_returns_to_its_contract_can_still_be_declassified(root):
    people.create(root)
    root.apply(PROMISED, NAME)
    root.step("override", reason="A mistake.")
    root.catalog.drop_table(NAME)
    undrop(root, NAME, NAME)
    run_workers(root)
    assert not is_open(root, NAME)
    root.apply(PROMISED.replace(", classification: pii", ""), NAME, version="1.0.1")
    run_workers(root)
    assert is_open(root, NAME)


def test_a_dropped_table_keeps_the_tag_of_a_namespace_that_is_dropped_after_it(root):
    people.create(root, "hr.pay.slips")
    client(root).governance.add_tags("namespace:hr", TAG, "other")
    root.catalog.drop_table("hr.pay.slips")
    for namespace in ("hr.pay", "hr"):
        root.catalog.drop_namespace(namespace)
    undrop(root, "hr.pay.slips", "open.slips")
    assert (is_open(root, "open.slips"), client(root).governance.tags("open.slips")) == (False, [TAG])


@pytest.mark.parametrize("tagged", [f"{NAME}.email", "namespace:hr"])
def test_a_table_that_is_registered_again_gets_its_protection_back(root, tagged):
    def register_again(old_name, name):
        ok(root.iceberg("POST", f"{root.path(old_name)}/unregister"))
        run_workers(root)
        root.catalog.register_table(name, location)

    location = people.create(root).metadata_location
    client(root).governance.add_tags(tagged, TAG, "other")
    register_again(NAME, "open.staff")
    assert not is_open(root, "open.staff")
    own = tagged.replace(NAME, "open.staff").replace("namespace:hr", "open.staff")
    assert client(root).governance.remove_tags(own, TAG) == []
    register_again("open.staff", "open.again")
    assert is_open(root, "open.again")


@pytest.mark.parametrize(("days", "kept"), [(365, 1), (367, 0)])
def test_a_dropped_tables_protection_is_remembered_for_a_year(root, days, kept):
    for name in (NAME, "hr.untagged"):
        people.create(root, name)
    client(root).governance.add_tags(NAME, TAG)
    for name in (NAME, "hr.untagged"):
        root.catalog.drop_table(name)
    root.skip(days * DAY)
    housekeep(root)
    with root.container.database.read() as connection:
        assert len(connection.execute(departed_tags.select()).all()) == kept


@pytest.mark.parametrize("protected_by", ["tag", "contract"])
def test_a_direct_move_that_is_recorded_as_a_drop_keeps_its_protection(root, upstream, protected_by):
    gateway = gateways.in_front_of(root, upstream)
    protect(root, gateway)
    people.create(gateway)
    gateway.catalog.create_namespace("open")
    if protected_by == "tag":
        client(gateway).governance.add_tags(f"{NAME}.email", TAG)
    else:
        gateway.apply(PROMISED, NAME)
    upstream.direct.rename_table(NAME, "open.staff")
    assert not gateway.catalog.table_exists(NAME)
    run_workers(root)
    assert [verb for verb, _ in gateways.commits(gateway, NAME)][-1] == "dropped"
    gateways.poll(gateway)
    assert not is_open(root, "open.staff", gateway.warehouse)
    run_workers(root)
    assert client(gateway).governance.tags("open.staff.email") == [TAG]


@pytest.mark.parametrize("tagged", ["before", "after"])
def test_a_second_name_in_the_upstream_gets_the_protection_of_the_first(root, upstream, tagged):
    gateway = gateways.in_front_of(root, upstream)
    protect(root, gateway)
    location = people.create(gateway).metadata_location
    if tagged == "before":
        client(gateway).governance.add_tags(f"{NAME}.email", TAG)
    upstream.direct.register_table("hr.twin", location)
    gateways.poll(gateway)
    if tagged == "after":
        client(gateway).governance.add_tags(f"{NAME}.email", TAG)
        upstream.direct.drop_table(NAME)
        gateways.poll(gateway)
    assert not is_open(root, "hr.twin", gateway.warehouse)


@pytest.mark.parametrize("tagged", ["", f"{NAME}.email", "namespace:hr"])
def test_a_recovered_version_that_outlives_its_table_is_closed_only_if_that_was(root, tagged):
    people.create(root)
    root.apply("- {name: id}", NAME, sla=REBUILT)
    if tagged:
        client(root).governance.add_tags(tagged, TAG)
    rebuild(root)
    undrop(root, NAME, "open.good")
    root.step("terminate")
    if tagged == "namespace:hr":  # so that it is covered through its source alone
        client(root).governance.remove_tags("open.good", TAG)
    root.catalog.drop_table(NAME)
    assert is_open(root, "open.good") == (not tagged)
    assert root.cli("table", "purge", NAME, "--yes").status == 0
    assert is_open(root, "open.good") == (not tagged)
    assert client(root).governance.tags("open.good") == ([TAG] if tagged else [])
    client(root).governance.remove_tags("open.good", TAG)
    assert is_open(root, "open.good")


def test_a_recovered_version_is_covered_by_its_own_namespace_and_covers_its_own_quarantine(root):
    people.create(root)
    root.apply("- {name: id}", NAME, sla=REBUILT)
    rebuild(root)
    undrop(root, NAME, "open.good")
    root.apply(PROMISED, "open.good", id="good", sla=terms(onViolation="quarantine"))
    root.catalog.load_table("open.good").append(people.people((-1, "EU")))
    assert (is_open(root, NAME), is_open(root, "open.good__quarantine")) == (True, False)

    rebuild(root)
    undrop(root, NAME, "open.other")
    assert is_open(root, "open.other")
    client(root).governance.add_tags("namespace:open", TAG)
    assert not is_open(root, "open.other")
