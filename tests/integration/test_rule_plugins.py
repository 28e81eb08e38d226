"""Rules of `type: custom` are checked by plug-ins, of which `examples/rule-plugin` is one."""

import tomllib

import pytest

from tests.support import lakes
from tests.support.docs import snippets
from tests.support.lakes import error
from tests.support.orders import create, orders
from tests.support.services import ROOT
from tests.support.workers import states

EXAMPLE = ROOT / "examples/rule-plugin"
FAULTY = """
import os, time

def check(data, rule):
    print("noise")
    return {
        "raises": lambda: int(data.to_table()["note"][0].as_py()),
        "crashes": lambda: os._exit(0),
        "hangs": lambda: time.sleep(60),
        "forgets": lambda: None,
        "passes": lambda: "LAKEPACT_SECRET_KEY" not in os.environ,
    }[rule["implementation"]]()
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Returns a function that lays a plug-in out as pip does, where the server and its subprocesses find it."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))

    def lay_out(name, target, source):
        module = target.partition(":")[0]
        (site / f"{module}.py").write_text(source)
        (info := site / f"{module}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[lakepact.rules]\n{name} = {target}\n")

    return lay_out


def enforcement(lake):
    clauses = lake.cli("contract", "show", "orders", "--json").json["clauses"]
    return [clause["enforcement"] for clause in clauses if "custom check" in clause["text"]]


def test_the_example_is_unproven_until_it_is_installed_and_then_checks_the_table(idle_server, install):
    lake = idle_server
    rule = snippets("docs/guides/rule-plugins.md", "Install it and use it", lake)[1].replace("card", "NOTE")
    table = create(lake)
    table.append(orders(1, note="4539 1488-0343 6467"))
    assert "no plug-in named 'luhn' is installed" in lake.apply(rule)["warnings"][0]
    assert (states(lake), enforcement(lake)) == ({"custom-rule": "unproven"}, ["not enforced"])

    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    (entry_point,) = project["entry-points"]["lakepact.rules"].items()
    install(*entry_point, (EXAMPLE / "luhn_rule.py").read_text())
    table.append(orders(2, first=2, note=None))
    assert (states(lake), enforcement(lake)) == ({"custom-rule": "kept"}, ["checked after commit"])
    table.append(orders(3, first=3, note="4539 1488 0343 6468"))
    assert states(lake) == {"custom-rule": "breached"}
    assert "custom-rule" in error(lake.try_apply(rule, id="second"), 409)


def test_a_faulty_plug_in_proves_nothing_and_reveals_nothing(tmp_path, install, monkeypatch):
    install("faulty", "faulty_rule:check", FAULTY)
    reasons = {
        "raises": "failed with ValueError",
        "crashes": "ended without an answer",
        "hangs": "ran for more than",
        "forgets": "returned NoneType",
    }
    rules = ", ".join(
        f"{{type: custom, engine: faulty, implementation: {how}}}" for how in (*reasons, "passes")
    )
    with lakes.in_thread(tmp_path / "data", workers=False, query_time=4, check_time=60) as lake:
        monkeypatch.setenv("LAKEPACT_SECRET_KEY", "a key")
        create(lake).append(orders(1, note="confidential"))
        warnings = lake.apply("- {name: id}", quality=f"[{rules}]")["warnings"]
    for reason, warning in zip(reasons.values(), warnings, strict=True):
        assert f"is unproven, because its plug-in {reason}" in warning
    assert "confidential" not in str(warnings)
