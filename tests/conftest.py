import os
from contextlib import ExitStack

import pytest
import structlog
import trustme
from hypothesis import HealthCheck, settings

from tests.support import browsers, containers, gateways, identity, lakes, services
from tests.support import java as java_peer
from tests.support.hdfs import Hdfs
from tests.support.receivers import Receiver

pytest_plugins = ["pytester", "tests.support.markers", "tests.support.connection_guard"]

for name in [
    each for each in os.environ if each.startswith("LAKEPACT_") and not each.startswith("LAKEPACT_TEST_")
]:
    del os.environ[name]
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "DO_NOT_TRACK": "1", "NO_PROXY": "127.0.0.1,localhost"}
os.environ["PYICEBERG_MAX_WORKERS"] = "1"  # its threads race to set the signer on the s3fs that they share

# The default renderer draws each traceback with its local variables, which takes seconds.
structlog.configure(
    processors=[structlog.processors.format_exc_info, structlog.processors.KeyValueRenderer()]
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def local_postgres():
    with services.Postgres() as running:
        yield running


@pytest.fixture(scope="session")
def postgres(request):
    """A container where a Docker engine answers, and otherwise the local program."""
    if containers.engine():
        with containers.PostgresContainer() as running:
            yield running
    else:
        yield request.getfixturevalue("local_postgres")


@pytest.fixture(scope="module")
def browser():
    with browsers.chromium() as running:
        yield running


@pytest.fixture(scope="session")
def java(tmp_path_factory):
    with java_peer.started(tmp_path_factory.mktemp("java")) as running:
        yield running


@pytest.fixture(scope="session")
def minio():
    with services.Minio() as running:
        yield running


@pytest.fixture(scope="module")
def hdfs():
    with Hdfs() as running:
        yield running


@pytest.fixture(scope="session")
def provider():
    with identity.Provider() as running:
        yield running


@pytest.fixture(scope="session")
def openfga():
    with identity.OpenFga() as running:
        yield running


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Returns a directory with `ca.pem`, and a `server.pem` for 127.0.0.1 and localhost."""
    from cryptography.hazmat.primitives import serialization as pem

    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    leaf = authority.issue_cert("127.0.0.1", "localhost")
    key = pem.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    (folder / "server.pem").write_bytes(pkcs8 + leaf.cert_chain_pems[0].bytes())
    return folder


@pytest.fixture(scope="session")
def kafka(certificates):
    with services.Kafka(certificates / "server.pem") as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/catalog.db"
    return request.getfixturevalue("postgres").database()


@pytest.fixture
def lake(database_url, tmp_path):
    """Runs the test against a server on SQLite, and again on PostgreSQL."""
    with lakes.in_thread(tmp_path / "data", database_url=database_url) as running:
        yield running


@pytest.fixture
def sqlite_server(tmp_path):
    """Runs a server on SQLite, for tests that do not depend on the database."""
    with lakes.in_thread(tmp_path / "data") as running:
        yield running


@pytest.fixture
def idle_server(tmp_path):
    """Runs a server on SQLite without workers. `tests.support.workers` does their work on request."""
    with lakes.in_thread(tmp_path / "data", workers=False) as running:
        yield running


@pytest.fixture
def mlflow_store(tmp_path, monkeypatch):
    """Points MLflow, here and in child processes, at a new store on SQLite."""
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)  # it keeps artifacts in the working directory


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture(scope="session")
def running_upstreams(tmp_path_factory):
    with ExitStack() as stack:
        yield gateways.RunningUpstreams(stack, tmp_path_factory)


@pytest.fixture
def upstream(request, running_upstreams):
    """An empty catalog of the kind that `gateways.upstreams` names, or else a SQL catalog."""
    with running_upstreams.use(getattr(request, "param", "sql"), request) as catalog:
        yield catalog


@pytest.fixture
def gateway(upstream, idle_server):
    return gateways.in_front_of(idle_server, upstream)
