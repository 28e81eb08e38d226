"""The GitHub Actions workflows are valid."""

import shutil
import subprocess

import pytest

from tests.support.services import ROOT, TOOLS, needed


@pytest.mark.actionlint
def test_the_workflows_pass_actionlint():
    found = shutil.which(TOOLS / "actionlint/bin/actionlint") or shutil.which("actionlint")
    program = needed(found, "actionlint", "actionlint")
    workflows = sorted((ROOT / ".github/workflows").glob("*.yml"))
    assert workflows
    workflows.append(ROOT / "examples/contracts-as-code/workflow.yml")
    result = subprocess.run([program, *workflows], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
