"""A pytest plugin that marks each test with the services that it needs.

Markers come from a test's fixtures and parameters. A test that starts a service in its own body is marked by
hand, and fails if it is not. Every test with a service marker is also marked `service`.
"""

import pytest

from tests.support import services

SERVICES = {
    "actionlint": "actionlint",
    "airflow": "Airflow",
    "azurite": "Azurite",
    "browser": "Chromium and axe-core",
    "compose": "Docker Compose",
    "datacontract": "datacontract-cli",
    "git": "git, with this repository's history",
    "hdfs": "an HDFS mini-cluster",
    "helm": "Helm",
    "hive": "a Hive Metastore",
    "java": "Java, with Iceberg's jars",
    "kafka": "Kafka",
    "keycloak": "Keycloak",
    "kubernetes": "Kubernetes' API server",
    "marquez": "Marquez",
    "minio": "MinIO",
    "nats": "NATS",
    "oidc": "an OpenID provider",
    "openfga": "OpenFGA",
    "pgbouncer": "PgBouncer",
    "pipelines": "dbt, dlt, Polars and Daft",
    "postgres": "PostgreSQL",
    "seaweedfs": "SeaweedFS",
    "trino": "Trino",
    "uv": "uv and a package index",
    "vault": "Vault",
}
FIXTURE_MARKERS = {
    "browser": "browser",
    "hdfs": "hdfs",
    "java": "java",
    "kafka": "kafka",
    "keycloak": "keycloak",
    "local_postgres": "postgres",
    "minio": "minio",
    "openfga": "openfga",
    "postgres": "postgres",
    "provider": "oidc",
    "release": "git",
    "vault": "vault",
}
PARAMETER_MARKERS = {
    "faust": "kafka",
    "hive": "hive",
    "jetstream": "nats",
    "kafka": "kafka",
    "nats": "nats",
    "openfga": "openfga",
    "postgres": "postgres",
}


def fixture_markers(names):
    return {FIXTURE_MARKERS[name] for name in names if name in FIXTURE_MARKERS}


def parameter_markers(value):
    """Returns the markers for a service's class, or for a name such as `postgres` or `backup-postgres`."""
    if isinstance(value, type) and issubclass(value, services.Program) and value.marker:
        return {value.marker}
    if isinstance(value, str):
        return {PARAMETER_MARKERS[word] for word in value.split("-") if word in PARAMETER_MARKERS}
    return set()


def service_markers(item):
    return {marker.name for marker in item.iter_markers()} & SERVICES.keys()


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes too long for the quick suite")
    config.addinivalue_line(
        "markers", "service: needs more than Python; added to each test with a marker below"
    )
    for marker, description in SERVICES.items():
        config.addinivalue_line("markers", f"{marker}: needs {description}")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Adds the markers before `-m` selects by them."""
    for item in items:
        markers = fixture_markers(item.fixturenames)
        if hasattr(item, "callspec"):
            for value in item.callspec.params.values():
                markers |= parameter_markers(value)
        for marker in sorted(markers):
            item.add_marker(marker)
        if service_markers(item):
            item.add_marker("service")
    result = yield
    # Slow tests start first, so that the run does not end with one worker busy and the other idle.
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)
    return result


@pytest.fixture(autouse=True)
def _record_service_fixtures(request):
    """Records what `getfixturevalue` gave the test, since an earlier test may have started that service."""
    yield
    services.requested.update(fixture_markers(request.fixturenames))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    """Fails a test that asked for a service without its marker, whether or not the service is installed."""
    try:
        result = yield
        missing = sorted(services.requested - service_markers(item))
    finally:
        services.requested.clear()
    if missing:
        decorators = " and ".join(f"@pytest.mark.{marker}" for marker in missing)
        pytest.fail(f"This test uses a service without its marker. Add {decorators}.", pytrace=False)
    return result
