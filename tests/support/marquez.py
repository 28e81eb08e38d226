"""Runs a real Marquez, the reference server of OpenLineage."""

import json
from urllib.parse import quote, urlsplit

import httpx

from tests.support.lakes import ok
from tests.support.services import Program, classpath, free_port


class Marquez(Program):
    marker = "marquez"

    def __init__(self, database_url):
        jars = classpath("marquez", self.marker)
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        database = urlsplit(database_url)

        def connector(port):
            return [{"type": "http", "bindHost": "127.0.0.1", "port": port}]

        config = {
            "server": {
                "applicationConnectors": connector(self.port),
                "adminConnectors": connector(free_port()),
            },
            "db": {
                "driverClass": "org.postgresql.Driver",
                "url": f"jdbc:postgresql://{database.hostname}:{database.port}{database.path}",
                "user": database.username,
                "password": database.password or "",
                "initialSize": 2,
                "minSize": 2,
            },
            "migrateOnStartup": True,
            "search": {"enabled": False},
            "graphql": {"enabled": False},
        }
        (self.folder / "marquez.yml").write_text(json.dumps(config))
        self.command = [
            "java",
            "-XX:TieredStopAtLevel=1",
            "-Xmx512m",
            "-cp",
            jars,
            "marquez.MarquezApp",
            "server",
            "marquez.yml",
        ]

    def get(self, *parts):
        return ok(
            httpx.get(f"{self.url}/api/v1/{'/'.join(quote(part, safe='') for part in parts)}", timeout=60)
        )
