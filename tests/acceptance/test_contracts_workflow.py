"""Runs the commands of the example GitHub workflow against a server, from a pull request to a merge."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support import identity
from tests.support.lakes import ok
from tests.support.services import ROOT

EXAMPLE = ROOT / "examples/contracts-as-code"
WORKFLOW = YAML(typ="safe").load(EXAMPLE / "workflow.yml")
# It stands in for GitHub's CLI, and keeps the comment.
GH = '#!/bin/sh\n[ "$1 $2 $3 $4" = "pr comment 7 --body-file" ] && cp "$5" comment.md\n'


@pytest.fixture
def root(provider, tmp_path):
    with identity.secured(tmp_path / "data", provider) as lake:
        lake.create()
        yield lake


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(EXAMPLE / "contracts", tmp_path / "checkout/contracts")
    return tmp_path / "checkout"


@pytest.fixture
def run_job(root, checkout, tmp_path):
    client = ok(root.http.post("/management/v1/clients", json={"name": "ci"}))
    root.grant("manage-contracts", "namespace:sales", "client:ci")
    root.grant("read", "namespace:sales", "client:ci")
    assert root.cli("access", "lock-contracts", "namespace:sales").status == 0
    (tmp_path / "gh").write_text(GH)
    (tmp_path / "gh").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(job, labelled=False):
        """Returns the name of the step that failed, or None. Lakepact is installed already."""
        expressions = {
            "vars.LAKEPACT_URL": root.url,
            "vars.LAKEPACT_REQUIREMENT": str(ROOT),
            "secrets.LAKEPACT_CREDENTIAL": f"ci:{client['client_secret']}",
            "secrets.ALERTS_URL": f"{root.url}/unused",
            "github.token": "unused",
            "github.event.pull_request.number": "7",
            "contains(github.event.pull_request.labels.*.name, 'breaking-change')": str(labelled).lower(),
        }
        for step in WORKFLOW["jobs"][job]["steps"]:
            if "run" in step and step["name"] != "Install":
                declared = WORKFLOW["env"] | step.get("env", {})
                variables = {name: expressions[value.strip("${} ")] for name, value in declared.items()}
                environment = os.environ | variables | {"PATH": path}
                if subprocess.run(["bash", "-ec", step["run"]], cwd=checkout, env=environment).returncode:
                    return step["name"]
        return None

    return run


def test_the_workflow_reviews_and_applies_a_breaking_change(root, checkout, run_job):
    comment = checkout / "comment.md"
    file = checkout / "contracts/orders.odcs.yaml"
    assert run_job("apply") is None

    file.write_text(file.read_text().replace("1.0.0", "2.0.0").replace("- {name: amount", "# {name: amount"))
    assert run_job("plan") == "Plan"
    assert "It affects `finance`" in comment.read_text()
    assert run_job("plan", labelled=True) is None
    assert "--if-plan" in comment.read_text()
    assert ok(root.manage("GET", "contracts/orders"))["notice"] is None

    assert run_job("apply") is None
    assert ok(root.manage("GET", "contracts/orders"))["notice"]["awaited"] == ["finance"]

    shutil.copy(file, file.with_name("copy.yaml"))
    assert run_job("plan", labelled=True) == "Lint"
