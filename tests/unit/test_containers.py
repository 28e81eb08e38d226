"""The tests choose containers only where a Docker engine answers. The engine here is a mock, which runs nothing."""

import json
import socketserver
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from tests.support import containers, services


class Engine(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0].removeprefix("/v1.45")
        self.server.requests[self.command, path] = json.loads(body or "null")
        reply = json.dumps({"ApiVersion": "1.45", "Id": "one", "message": "a mock"}).encode()
        self.send_response(500 if path == self.server.failing_path else 200)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def engine(monkeypatch):
    # A socket's path has at most about 100 characters, which `tmp_path` can exceed.
    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.UnixStreamServer(f"{folder}/docker.sock", Engine) as server,
    ):
        server.requests = {}
        server.failing_path = None
        server.host = f"unix://{server.server_address}"
        monkeypatch.setenv("DOCKER_HOST", server.host)
        monkeypatch.delenv(containers.OPT_OUT, raising=False)
        monkeypatch.setattr(containers, "DEFAULT_HOST", f"unix://{folder}/absent.sock")
        monkeypatch.setattr(containers, "CONTAINER_MARKS", [Path(folder, ".dockerenv")])
        monkeypatch.setattr(containers, "engine", containers.engine.__wrapped__)
        monkeypatch.setattr(services, "requested", set())
        monkeypatch.setattr(services, "Nats", lambda: "the local program")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def testcontainers_config(engine, monkeypatch):
    from testcontainers.core.config import testcontainers_config as config

    monkeypatch.setattr(config, "tc_properties", {})  # the user's own could name a real engine
    monkeypatch.setattr(config, "ryuk_disabled", True)
    monkeypatch.setattr(config, "docker_auth_config", None)
    monkeypatch.setattr(config, "hub_image_name_prefix", "")


def test_a_container_is_chosen_where_an_engine_answers(engine, testcontainers_config):
    assert isinstance(containers.nats(), containers.NatsContainer)


def test_the_default_socket_is_used_without_docker_host(engine, monkeypatch):
    monkeypatch.delenv("DOCKER_HOST")
    assert containers.nats() == "the local program"
    monkeypatch.setattr(containers, "DEFAULT_HOST", engine.host)
    assert containers.engine() == engine.host


def test_the_local_program_is_chosen_if_the_engine_fails(engine):
    engine.failing_path = "/_ping"
    assert containers.nats() == "the local program"


@pytest.mark.parametrize("reason", ["opted out", "inside a container", "not a local socket"])
def test_the_local_program_is_chosen_without_asking_the_engine(reason, engine, monkeypatch):
    if reason == "opted out":
        monkeypatch.setenv(containers.OPT_OUT, "1")
    elif reason == "inside a container":
        containers.CONTAINER_MARKS[0].touch()
    else:
        monkeypatch.setenv("DOCKER_HOST", engine.host.replace("unix", "tcp", 1))
    assert containers.nats() == "the local program"
    assert engine.requests == {}


@pytest.mark.parametrize(
    ("kind", "name", "port"),
    [(containers.PostgresContainer, "postgres", "5432/tcp"), (containers.NatsContainer, "nats", "4222/tcp")],
    ids=["database", "broker"],
)
def test_a_container_is_published_on_loopback_and_removed(
    kind, name, port, engine, testcontainers_config, monkeypatch
):
    monkeypatch.setattr(kind, "ready", lambda _: ("POST", "/containers/one/start") in engine.requests)
    with kind() as container:
        created = engine.requests["POST", "/containers/create"]
        assert ("DELETE", "/containers/one") not in engine.requests
    assert created["Image"].startswith(f"{name}:")
    assert created["HostConfig"]["PortBindings"] == {
        port: [{"HostIp": "127.0.0.1", "HostPort": str(container.port)}]
    }
    assert ("DELETE", "/containers/one") in engine.requests
    assert services.requested == {name}


def test_a_container_that_fails_to_start_is_removed_and_names_the_opt_out(engine, testcontainers_config):
    from docker.errors import APIError

    engine.failing_path = "/containers/one/start"
    with pytest.raises(APIError, match=containers.OPT_OUT), containers.nats():
        pass
    assert ("DELETE", "/containers/one") in engine.requests
