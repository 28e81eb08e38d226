"""Runs a Trino server with one Iceberg catalog."""

from pathlib import Path

import httpx
import trino

from tests.support.services import TOOLS, Program, needed

HOME = TOOLS / "jars/trino"


class Trino(Program):
    marker = "trino"

    def __init__(self, catalog, access_control=""):
        installed = [*Path("/usr/lib/jvm").glob("*-2[4-9]-*/bin/java"), *TOOLS.glob("jdk25/lib/jvm/bin/java")]
        java = needed(
            (HOME / "lib").exists() and max(installed, default=None), "Trino, with Java 25", self.marker
        )
        super().__init__()
        (self.folder / "etc/catalog").mkdir(parents=True)
        (self.folder / "etc/catalog/lake.properties").write_text(catalog)
        if access_control:
            (self.folder / "etc/access-control.properties").write_text(access_control)
        (self.folder / "plugin").symlink_to(HOME / "plugin")
        config = f"coordinator=true\nhttp-server.http.port={self.port}\ndiscovery.uri=http://127.0.0.1:{self.port}\n"
        (self.folder / "etc/config.properties").write_text(config)
        self.command = [
            java,
            "-Xmx1500m",
            "-XX:+UseG1GC",
            "-XX:TieredStopAtLevel=1",
            "--enable-native-access=ALL-UNNAMED",
            "-cp",
            HOME / "lib/*",
            "-Dconfig=etc/config.properties",
            "-Dnode.environment=test",
            "-Dnode.bind-ip=127.0.0.1",
            "-Dnode.internal-address=127.0.0.1",
            "io.trino.server.TrinoServer",
        ]

    def ready(self):
        return (
            "SERVER STARTED" in self.log
            and not httpx.get(f"http://127.0.0.1:{self.port}/v1/info").json()["starting"]
        )

    def as_user(self, user):
        """Returns a function that runs a statement, and returns its rows."""
        cursor = trino.dbapi.connect(host="127.0.0.1", port=self.port, user=user, catalog="lake").cursor()
        return lambda sql: [tuple(row) for row in cursor.execute(sql).fetchall()]
