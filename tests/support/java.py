"""Iceberg's Java library as a writer and as the reference reader. Its commands are in `tests/java/peer`."""

import json
import subprocess
from contextlib import contextmanager

from tests.support.services import ROOT, classpath


class JavaError(Exception):
    pass


class Java:
    def __init__(self, process):
        self._process = process

    def run(self, lake, table, command, **arguments):
        request = {"uri": f"{lake.url}/catalog", "table": table, "do": command, **arguments}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        if "error" in answer:
            raise JavaError(answer["error"][:1500])
        return answer["result"]


@contextmanager
def started(folder):
    jars, sources = classpath("peer"), (ROOT / "tests/java/peer").glob("*.java")
    subprocess.run(["javac", "-nowarn", "-proc:none", "-cp", jars, "-d", folder, *sources], check=True)
    command = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{folder}:{jars}", "Peer"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as process:
        try:
            yield Java(process)
        finally:
            process.kill()
