import pytest

from lakepact_common import extras
from tests.support.lakes import command


@pytest.mark.parametrize("arguments", [[], ["-n", "team-*"], ["-n", "sales", "--name", "a/b"]])
def test_wrong_usage_is_refused(arguments):
    assert command("operator", *arguments).status == 2


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    assert "lakepact[operator]" in command("operator", "-n", "sales").err


@pytest.mark.parametrize("content", ["", "users: [{token: hush", "[hush]"])
def test_a_broken_kubeconfig_is_reported_without_its_content(tmp_path, monkeypatch, content):
    monkeypatch.setattr("lakepact_app.wiring.start_logging", lambda: None)
    (tmp_path / "config").write_text(content)
    ran = command("operator", "-n", "sales", KUBECONFIG=str(tmp_path / "config"))
    assert (ran.status, "The kubeconfig cannot be used" in ran.err, "hush" in ran.err) == (1, True, False)
