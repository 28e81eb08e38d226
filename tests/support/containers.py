"""Runs PostgreSQL and NATS with testcontainers where a Docker engine answers. `services` runs the local programs."""

import os
import socket
from functools import cache
from pathlib import Path

import httpx
from ruamel.yaml import YAML

from tests.support import services

OPT_OUT = "LAKEPACT_TEST_NO_DOCKER"
DEFAULT_HOST = "unix:///var/run/docker.sock"
CONTAINER_MARKS = (Path("/.dockerenv"), Path("/run/.containerenv"))


@cache
def engine():
    """Returns the address of a Docker engine that answers and publishes ports on this loopback, or else None."""
    # Inside a container, as with a remote engine, the ports would be published on another machine's loopback.
    if os.environ.get(OPT_OUT) or any(mark.exists() for mark in CONTAINER_MARKS):
        return None
    host = os.environ.get("DOCKER_HOST") or DEFAULT_HOST
    scheme, _, path = host.partition("://")
    if scheme != "unix":
        return None
    try:
        with httpx.Client(transport=httpx.HTTPTransport(uds=path), timeout=2, trust_env=False) as client:
            return host if client.get("http://docker/_ping").is_success else None
    except httpx.TransportError:
        return None


def nats():
    """Returns a NATS server for a test that needs only its URL."""
    return NatsContainer() if engine() else services.Nats()


class Container:
    """The image of one of the Compose stack's services, with one port published on loopback."""

    marker = None  # also the name of the service
    compose_file = None
    inner_port = None
    command = None
    environment = {}

    def __init__(self):
        from testcontainers.core.container import DockerContainer

        services.requested.add(self.marker)
        self.port = services.free_port()
        stack = YAML(typ="safe", pure=True).load(services.ROOT / "compose" / self.compose_file)
        # Testcontainers would otherwise prefer the current Docker context.
        os.environ["DOCKER_HOST"] = engine()
        self._container = DockerContainer(
            stack["services"][self.marker]["image"], command=self.command, env=dict(self.environment)
        )
        # `with_bind_ports` would publish it on every interface, and these servers ask for no password.
        self._container.ports[f"{self.inner_port}/tcp"] = ("127.0.0.1", self.port)

    def __enter__(self):
        try:
            self._container.start()
            services.eventually(self.ready, 120, self._container.image)
        except BaseException as error:
            error.add_note(f"To run the local programs instead of containers, set {OPT_OUT}=1.")
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._container.stop()


class PostgresContainer(services.PostgresAccess, Container):
    marker = "postgres"
    compose_file = "compose.yaml"
    inner_port = 5432
    environment = {"POSTGRES_HOST_AUTH_METHOD": "trust"}


class NatsContainer(Container):
    marker = "nats"
    compose_file = "nats.yaml"
    inner_port = 4222
    command = ["-js"]

    @property
    def url(self):
        return f"nats://127.0.0.1:{self.port}"

    def ready(self):
        """Waits for the greeting, because the engine accepts connections before the server does."""
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=2) as connection:
                return connection.recv(4) == b"INFO"
        except OSError:
            return False
