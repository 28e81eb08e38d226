"""Runs real databases, brokers and object stores on loopback ports. `make services` installs them."""

import base64
import hashlib
import hmac
import itertools
import os
import random
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from email.utils import formatdate
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"

# The markers of the services that the running test has asked for. `tests.support.markers` checks and clears it.
requested = set()

_processes = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
_own_ports = range(10_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]), 30_000, _processes)
_ports = itertools.cycle(random.sample(_own_ports, len(_own_ports)))  # another run may share the machine


def needed(found, what, marker):
    """Returns `found`. Without it the test is skipped, or fails in CI."""
    requested.add(marker)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"{what} is not installed; see `make services`"
        )
    return found


def classpath(name, marker="java"):
    needed(
        shutil.which("java") and (TOOLS / "jars" / name / "pom.xml").exists(),
        f"Java with the {name} jars",
        marker,
    )
    return str(TOOLS / "jars" / name / "*")


def free_port():
    """Returns a free port below the kernel's ephemeral range, so that it is still free after a restart.

    A program binds its port seconds later, so no two of pytest's processes get the same one, and none gets one twice.
    """
    while True:
        port = next(_ports)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


def eventually(condition, seconds=30, what=None):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.03)
    return result


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Program:
    """A process that can be killed and started again, with its files and its port."""

    marker = None  # the pytest marker of a program that Python alone cannot run
    stop_signal = signal.SIGKILL
    user = None

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="lakepact-test-"))
        self.port, self.environment, self.process, self.command = free_port(), {}, None, []

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                list(map(str, self.command)),
                env=os.environ | self.environment,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                user=self.user,
            )
        self.wait_until_ready(self.process)
        return self

    def wait_until_ready(self, process):
        """A request that fails means "not yet". MinIO, for one, listens on its port as a trial and closes it again."""

        def ready_or_ended():
            with suppress(httpx.TransportError):
                return process.poll() is not None or self.ready()
            return False

        eventually(ready_or_ended, 180, process.args[0])
        assert process.poll() is None, self.log[-3000:]

    def ready(self):
        return accepts(self.port)

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def kill(self):
        if process := self.process:  # another thread may start the next one as soon as this one ends
            process.send_signal(self.stop_signal)
            process.wait()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


class PostgresAccess:
    """Reaches a PostgreSQL that listens on `self.port`, whether it is a program or a container."""

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def ready(self):
        import psycopg

        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def database(self):
        import psycopg

        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Postgres(PostgresAccess, Program):
    marker = "postgres"
    stop_signal = signal.SIGQUIT  # an immediate stop, which also ends its children

    def __init__(self):
        installed = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
        initdb = Path(needed(next(filter(None, installed), None), "PostgreSQL", self.marker))
        super().__init__()
        if os.geteuid() == 0:
            self.user = "postgres"
            shutil.chown(self.folder, "postgres")
        setup = [initdb, "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(setup, cwd=self.folder, user=self.user, check=True, capture_output=True)
        self.command = [
            initdb.resolve().with_name("postgres"),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            self.port,
            "-k",
            "",
        ]


class PgBouncer(Program):
    """PgBouncer in transaction mode. It takes its server connections in turn, so no client keeps a session."""

    marker = "pgbouncer"

    def __init__(self, postgres, **settings):
        found = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
        program = needed(found, "PgBouncer", self.marker)
        super().__init__()
        if os.geteuid() == 0:  # it refuses to run as root
            self.user = "nobody"
            shutil.chown(self.folder, self.user)
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            "pool_mode": "transaction",
            "default_pool_size": 4,
            "max_client_conn": 500,
            "server_round_robin": 1,
            **settings,
        }
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n"
            "[pgbouncer]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items())
        )
        self.command = [program, "pgbouncer.ini"]

    def in_front_of(self, url):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{url.rpartition('/')[2]}"


class Nats(Program):
    marker = "nats"

    def __init__(self, config=""):
        program = needed(
            shutil.which("nats-server") or shutil.which("/usr/sbin/nats-server"), "NATS", self.marker
        )
        super().__init__()
        (self.folder / "nats.conf").write_text(config)
        self.command = [
            program,
            "-c",
            "nats.conf",
            "-js",
            "-sd",
            self.folder,
            "-a",
            "127.0.0.1",
            "-p",
            self.port,
        ]
        self.url = f"nats://127.0.0.1:{self.port}"

    def reached_at(self, port):
        self.url = f"nats://127.0.0.1:{port}"
        return self


class Kafka(Program):
    """A Kafka broker. Given a PEM file with a key and certificate, it also listens for SASL over TLS."""

    marker = "kafka"

    def __init__(self, pem=None):
        jars = classpath("kafka", self.marker)
        java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", jars]
        super().__init__()
        self.secure_port, controller = free_port(), free_port()
        clients = f"PLAINTEXT://127.0.0.1:{self.port}" + (
            f",SASL_SSL://127.0.0.1:{self.secure_port}" if pem else ""
        )
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{clients},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": clients,
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL",
            "log.dirs": self.folder / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
        }
        if pem:
            login = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_lake="p@ss/word";'
            settings |= {
                "sasl.enabled.mechanisms": "PLAIN",
                "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
            }
            settings |= {"ssl.keystore.type": "PEM", "ssl.keystore.location": pem}
        config = self.folder / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        cluster = base64.urlsafe_b64encode(b"lakepact-testing").decode().rstrip("=")
        subprocess.run(
            [*java, "kafka.tools.StorageTool", "format", "-t", cluster, "-c", config],
            check=True,
            capture_output=True,
        )
        self.command = [*java, "kafka.Kafka", config]
        self.url = f"kafka://127.0.0.1:{self.port}"
        self._starts = 0

    def start(self):
        self._starts += 1
        return super().start()

    def ready(self):
        return self.log.count("Kafka Server started") >= self._starts

    def reached_at(self, port):
        """Sets the port that the broker advertises to clients. Call it before the broker starts."""
        config, key = self.command[-1], "advertised.listeners=PLAINTEXT://127.0.0.1:"
        config.write_text(config.read_text().replace(f"{key}{self.port}", f"{key}{port}"))
        self.url = f"kafka://127.0.0.1:{port}"
        return self

    def fresh_url(self):
        return f"{self.url}?topic=test.{uuid.uuid4().hex}&partitions=3"


class Minio(Program):
    marker = "minio"
    key, secret = "lakepact", "minio-test-secret"

    def __init__(self):
        program = needed(
            shutil.which(TOOLS / "minio/bin/minio") or shutil.which("minio"), "MinIO", self.marker
        )
        super().__init__()
        (self.folder / "data/lake").mkdir(parents=True)
        self.url, self.location = f"http://127.0.0.1:{self.port}", "s3://lake"
        self.command = [
            program,
            "server",
            "data",
            "--address",
            f"127.0.0.1:{self.port}",
            "--certs-dir",
            "certs",
        ]
        self.environment = {
            "MINIO_ROOT_USER": self.key,
            "MINIO_ROOT_PASSWORD": self.secret,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        self.keys = {"s3.access-key-id": self.key, "s3.secret-access-key": self.secret}
        self.options = {"s3.endpoint": self.url, "s3.region": "us-east-1", **self.keys}

    def ready(self):
        return httpx.get(f"{self.url}/minio/health/cluster").is_success


class Vault(Program):
    """A Vault in development mode, which has a KV store of version 2 at `secret`. With `tls`, it makes its own CA."""

    marker = "vault"

    def __init__(self, tls=False):
        program = needed(shutil.which(TOOLS / "vault/bin/vault"), "Vault", self.marker)
        super().__init__()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.ca_file = self.folder / "vault-ca.pem"
        self.root_token = uuid.uuid4().hex
        self.command = [
            program,
            "server",
            *(["-dev-tls", f"-dev-tls-cert-dir={self.folder}"] if tls else ["-dev"]),
            "-dev-no-store-token",
            f"-dev-root-token-id={self.root_token}",
            f"-dev-listen-address=127.0.0.1:{self.port}",
        ]

    def ready(self):
        return "Root Token:" in self.log

    def call(self, method, path, **body):
        """Calls Vault's API as its root."""
        trust = ssl.create_default_context(cafile=self.ca_file) if self.ca_file.exists() else False
        headers = {"x-vault-token": self.root_token}
        reply = httpx.request(method, f"{self.url}/v1/{path}", json=body, headers=headers, verify=trust)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None


class SeaweedFs(Program):
    """Runs SeaweedFS with the given arguments, but in its own folder and on free loopback ports."""

    marker = "seaweedfs"

    def __init__(self, arguments, environment, port):
        program = needed(shutil.which(TOOLS / "seaweedfs/bin/weed"), "SeaweedFS", self.marker)
        super().__init__()
        self.port, self.environment = port, environment
        own = {"dir": self.folder, "s3.ip.bind": "127.0.0.1", "s3.port": port, "s3.port.grpc": free_port()}
        for part in ("master", "volume", "filer"):
            own |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
        own |= {f"{part}.localSocket": self.folder / f"{part}.sock" for part in ("filer", "s3")}
        self.command = [program, *arguments, *(f"-{name}={value}" for name, value in own.items())]
        self.master_port = own["master.port"]
        self._grpc_ports = [value for name, value in own.items() if name.endswith(".grpc")]

    def __exit__(self, *_):
        super().__exit__()
        for port in self._grpc_ports:  # no flag moves these sockets
            for file in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                file.unlink()


class DelayProxy(Program):
    """Makes a server on loopback seem far away."""

    def __init__(self, target_port, seconds=0.03, protocol="http"):
        super().__init__()
        script = Path(__file__).with_name("delay_proxy.py")
        self.command = [sys.executable, script, self.port, target_port, seconds, protocol]
        self.url = f"http://127.0.0.1:{self.port}"

    def requests(self, suffix=""):
        """Returns the method and path of each request since the last call."""
        seen = httpx.get(f"{self.url}/_requests").json()
        return [(method, path) for method, path in seen if path.endswith(suffix)]


class DelayedStorage(DelayProxy):
    """MinIO as it would be in a cloud, where each request takes some tens of milliseconds."""

    def __init__(self, minio, seconds=0.03):
        super().__init__(minio.port, seconds)
        self.location = minio.location
        self.options = minio.options | {"s3.endpoint": self.url}


class Azurite(Program):
    marker = "azurite"
    key = base64.b64encode(b"azurite test key").decode()

    def __init__(self):
        program = needed(
            shutil.which("node") and shutil.which(TOOLS / "azurite/node_modules/.bin/azurite-blob"),
            "Azurite",
            self.marker,
        )
        super().__init__()
        self.command = [
            program,
            "--blobHost",
            "127.0.0.1",
            "--blobPort",
            self.port,
            "--disableTelemetry",
            "--skipApiVersionCheck",
        ]
        self.environment = {"AZURITE_ACCOUNTS": f"account:{self.key}"}
        self.location = "abfss://lake@account.dfs.core.windows.net"
        self.options = {
            "adls.endpoint": f"http://127.0.0.1:{self.port}/account",
            "adls.account-key": self.key,
        }

    def start(self):
        super().start()
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
        signed = (
            "PUT"
            + "\n" * 12
            + "".join(f"{k}:{v}\n" for k, v in headers.items())
            + "/account/account/lake\nrestype:container"
        )
        signature = base64.b64encode(
            hmac.digest(base64.b64decode(self.key), signed.encode(), hashlib.sha256)
        ).decode()
        headers["authorization"] = f"SharedKey account:{signature}"
        httpx.put(
            f"{self.options['adls.endpoint']}/lake?restype=container", headers=headers
        ).raise_for_status()
        return self


class Gcs(Program):
    def __init__(self):
        super().__init__()
        self.command = [sys.executable, Path(__file__).with_name("gcs.py"), self.port]
        self.location = "gs://lake"
        self.options = {
            "gcs.service.host": f"http://127.0.0.1:{self.port}",
            "gcs.oauth2.token": "the emulator takes any",
        }
