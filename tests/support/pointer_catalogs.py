"""Runs the catalogs that only store pointers: a SQL catalog, Glue on moto, and a real Hive Metastore.

`hive_catalog` needs the marker `hive`, which a test gets by itself from a parameter named "hive". PyIceberg's Hive
catalog is not safe to share between threads, so each thread needs its own from `connect()`.
"""

import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from xml.sax.saxutils import escape

from hive_metastore import ttypes
from pyiceberg.catalog import Catalog, load_catalog

from tests.support.services import Postgres, Program, classpath

CATALOG_NAME = "upstream"  # a SQL catalog's rows carry it, so `load_catalog` must be given this name


@dataclass
class RunningCatalog:
    kind: str
    location: str
    options: dict[str, str]
    properties: dict[str, str]
    direct: Catalog = field(init=False)

    def __post_init__(self):
        self.direct = self.connect()

    def connect(self):
        return load_catalog(CATALOG_NAME, **self.properties)


class GlueServer(Program):
    def __init__(self):
        super().__init__()
        self.command = [sys.executable, "-P", Path(__file__).with_name("glue.py"), self.port]


class MetastoreDatabase(Postgres):
    """On its embedded Derby, the metastore deadlocks when several clients take locks at once."""

    marker = "hive"

    def __init__(self):
        super().__init__()
        self.command += ["-c", "fsync=off"]


class HiveMetastore(Program):
    marker = "hive"

    def __init__(self, root, database):
        import psycopg

        jars = Path(classpath("hive", self.marker)).parent
        schema = jars / "scripts/metastore/upgrade/postgres/hive-schema-4.0.0.postgres.sql"
        with psycopg.connect(database.url()) as connection:
            connection.execute(schema.read_text())
        super().__init__()
        settings = {
            "javax.jdo.option.ConnectionURL": f"jdbc:postgresql://127.0.0.1:{database.port}/postgres",
            "javax.jdo.option.ConnectionDriverName": "org.postgresql.Driver",
            "javax.jdo.option.ConnectionUserName": "postgres",
            "metastore.thrift.bind.host": "127.0.0.1",
            "metastore.warehouse.dir": (self.folder / "managed").as_uri(),
            "metastore.warehouse.external.dir": root,
            "metastore.server.min.threads": "2",
            "metastore.disallow.incompatible.col.type.changes": "false",  # as Iceberg's guide to Hive advises
            # The defaults of these need classes from the rest of Hive.
            "metastore.expression.proxy": "org.apache.hadoop.hive.metastore.DefaultPartitionExpressionProxy",
            "metastore.task.threads.always": "org.apache.hadoop.hive.metastore.events.EventCleanerTask",
            "metastore.compactor.initiator.on": "false",
            "metastore.compactor.cleaner.on": "false",
        }
        properties = "".join(
            f"<property><name>{name}</name><value>{escape(value)}</value></property>"
            for name, value in settings.items()
        )
        (self.folder / "metastore-site.xml").write_text(f"<configuration>{properties}</configuration>")
        self.command = [
            "java",
            "-Xmx512m",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-cp",
            f"{self.folder}:{jars}/lib/*:{jars}/*",
            "org.apache.hadoop.hive.metastore.HiveMetaStore",
            "-p",
            self.port,
        ]


@contextmanager
def sql_catalog(root, uri=None):
    """Keeps the catalog in a new SQLite file outside `root`, unless a database's `uri` is given."""
    with tempfile.TemporaryDirectory(prefix="lakepact-test-") as folder:
        uri = uri or f"sqlite:///{folder}/catalog.db"
        options = {"uri": uri, "catalog-name": CATALOG_NAME}
        properties = {
            "type": "sql",
            "uri": uri.replace("postgresql:", "postgresql+psycopg:"),
            "warehouse": root,
        }
        running = RunningCatalog("sql", root, options, properties)
        with running.direct:
            yield running


@contextmanager
def glue_catalog(root):
    with GlueServer() as server:
        uri = f"http://127.0.0.1:{server.port}"
        access = {"region": "us-east-1", "access-key-id": "testing", "secret-access-key": "glue-test-secret"}
        properties = {"type": "glue", "glue.endpoint": uri, "warehouse": root}
        properties |= {f"glue.{name}": value for name, value in access.items()}
        yield RunningCatalog("glue", root, {"uri": uri, **access}, properties)


@contextmanager
def hive_catalog(root):
    """The metastore spells locations as Hadoop does, `file:/path`, and so do the tables that `direct` creates."""
    with MetastoreDatabase() as database, HiveMetastore(root, database) as server:
        uri = f"thrift://127.0.0.1:{server.port}"
        properties = {
            "type": "hive",
            "uri": uri,
            "warehouse": root,
            "lock-check-max-wait-time": "0.1",
            "lock-check-retries": "300",
        }
        yield RunningCatalog("hive", root, {"uri": uri}, properties)


def expire_hive_locks(running, user):
    """Does at once what the metastore does some minutes after a lock's last heartbeat."""
    with running.connect()._client as thrift:
        for lock in thrift.show_locks(ttypes.ShowLocksRequest()).locks:
            if lock.user == user:
                thrift.unlock(ttypes.UnlockRequest(lock.lockid))
