"""No request generated from the OpenAPI document, valid or not, returns a 5xx."""

import subprocess
import sys
from pathlib import Path

import pytest

from lakepact_catalog.services import preview
from lakepact_catalog.storage import warehouse_storage
from lakepact_common.errors import BadRequestError
from lakepact_workers.delivery.errors import DeliveryError
from lakepact_workers.delivery.senders import Sender
from tests.support.lakes import ok
from tests.support.services import ROOT


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_schemathesis_finds_no_server_error(lake, tmp_path, monkeypatch):
    def no_storage(location):
        raise BadRequestError("made-up locations are not touched")

    def no_storage_or_process(*_):
        raise BadRequestError("made-up queries are not run")

    def no_calls(*_):
        raise DeliveryError("made-up addresses are not called", final=True)

    monkeypatch.setattr(warehouse_storage, "prepare", no_storage)
    monkeypatch.setattr(preview, "run", no_storage_or_process)
    monkeypatch.setattr(Sender, "send", no_calls)
    lake.create()
    lake.create("sales.guarded")
    lake.apply(table="sales.guarded")
    lake.resource("Trigger", "known", inputs=["sales.orders"])
    run = ok(lake.manage("POST", "triggers/known/fire"))["id"]
    known = {
        "prefix": "default",
        "warehouse": "default",
        "namespace": "sales",
        "table": "orders",
        "contract": "orders",
    }
    known = {f"path.{name}": value for name, value in (known | {"name": "known", "run": run}).items()} | {
        "query.wait": "0"
    }
    program, document = Path(sys.executable).with_name("schemathesis"), ROOT / "schemas/openapi.json"
    flags = f"--url {lake.url} --checks not_a_server_error --phases fuzzing --seed 1 --warnings off".split()
    # The first pass uses existing objects without deleting them. The second uses arbitrary names.
    for parameters, more in (
        (known, ["-n", "12", "--exclude-method", "DELETE", "--exclude-path-regex", "unregister"]),
        ({"query.wait": "0"}, ["-n", "3"]),
    ):
        (tmp_path / "schemathesis.toml").write_text(
            "[parameters]\n" + "".join(f'"{k}" = "{v}"\n' for k, v in parameters.items())
        )
        ran = subprocess.run(
            [program, "run", document, *flags, *more],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )
        assert ran.returncode == 0, ran.stdout[-8000:] + ran.stderr[-2000:]
