"""Runs the example in `examples/retraining`."""

import os
import subprocess
import sys

import pytest

from tests.support.flights import flights, month
from tests.support.receivers import SECRET
from tests.support.services import ROOT, Program, eventually

EXAMPLE = ROOT / "examples/retraining"


@pytest.mark.slow
def test_the_example_retrains_on_new_data_and_reproduces_a_model_by_run_id(sqlite_server, mlflow_store):
    from lakepact.mlflow import run_id_of

    sqlite_server.catalog.create_namespace("nyc")
    table, trainer = sqlite_server.catalog.create_table("nyc.flights", flights().schema), Program()
    trainer.command = [sys.executable, EXAMPLE / "train.py"]
    trainer.environment = {
        "LAKEPACT_URL": sqlite_server.url,
        "TRAINER_PORT": str(trainer.port),
        "TRAINER_SECRET": SECRET,
    }

    def trained(count):
        runs = sqlite_server.cli("run", "list", "--json").json
        return [each["status"] for each in runs] == ["succeeded"] * count and runs[0]

    with trainer:
        url = f"http://127.0.0.1:{trainer.port}"
        assert (
            sqlite_server.cli(
                "apply", EXAMPLE / "trigger.yaml", TRAINER_URL=url, TRAINER_SECRET=SECRET
            ).status
            == 0
        )
        table.append(month(1))
        first = eventually(lambda: trained(1), 180)
        table.refresh().overwrite(month(2))
        second = eventually(lambda: trained(2), 90)
        assert [run_id_of(f"models:/delay-model/{version}") for version in (1, 2)] == [
            first["id"],
            second["id"],
        ]
    assert (first["metrics"]["rows"], first["parameters"]) == (26_398, {"alpha": 1.0})
    assert second["metrics"]["model"] != first["metrics"]["model"]
    repeat = subprocess.run(
        [*trainer.command, first["id"]],
        env=os.environ | trainer.environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert repeat.stdout.strip() == first["metrics"]["model"]
