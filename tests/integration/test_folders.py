"""`lakepact lint`, `plan` and `apply` work on a folder as a whole."""

import io
import shutil
import subprocess
import sys

import pytest

import lakepact
from lakepact_catalog.commit import contract_transitions
from lakepact_common.errors import UnavailableError
from lakepact_workers.services.folders.service import FolderService
from lakepact_workers.services.resources import ResourceService
from tests.support import identity, orders
from tests.support.lakes import TestServer, command, contract, ok, violated_rules, without
from tests.support.services import eventually

DAY = 86400
BOTH = "- {name: amount}\n- {name: note}"
SIGNATURE = "kind: Signature\ncontract: orders\nconsumer: finance\ncolumns: [amount]\nnotify: f@example.com\n"
SUBSCRIPTION = "kind: Subscription\nname: alerts\nto: {email: {address: a@example.com}}\n"
TRIGGER = "kind: Trigger\nname: model\ninputs: sales.orders\n"
REFUNDS = contract(table="sales.refunds", id="refunds")
WITHOUT_AMOUNT = contract("- {name: note}", version="2.0.0")


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.yaml").write_text(text, "utf-8")
    return folder


@pytest.fixture
def folder(tmp_path):
    resources = f"{SUBSCRIPTION}---\n{TRIGGER}"
    return write(tmp_path / "contracts", orders=contract(BOTH), finance=SIGNATURE, resources=resources)


@pytest.fixture
def applied(sqlite_server, folder):
    sqlite_server.create()
    run(sqlite_server, "apply", folder)
    return sqlite_server


def run(lake, *arguments, status=0, **environment):
    ran = lake.cli(*arguments, "--json", **environment)
    assert ran.status == status, ran.out + ran.err
    return ran.json


def actions(result):
    return {
        change["name"]: change["action"] for change in result["changes"] if change["action"] != "unchanged"
    }


def drift(result):
    return {entry["name"]: entry["reason"] for entry in result["drift"]}


def show(lake, contract_id="orders"):
    return ok(lake.manage("GET", f"contracts/{contract_id}"))


def everything(lake):
    """A trigger is held until a worker has checked a new contract, so this waits for that."""
    orders.caught_up(lake)
    eventually(lambda: not any("being checked" in item["status"] for item in run(lake, "trigger", "list")))
    return [lake.events(), *(run(lake, noun, "list") for noun in ("contract", "subscription", "trigger"))]


def test_a_folder_is_planned_then_applied_and_a_repeat_changes_nothing(lake, folder):
    lake.create()
    before = everything(lake)
    plan = run(lake, "plan", folder)
    assert actions(plan) == dict.fromkeys(("orders", "finance", "alerts", "model"), "created")
    assert everything(lake) == before

    assert run(lake, "apply", folder, "--if-plan", plan["id"]) == plan
    (signature,) = show(lake)["signatures"]
    assert (signature["consumer"], signature["columns"], signature["notified"]) == (
        "finance",
        ["amount"],
        True,
    )
    assert violated_rules(lake.commit(without("amount"))) == ["column-dropped"]

    before = [everything(lake), run(lake, "contract", "history", "orders")]
    assert lake.cli("apply", folder, "--prune").out == "Nothing changed.\n"
    assert [everything(lake), run(lake, "contract", "history", "orders")] == before


def test_every_error_is_reported_and_nothing_is_applied(sqlite_server, folder):
    lake = sqlite_server
    lake.create()
    lake.create("sales.refunds")
    write(
        folder,
        refunds=contract("- {name: missing}", "sales.refunds", id="refunds"),
        column=SIGNATURE.replace("finance", "ml").replace("amount", "amuont"),
        nowhere=SIGNATURE.replace("orders", "ordres"),
        private="kind: Subscription\nname: b\nto: {webhook: {url: 'http://127.0.0.2/x'}}",
    )
    before = everything(lake)
    for ran in (lake.cli("plan", folder), lake.cli("apply", folder)):
        assert ran.status == 1
        errors = [line.removeprefix(f"{folder}/") for line in ran.err.splitlines() if ": error: " in line]
        places = [line.partition(": ")[0] for line in errors]
        assert places == ["column.yaml:1", "nowhere.yaml:1", "private.yaml:1", "refunds.yaml:12"]
    assert everything(lake) == before


def test_a_failure_while_writing_leaves_nothing_behind(lake, folder, monkeypatch):
    def fail(*_):
        raise UnavailableError("The disk is full")

    lake.create()
    before = everything(lake)
    monkeypatch.setattr(ResourceService, "save", fail)
    assert lake.cli("apply", folder).status == 3
    assert everything(lake) == before


def test_two_files_with_one_id_are_refused(sqlite_server, tmp_path, monkeypatch):
    twins = {"a": contract(id="Caf\u00e9"), "b": contract(table="sales.refunds", id="cafe\u0301")}
    monkeypatch.chdir(write(tmp_path / "twins", **twins))
    for arguments in ("lint .", "contract lint .", "contract lint a.yaml b.yaml", "plan .", "apply ."):
        ran = sqlite_server.cli(*arguments.split())
        (message,) = [line for line in ran.err.splitlines() if "declared twice" in line]
        assert (ran.status, message.startswith("b.yaml:"), "a.yaml" in message) == (1, True, True), arguments
    assert run(sqlite_server, "contract", "list") == []


def test_another_folder_cannot_replace_a_contract_with_one_for_other_tables(applied, tmp_path):
    ran = applied.cli("apply", write(tmp_path / "other", a=contract(table="sales.refunds", version="2.0.0")))
    assert (ran.status, "Give this one an id of its own" in ran.err) == (1, True)


def test_lint_needs_neither_a_server_nor_secrets(folder):
    write(folder, secret="kind: Subscription\nname: b\nto: {slack: {url: '${SLACK_URL}'}}")
    write(folder / ".hidden", junk="[")
    write(folder / "sub", ml=SIGNATURE.replace("finance", "ml").replace("amount", "amuont"))
    ran = command("lint", folder, folder / "orders.yaml", "--json", LAKEPACT_URL="http://127.0.0.1:1")
    assert ran.status == 0
    assert [entry["name"] for entry in ran.json["objects"]] == ["orders", "finance", "ml", "alerts", "model"]
    unset, column = (problem["message"] for problem in ran.json["problems"])
    assert ("SLACK_URL is not set" in unset, "does not promise column 'amuont'" in column) == (True, True)


def test_a_damaged_file_does_not_count_as_removed(applied, folder):
    damage = {b"": "is empty", b"kind: [": "not valid YAML", b"\xe9": "not UTF-8", b"a: 1": "kind is missing"}
    for content, message in damage.items():
        (folder / "orders.yaml").write_bytes(content)
        for arguments in (["lint"], ["plan", "--prune"], ["apply", "--prune"]):
            ran = applied.cli(*arguments, folder)
            assert (ran.status, message in ran.err, "terminate" in ran.out) == (1, True, False), ran.err
    assert show(applied)["status"] == "active"


def test_a_breaking_change_passes_only_if_it_is_allowed_and_versioned(applied, folder, tmp_path):
    old = write(tmp_path / "old", orders=contract(BOTH)) / "orders.yaml"
    new = folder / "orders.yaml"
    for arguments in (["plan", folder], ["contract", "plan", new], ["contract", "diff", old, new]):
        write(folder, orders=WITHOUT_AMOUNT.replace("2.0.0", "1.1.0"))
        assert applied.cli(*arguments, "--allow-breaking").status == 1
        write(folder, orders=WITHOUT_AMOUNT)
        assert applied.cli(*arguments).status == 1
        allowed = applied.cli(*arguments, "--allow-breaking", "--format", "github")
        assert (allowed.status, "::warning" in allowed.out, "::error" in allowed.out) == (0, True, False)

    change = run(applied, "contract", "apply", folder)["changes"][0]
    assert (change["affected"], change["deadline"]) == (["finance"], show(applied)["notice"]["deadline"])
    waiting = run(applied, "plan", folder)  # the next pull request is not held up by it
    assert (waiting["changed"], waiting["drift"]) == (False, [])


def test_a_change_does_not_wait_for_a_signature_that_moves_with_it(applied, folder):
    write(folder, orders=WITHOUT_AMOUNT, finance=SIGNATURE.replace("amount", "note"))
    change = run(applied, "plan", folder, "--allow-breaking")["changes"][0]
    assert (change["breaking"], change["affected"], change["deadline"]) == (True, [], None)
    run(applied, "apply", folder)
    assert (show(applied)["version"], show(applied)["notice"]) == ("2.0.0", None)


def test_a_signature_file_may_keep_the_former_name_of_a_renamed_column(applied, folder):
    renamed = "- {name: total, customProperties: [{property: renamedFrom, value: amount}]}\n- {name: note}"
    run(applied, "apply", write(folder, orders=contract(renamed, version="2.0.0")))
    applied.step("approve", consumer="finance")
    plan = run(applied, "plan", folder)
    assert (plan["changed"], plan["drift"], show(applied)["signatures"][0]["columns"]) == (
        False,
        [],
        ["total"],
    )
    run(applied, "apply", write(folder, orders=contract("- {name: note}", version="3.0.0")))
    applied.step("approve", consumer="finance")
    assert run(applied, "apply", folder)["changed"] is False


def test_prune_ends_what_the_folder_held_and_nothing_else(lake, folder, tmp_path):
    for name in ("orders", "refunds", "stock", "returns"):
        lake.create(f"sales.{name}")
    run(lake, "apply", write(folder, refunds=REFUNDS))
    run(lake, "apply", write(tmp_path / "team/contracts", a=contract(table="sales.stock", id="stock")))
    lake.apply(table="sales.returns", id="returns")
    lake.resource("Trigger", "by-hand", inputs=["sales.orders"])
    lake.step("sign", consumer="ml")
    for name in ("orders", "finance", "resources"):
        (folder / f"{name}.yaml").unlink()

    kept = run(lake, "apply", folder)
    assert (actions(kept), drift(kept)) == (
        {},
        dict.fromkeys(("orders", "finance", "alerts", "model"), "not-in-folder"),
    )
    assert run(lake, "plan", folder, "--prune", status=1)["breaking"]
    pruned = run(lake, "apply", folder, "--prune")
    assert actions(pruned) == {"orders": "terminated"} | dict.fromkeys(
        ("finance", "alerts", "model"), "removed"
    )
    assert {entry["id"]: entry["status"] for entry in run(lake, "contract", "list")} == {
        "orders": "deprecated",
        **dict.fromkeys(("refunds", "returns", "stock"), "active"),
    }
    assert show(lake)["notice"]["awaited"] == ["ml"]
    assert [trigger["name"] for trigger in run(lake, "trigger", "list")] == ["by-hand"]
    assert violated_rules(lake.commit(without("amount"))) == ["column-dropped"]
    repeat = run(lake, "apply", folder, "--prune")
    assert (repeat["changed"], repeat["drift"]) == (False, [])


def test_a_file_that_comes_back_withdraws_only_the_notice_of_its_pruning(applied, folder):
    (folder / "orders.yaml").unlink()
    run(applied, "apply", folder, "--prune")
    assert actions(run(applied, "apply", write(folder, orders=contract(BOTH)))) == {"orders": "updated"}
    assert (show(applied)["status"], len(show(applied)["signatures"])) == ("active", 1)

    applied.step("terminate")
    assert drift(run(applied, "apply", folder)) == {"orders": "terminated"}
    assert show(applied)["status"] == "deprecated"


def test_a_signature_whose_contract_has_ended_does_not_block_the_folder(applied, folder):
    (folder / "orders.yaml").unlink()
    run(applied, "apply", folder, "--prune")
    applied.clock.ahead += 8 * DAY
    assert drift(run(applied, "apply", folder, "--prune")) == {"finance": "terminated"}


def test_prune_spares_what_has_moved_or_was_made_again_by_hand(applied, folder, tmp_path):
    moved = run(applied, "apply", write(tmp_path / "other", model=TRIGGER))
    assert "moves here" in moved["problems"][0]["message"]
    applied.step("unsign", consumer="finance")
    applied.step("terminate")
    applied.apply(version="5.0.0")
    applied.cli("subscription", "delete", "alerts")
    applied.resource("Subscription", "alerts", to={"email": {"address": "b@example.com"}})
    shutil.rmtree(folder)
    assert actions(run(applied, "apply", write(folder, refunds=REFUNDS), "--prune")) == {"refunds": "created"}


def test_a_part_of_a_folder_can_be_applied_but_not_pruned(applied, folder):
    part = write(folder / "sales", refunds=REFUNDS)
    assert run(applied, "apply", part)["drift"] == []
    for path in (part, folder / "resources.yaml"):
        ran = applied.cli("apply", path, "--prune")
        assert (ran.status, "pruning needs a whole folder" in ran.err) == (1, True)
    shutil.rmtree(part)
    assert actions(run(applied, "apply", folder, "--prune")) == {"refunds": "terminated"}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_checkouts_of_one_repository_are_one_folder(sqlite_server, tmp_path):
    def checkout(name, remote, **files):
        for arguments in (
            ["init", "-q", tmp_path / name],
            ["-C", tmp_path / name, "remote", "add", "origin", remote],
        ):
            subprocess.run(["git", *arguments], check=True)
        return run(sqlite_server, "apply", write(tmp_path / name / "contracts", **files), "--prune")

    first = checkout("a", "https://ci:hunter2@git.example/Team/data.git", a=SUBSCRIPTION, b=REFUNDS)
    assert first["folder"] == "git.example/team/data:contracts"
    assert actions(checkout("b", "git@git.example:team/other.git", a=TRIGGER)) == {"model": "created"}
    assert actions(checkout("c", "git@git.example:team/data", b=REFUNDS)) == {"alerts": "removed"}


def test_a_name_file_lets_a_folder_move(sqlite_server, folder, tmp_path):
    (folder / ".lakepact-folder").write_bytes(b"\xef\xbb\xbfcheckout\r\n")
    assert run(sqlite_server, "apply", folder)["folder"] == "checkout"
    moved = folder.rename(tmp_path / "moved")
    (moved / "finance.yaml").unlink()
    assert actions(run(sqlite_server, "apply", moved, "--prune")) == {"finance": "removed"}


def test_plan_tells_drift_from_edits_to_the_folder(applied, folder):
    write(
        folder,
        orders=contract(f"{BOTH}\n- {{name: order_id}}", version="1.1.0"),
        finance=SIGNATURE.replace("f@", "g@"),
    )
    edited = run(applied, "apply", folder)
    assert (actions(edited), edited["drift"]) == ({"orders": "updated", "finance": "updated"}, [])

    applied.apply(f"{BOTH}\n- {{name: order_id}}\n- {{name: customer}}", version="1.2.0")
    applied.step("sign", consumer="finance", columns=["note"])
    applied.cli("subscription", "delete", "alerts")
    applied.cli("trigger", "pause", "model")
    expected = {"orders": "changed", "finance": "changed", "alerts": "deleted", "model": "paused"}
    assert drift(run(applied, "plan", folder, status=1)) == expected
    run(applied, "apply", folder)
    assert drift(run(applied, "plan", folder)) == {"model": "paused"}

    ok(applied.manage("POST", "contracts", {"source": WITHOUT_AMOUNT}))
    assert drift(run(applied, "apply", folder))["orders"] == "waiting"
    assert show(applied)["notice"]["next_version"] == "2.0.0"


@pytest.mark.parametrize("change", ["contract", "signer", "secret", "prune"])
def test_a_plan_is_refused_once_it_would_do_something_else(applied, folder, change):
    hook = "kind: Subscription\nname: hook\nto: {slack: {url: '${URL}'}}"
    write(folder, orders=WITHOUT_AMOUNT, hook=hook)
    (folder / "resources.yaml").unlink()
    url = "https://hooks.example/hunter2"
    plan = applied.cli("plan", folder, "--allow-breaking", "--json", URL=url)
    assert "hunter2" not in plan.out
    if change == "contract":
        write(folder, orders=WITHOUT_AMOUNT.replace("2.0.0", "3.0.0"))
    if change == "signer":
        applied.step("sign", consumer="ml")
    before = everything(applied)
    options = ["--if-plan", plan.json["id"], *(["--prune"] if change == "prune" else [])]
    refused = run(applied, "apply", folder, *options, status=1, URL=url + ("3" if change == "secret" else ""))
    assert (refused["error"]["type"], everything(applied)) == ("StaleStateException", before)


def before_the_first_write(monkeypatch, interference):
    write_folder = FolderService._write

    def interfere(*arguments):
        monkeypatch.setattr(FolderService, "_write", write_folder)
        interference()
        write_folder(*arguments)

    monkeypatch.setattr(FolderService, "_write", interfere)


def test_rows_that_arrive_during_validation_are_checked_too(lake, tmp_path, monkeypatch):
    table = orders.create(lake, 1.0)
    before_the_first_write(monkeypatch, lambda: table.append(orders.orders(-1.0)))
    ran = lake.cli("apply", write(tmp_path / "contracts", a=REFUNDS, b=contract(orders.PROMISED)))
    assert (ran.status, "value-too-small" in ran.err) == (1, True)
    assert run(lake, "contract", "list") == []


def test_a_signature_that_arrives_during_validation_is_in_the_result(applied, folder, monkeypatch):
    before_the_first_write(monkeypatch, lambda: applied.step("sign", consumer="ml"))
    result = run(applied, "apply", write(folder, orders=WITHOUT_AMOUNT))
    assert result["changes"][0]["affected"] == ["finance", "ml"]


def test_an_unchanged_contract_does_not_disturb_its_writers(applied, folder, monkeypatch):
    steps = []
    monkeypatch.setattr(contract_transitions, "apply", lambda *arguments: steps.append(arguments))
    assert (run(applied, "apply", folder)["changed"], steps) == (False, [])


def test_a_comment_shows_users_text_as_code(applied, folder):
    applied.step("sign", consumer="@all `x` <b>")
    write(folder, orders=WITHOUT_AMOUNT)
    for arguments in (["plan", folder], ["contract", "plan", folder / "orders.yaml"]):
        ran = applied.cli(*arguments, "--format", "markdown")
        assert (ran.status, ran.out.startswith("### Lakepact plan: 1 to ")) == (1, True)
        assert "  - It affects `finance`, `` @all `x` <b> ``, and takes effect at 20" in ran.out
        assert "  - `breaking: sales.orders amount: no longer promised: the column`" in ran.out


def test_a_long_comment_is_cut_to_what_github_accepts(sqlite_server, tmp_path):
    many = "---\n".join(SUBSCRIPTION.replace("alerts", f"{number:0100}") for number in range(400))
    ran = sqlite_server.cli("plan", write(tmp_path / "many", many=many), "--format", "markdown")
    assert 50_000 < len(ran.out) < 65_536
    assert "400 to create" in ran.out
    assert "This leaves out" in ran.out.splitlines()[-1]


def test_one_file_of_any_kind_can_be_applied(sqlite_server, folder, monkeypatch):
    lake = sqlite_server
    assert actions(run(lake, "apply", folder / "orders.yaml")) == {"orders": "created"}
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SIGNATURE.encode("utf-16"))))
    assert actions(run(lake, "apply", "-")) == {"finance": "created"}
    assert run(lake, "apply", folder / "resources.yaml") == [
        {"kind": "Subscription", "name": "alerts", "result": "created"},
        {"kind": "Trigger", "name": "model", "result": "created"},
    ]


def test_the_python_client_plans_and_applies(applied, folder):
    write(folder, orders=WITHOUT_AMOUNT)
    with lakepact.Client(applied.url) as client:
        plan = client.folders.plan(folder)
        assert (plan.valid, plan.breaking, plan.changes[0].affected) == (True, True, ["finance"])
        assert client.folders.apply(folder, if_plan=plan.id).changes[0].deadline
        with pytest.raises(lakepact.LakepactError) as refusal:
            client.folders.apply(write(folder, bad="kind: Signature\ncontract: orders"))
    assert refusal.value.body["problems"][0]["message"] == "consumer is missing."


def test_a_folder_gives_no_more_access_than_its_steps_do(provider, folder, tmp_path):
    with identity.secured(tmp_path / "data", provider) as root:
        root.create()
        root.create("sales.refunds")
        root.create("hr.staff")
        root.grant("own", "namespace:sales", "alice")
        root.grant("read", "namespace:sales", "bob")
        root.grant("own", "namespace:hr", "carol")
        alice, bob, carol = (
            TestServer(root.url, token=provider.token(name)) for name in ("alice", "bob", "carol")
        )

        assert run(bob, "plan", folder)["changed"]
        assert "orders.yaml:3: error: bob lacks" in bob.cli("apply", folder).err
        run(alice, "apply", write(folder, refunds=REFUNDS))
        review = run(bob, "plan", folder)
        assert (review["changed"], len(review["problems"])) == (False, 3)
        assert all("left out of this plan" in problem["message"] for problem in review["problems"])
        assert run(root, "apply", write(tmp_path / "same", a=TRIGGER))["changed"] is False
        assert run(root, "trigger", "show", "model")["holder"] == "user:alice"
        assert "held by alice" in bob.cli("apply", folder / "finance.yaml").err

        before = everything(root)
        shutil.rmtree(folder)
        write(folder, mine=SUBSCRIPTION.replace("alerts", "mine"))
        assert "cannot be pruned" in bob.cli("apply", folder, "--prune").err
        assert everything(root) == before
        stranger = run(carol, "apply", folder, "--prune")
        assert (actions(stranger), stranger["drift"]) == ({"mine": "created"}, [])


def test_only_a_manager_may_prune_a_locked_contract(provider, tmp_path):
    with identity.secured(tmp_path / "data", provider) as root:
        root.create()
        root.create("sales.refunds")
        root.grant("own", "namespace:sales", "alice")
        root.grant("manage-contracts", "namespace:sales", "bob")
        assert root.cli("access", "lock-contracts", "namespace:sales").status == 0
        job, ci = (TestServer(root.url, token=provider.token(name)) for name in ("alice", "bob"))
        folder = write(tmp_path / "contracts", orders=contract(), refunds=REFUNDS)
        run(ci, "apply", folder, "--if-plan", run(ci, "plan", folder)["id"])

        (folder / "orders.yaml").unlink()
        plan = run(job, "plan", folder, "--prune", "--allow-breaking")
        assert "are locked" in plan["problems"][0]["message"]
        assert "are locked" in job.cli("apply", folder, "--prune").err
        assert actions(run(ci, "apply", folder, "--prune", "--if-plan", plan["id"])) == {
            "orders": "terminated"
        }

        write(folder, refunds=contract("- {name: amount}", "sales.refunds", id="refunds", version="2.0.0"))
        assert "are locked" in job.cli("apply", folder).err


def test_limits_are_refused_by_name(tmp_path):
    assert "holds no .yaml" in command("lint", write(tmp_path / "empty")).err
    many = write(tmp_path / "many", many="---\n".join(["kind: Trigger\n"] * 5001))
    assert "more than 5,000 objects" in command("lint", many).err
    large = write(tmp_path / "large", **dict.fromkeys("abc", "#" * (7 << 19)))
    assert "or 10 MiB" in command("lint", large).err


def test_a_file_without_a_kind_is_told_of_every_kind(tmp_path):
    ran = command("lint", write(tmp_path / "contracts", finance=SIGNATURE.partition("\n")[2]))
    assert ran.status == 1
    assert "one of: DataContract, Signature, Subscription, Trigger." in ran.out + ran.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_folder_saved_on_windows_is_the_same_folder(sqlite_server, folder, encoding):
    (folder / ".lakepact-folder").write_text("sales\n")
    sqlite_server.create()
    run(sqlite_server, "apply", folder)
    for file in folder.iterdir():
        file.write_text(file.read_text(), encoding, newline="\r\n")
    plan = run(sqlite_server, "plan", folder, "--prune")
    assert (plan["folder"], len(plan["changes"]), actions(plan), plan["drift"]) == ("sales", 4, {}, [])


def test_a_request_without_files_prunes_only_if_it_allows_that(applied, folder):
    name = run(applied, "plan", folder)["folder"]
    request = {"files": [], "folder": {"name": name}, "prune": True}
    assert applied.manage("POST", "folders/apply", request).status_code == 400
    changes = ok(applied.manage("POST", "folders/apply", request | {"allow_empty": True}))["changes"]
    assert sorted(change["action"] for change in changes) == ["removed", "removed", "removed", "terminated"]


def test_a_plan_names_the_folder_that_an_object_moves_from(applied, folder, tmp_path):
    held = run(applied, "plan", folder)
    assert {change["moved_from"] for change in held["changes"]} == {None}
    (change,) = run(applied, "plan", write(tmp_path / "other", model=TRIGGER))["changes"]
    assert change["moved_from"] == held["folder"]
