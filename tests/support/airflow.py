"""Runs a real Airflow: its API server and its scheduler."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import httpx

from tests.support.services import TOOLS, Program, needed

USERNAME = "lakepact"
PASSWORD = "an airflow password"


class Airflow(Program):
    marker = "airflow"

    def __init__(self, dag_files):
        programs = TOOLS / "airflow/bin"
        needed((TOOLS / "airflow/requirements.txt").exists(), "Airflow", self.marker)
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        (self.folder / "dags").mkdir()
        for number, source in enumerate(dag_files):
            (self.folder / f"dags/dag_{number}.py").write_text(source)
        (self.folder / "passwords.json").write_text(json.dumps({USERNAME: PASSWORD, "viewer": PASSWORD}))
        settings = {
            "core__load_examples": False,
            "core__dags_are_paused_at_creation": False,
            "core__parallelism": 1,
            "core__simple_auth_manager_users": f"{USERNAME}:op,viewer:viewer",
            "core__simple_auth_manager_passwords_file": self.folder / "passwords.json",
            "core__execution_api_server_url": f"{self.url}/execution/",
            "api__host": "127.0.0.1",
            "api__port": self.port,
            "api__base_url": self.url,
            "api_auth__jwt_secret": "a key for the tokens of this test, which is long enough for HS512 too",
            "api_auth__jwt_expiration_time": 3,  # so that tokens expire during the test
            "api_auth__jwt_leeway": 0,
        }
        self.environment = {f"AIRFLOW__{name.upper()}": str(value) for name, value in settings.items()}
        self.environment |= {"AIRFLOW_HOME": str(self.folder), "PATH": f"{programs}:{os.environ['PATH']}"}
        self._parts = []

    def start(self):
        """Each part has its own process group, since Airflow's workers would outlive their parents."""
        self._launch("db", "migrate").wait()
        assert self._launch("dags", "reserialize").wait() == 0, self.log[-3000:]
        api = self._launch("api-server")
        self._launch("scheduler", "--skip-serve-logs")
        self.wait_until_ready(api)
        return self

    def ready(self):
        health = httpx.get(f"{self.url}/api/v2/monitor/health").json()
        return health["scheduler"]["status"] == "healthy"

    def kill(self):
        for part in self._parts:
            with suppress(ProcessLookupError):
                os.killpg(part.pid, signal.SIGKILL)
            part.wait()

    def token(self):
        login = httpx.post(
            f"{self.url}/auth/token", json={"username": USERNAME, "password": PASSWORD}, timeout=60
        )
        return login.raise_for_status().json()["access_token"]

    def get(self, path, token=None):
        headers = {"authorization": f"Bearer {token or self.token()}"}
        return httpx.get(f"{self.url}/api/v2/{path}", headers=headers, timeout=60)

    def _launch(self, *arguments):
        with (self.folder / "log").open("a") as log:
            part = subprocess.Popen(
                [TOOLS / "airflow/bin/airflow", *arguments],
                env=os.environ | self.environment,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._parts.append(part)
        return part
