"""Runs other Iceberg REST catalogs on loopback ports: Iceberg's Java reference server, and Nessie."""

import os
import subprocess
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pyiceberg.catalog import load_catalog

from tests.support.services import ROOT, TOOLS, Program, classpath, free_port, needed

_NO_AWS = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-east-1"}
# These trade peak speed for a quick start, so the benchmarks do not use them.
_QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms256m")
_NESSIE_S3 = "nessie.catalog.service.s3.default-options"


@dataclass(frozen=True)
class RunningRestCatalog:
    server: Program  # to kill it, and to start it again
    location: str  # the root that its tables land under
    options: dict[str, str]
    storage_options: dict[str, str]  # what a Lakepact warehouse at `location` needs
    kind: str = "rest"

    @property
    def properties(self):
        """The properties for PyIceberg's `load_catalog`."""
        return {"type": self.kind, **self.options, **self.storage_options}

    @cached_property
    def direct(self):
        return load_catalog("direct", **self.properties)


@contextmanager
def reference_catalog(root):
    """Runs the reference server on SQLite, with its tables under a `file:///` location. Mark the test `java`."""
    root = root.rstrip("/")
    with reference(location=root, java_flags=_QUICK_START) as server:
        yield RunningRestCatalog(server, root, {"uri": server.url}, {})


@contextmanager
def nessie_catalog(minio):
    """Runs Nessie in memory, with its tables in a new folder of MinIO. Mark the test `java`."""
    location = f"{minio.location}/nessie-{uuid.uuid4().hex}"
    settings = {
        "nessie.catalog.warehouses.lake.location": location,
        "nessie.catalog.object-stores.health-check.enabled": "false",
        f"{_NESSIE_S3}.request-signing-enabled": "false",
    }
    with nessie(None, minio, settings, _QUICK_START) as server:
        yield RunningRestCatalog(server, location, {"uri": server.url}, dict(minio.options))


def reference(postgres=None, storage=None, location=None, java_flags=()):
    """Returns the reference server, which is not started yet. Without `postgres`, it uses SQLite."""
    jars = classpath("iceberg")
    server = Program()
    warehouse = [location or server.folder / "warehouse"]
    if storage:
        jars += f":{classpath('aws')}"
        options = storage.options | {
            "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
            "s3.path-style-access": "true",
        }
        warehouse = [f"{storage.location}/reference", *(f"{key}={value}" for key, value in options.items())]
        server.environment = _NO_AWS
    javac = ["javac", *(f"-J{flag}" for flag in _QUICK_START), "-proc:none"]
    source = ROOT / "tests/java/iceberg/Reference.java"
    subprocess.run([*javac, "-cp", jars, "-d", server.folder, source], check=True)
    database = "jdbc:sqlite:catalog.db?journal_mode=WAL&synchronous=FULL"
    if postgres:
        database = f"jdbc:{postgres.database().replace('postgres@', '')}?user=postgres"
    server.command = [
        "java",
        *java_flags,
        "-cp",
        f"{jars}:.",
        "org.apache.iceberg.rest.Reference",
        server.port,
        database,
        *warehouse,
    ]
    server.url = f"http://127.0.0.1:{server.port}"
    return server


def nessie(postgres, storage, overrides=None, java_flags=()):
    """Returns Nessie, which is not started yet. Without `postgres`, it keeps its state in memory."""
    (jar,) = Path(classpath("nessie")).parent.glob("*.jar")
    java = _java_for_nessie()
    server = Program()
    settings = {
        "quarkus.http.host": "127.0.0.1",
        "quarkus.http.port": server.port,
        "quarkus.http.access-log.enabled": "false",
        "quarkus.management.host": "127.0.0.1",
        "quarkus.management.port": free_port(),
        "quarkus.otel.sdk.disabled": "true",
        "nessie.version.store.type": "IN_MEMORY",
        "nessie.catalog.default-warehouse": "lake",
        "nessie.catalog.warehouses.lake.location": f"{storage.location}/nessie",
        f"{_NESSIE_S3}.endpoint": storage.url,
        f"{_NESSIE_S3}.region": storage.options["s3.region"],
        f"{_NESSIE_S3}.path-style-access": "true",
        f"{_NESSIE_S3}.access-key": "urn:nessie-secret:quarkus:minio",
        "minio.name": storage.options["s3.access-key-id"],
        "minio.secret": storage.options["s3.secret-access-key"],
    }
    if postgres:
        settings |= {
            "quarkus.datasource.postgresql.jdbc.url": f"jdbc:{postgres.database().replace('postgres@', '')}",
            "quarkus.datasource.postgresql.username": "postgres",
            "nessie.version.store.type": "JDBC2",
            "nessie.version.store.persist.jdbc.datasource": "postgresql",
        }
    settings |= overrides or {}
    server.command = [
        java,
        *java_flags,
        *(f"-D{key}={value}" for key, value in settings.items()),
        "-jar",
        jar,
    ]
    server.environment = _NO_AWS
    server.url = f"http://127.0.0.1:{server.port}/iceberg"
    return server


def _java_for_nessie():
    """Nessie needs Java 21 or later. Set NESSIE_JAVA if that is neither under /usr/lib/jvm nor in .tools."""
    installed = [*Path("/usr/lib/jvm").glob("*-2[1-9]-*/bin/java"), *TOOLS.glob("openjdk/lib/jvm/bin/java")]
    return needed(os.environ.get("NESSIE_JAVA") or max(installed, default=None), "Java 21 or later", "java")
