"""Follows the tutorial and the guides as a reader would."""

import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pyarrow as pa
import pytest
from pyiceberg.exceptions import ForbiddenError

from tests.support.docs import assert_prints, follow, follow_transcript, run, snippet, snippets
from tests.support.lakes import TestServer
from tests.support.services import ROOT, eventually, free_port

TUTORIAL = "docs/tutorial.md"


@pytest.fixture
def lake(sqlite_server, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("LAKEPACT_URL", sqlite_server.url)
    return sqlite_server


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running_receiver(source, port, output):
    with (
        output.open("w") as stream,
        subprocess.Popen([sys.executable, "-c", source], stdout=stream) as process,
    ):
        try:
            eventually(lambda: is_listening(port))
            yield
        finally:
            process.terminate()


def test_the_tutorial_can_be_followed(lake, tmp_path):
    port = free_port()
    alerts = tmp_path / "alerts.txt"

    def step(heading):
        return snippets(TUTORIAL, heading, lake, **{":8282": f":{port}", ", 8282": f", {port}"})

    with running_receiver(step("Listen for alerts")[0], port, alerts):
        exec(step("Create a table")[0], {})
        assert_prints(lake, *step("Apply a contract")[:2])
        assert_prints(lake, *step("Sign the contract")[:2])

        breaking_change, message, refusal_alert = step("Try a breaking change")[:3]
        with pytest.raises(ForbiddenError) as refusal:
            exec(breaking_change, {})
        assert message.strip() in str(refusal.value)
        assert snippets("README.md", "Lakepact", lake)[1].strip() in str(refusal.value)
        eventually(lambda: refusal_alert in alerts.read_text())

        command, output, notice_alert = step("Give notice")[:3]
        assert_prints(lake, command, output)
        eventually(lambda: notice_alert in alerts.read_text())

        assert_prints(lake, *step("Approve the change")[:2])
        exec(breaking_change, {})
        follow(lake, TUTORIAL, "Review what happened")


def test_the_guides_can_be_followed(lake, tmp_path):
    exec(snippet(TUTORIAL, "Create a table", lake), {})
    for heading in ("Check the file", "Apply it", "Sign it as a consumer"):
        follow(lake, "docs/guides/write-a-contract.md", heading)
    run(lake, "lakepact contract show orders")

    exec(snippet("docs/guides/retraining.md", "Read the pinned data", lake), {})
    assert lake.cli("run", "list", "--json").json[0]["metrics"] == {"rows": 2}
    trigger = tmp_path / "trigger.yaml"
    trigger.write_text(snippet("docs/guides/retraining.md", "Define a trigger", lake))
    assert lake.cli("apply", trigger, AIRFLOW_PASSWORD="p").out == "Trigger churn-model: created.\n"

    for guide, heading in (
        ("table-usage", "List readers and dependents"),
        ("table-usage", "Find unused tables and inactive contracts"),
        ("undo", "Restore an earlier version"),
        ("undo", "Prevent drops"),
        ("governance", "Tag and search"),
        ("generic-tables", "Create one"),
        ("maintain-tables", "Check a table and run a task"),
        ("maintain-tables", "Run maintenance automatically"),
        ("alerts", "Retry failed deliveries"),
        ("consume-events", "Watch events in a terminal"),
    ):
        follow(lake, f"docs/guides/{guide}.md", heading)


def test_the_guide_to_contracts_as_code_can_be_followed(lake, tmp_path, monkeypatch):
    guide = "docs/guides/contracts-as-code.md"
    exec(snippet(TUTORIAL, "Create a table", lake), {})
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/contracts-as-code", tmp_path / "repository"))
    monkeypatch.setenv("ALERTS_URL", f"{lake.url}/unused")
    follow_transcript(lake, guide, "Lint, plan and apply")
    file = tmp_path / "repository/contracts/orders.odcs.yaml"
    file.write_text(file.read_text().replace("1.0.0", "2.0.0").replace("- {name: amount", "# {name: amount"))
    follow_transcript(lake, guide, "Make a breaking change")


def test_the_guide_to_a_refused_batch_can_be_followed(lake):
    def step(heading, **replacements):
        return snippets("docs/guides/refused-batch.md", heading, lake, **replacements)

    exec(snippet(TUTORIAL, "Create a table", lake), {})
    follow(lake, TUTORIAL, "Apply a contract")
    session = {}
    write, message = step("A batch was refused")[:2]
    with pytest.raises(ForbiddenError) as refusal:
        exec(write, session)
    ids = {re.search(r"show (\w+)", message)[1]: re.search(r"show (\w+)", str(refusal.value))[1]}
    assert step("A batch was refused", **ids)[1] in str(refusal.value)

    commands, query, rows = step("See the failing rows", **ids)[:3]
    listed, shown = (run(lake, line) for line in commands.splitlines())
    assert query in shown
    assert rows in shown
    assert "value-too-small" in listed

    branch, check, repair, publish = step("Audit a branch before you publish it")[:4]
    exec(branch, session)
    assert lake.cli(*shlex.split(check)[1:]).status == 1
    exec(repair, session)
    assert [run(lake, line) for line in publish.splitlines()][-1].endswith("2 rows added, 0 removed.\n")

    source = (
        ROOT / "examples/orders.odcs.yaml"
    ).read_text() + "  - {property: onViolation, value: quarantine}\n"
    lake.manage("POST", "contracts", {"source": source}).raise_for_status()
    session["table"].refresh().append(session["batch"])
    update, replay, output = step("Repair quarantined rows")[:3]
    lake.duckdb().execute(update)
    assert_prints(lake, replay, output)


def test_the_guide_to_adopting_lakepact_can_be_followed(lake, upstream):
    def step(heading):
        options = " ".join(f"-o upstream.{name}={value}" for name, value in upstream.options.items())
        replacements = {
            "-o upstream.uri=thrift://metastore:9083": options,
            "s3://acme/tables": upstream.location,
        }
        return snippets("docs/guides/gateway.md", heading, lake, hive="sql", **replacements)

    def perform(block):
        for entry in block.split("$ ")[1:]:
            assert_prints(lake, *entry.split("\n", 1))
        for line in block.splitlines():
            if line.startswith("lakepact "):
                assert lake.cli(*shlex.split(line)[1:]).status == 0, line

    upstream.direct.create_namespace("sales")
    columns = pa.schema([("order_id", pa.int64()), ("amount", pa.float64())])
    table = upstream.direct.create_table("sales.orders", columns)
    create, contract, status, acknowledge, take_over, disconnect = step("Monitor")
    perform(create + contract)
    table.update_schema().rename_column("amount", "total").commit()
    run(lake, "lakepact gateway poll --warehouse lake")
    perform(status)
    perform(acknowledge)
    assert "held" not in run(lake, "lakepact gateway status --warehouse lake")
    perform(take_over)
    perform(disconnect)
    assert upstream.direct.list_tables("sales") == []
    assert TestServer(lake.url, "lake").catalog.load_table("sales.orders").schema().column_names[1] == "total"
