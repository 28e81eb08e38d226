"""Loads and commits a second, against any Iceberg REST catalog: python -m benchmarks.load URL [TOKEN [WAREHOUSE]]

It speaks HTTP over bare sockets and parses no reply, so that it leaves the processor to the server.
"""

import asyncio
import json
import re
import sys
import time
import uuid
from collections import deque
from urllib.parse import urlsplit

import httpx

CONNECTIONS = 8
COLUMNS = [{"id": number, "name": f"c{number}", "type": "long", "required": False} for number in range(1, 21)]
SUMMARY = {"operation": "append"} | dict.fromkeys(
    "added-data-files added-records added-files-size total-records total-files-size total-data-files".split(),
    "1000",
)


def create_table(url, name, login, columns, warehouse=None, properties=None):
    """Returns the table's URL and its location."""
    with httpx.Client(headers=login, timeout=60) as http:
        config = http.get(f"{url}/v1/config", params={"warehouse": warehouse} if warehouse else {})
        config = config.raise_for_status().json()
        prefix = (config["defaults"] | config["overrides"]).get("prefix")
        base = f"{url}/v1/{prefix}/namespaces" if prefix else f"{url}/v1/namespaces"
        http.post(base, json={"namespace": ["bench"]})
        body = {"name": name, "schema": {"type": "struct", "fields": columns}, "properties": properties or {}}
        body["stage-create"] = False  # Nessie needs it stated
        created = http.post(f"{base}/bench/tables", json=body).raise_for_status().json()
    return f"{base}/bench/tables/{name}", created["metadata"]["location"]


class Table:
    """Each commit appends a snapshot and expires the oldest, so that the table keeps its size."""

    def __init__(self, url, snapshots, token=None, columns=COLUMNS, warehouse=None):
        self.url, self.name = urlsplit(url), f"t{uuid.uuid4().hex}"
        self.login = {"authorization": f"Bearer {token}"} if token else {}
        address, self.location = create_table(url, self.name, self.login, columns, warehouse)
        self.path, self.kept = urlsplit(address).path, deque()
        updates = [self._snapshot() for _ in range(snapshots)]
        body = {"requirements": [], "updates": [*updates, self._ref()]}
        httpx.post(address, json=body, headers=self.login, timeout=60).raise_for_status()

    def _snapshot(self):
        number = self.kept[-1] + 1 if self.kept else 1
        parent = {"parent-snapshot-id": self.kept[-1]} if self.kept else {}
        self.kept.append(number)
        fields = {
            "snapshot-id": number,
            "sequence-number": number,
            "timestamp-ms": int(time.time() * 1000),
            **parent,
        }
        manifests = f"{self.location}/metadata/snap-{number}-{uuid.uuid4()}.avro"
        return {
            "action": "add-snapshot",
            "snapshot": {**fields, "manifest-list": manifests, "summary": SUMMARY, "schema-id": 0},
        }

    def _ref(self):
        return {
            "action": "set-snapshot-ref",
            "ref-name": "main",
            "type": "branch",
            "snapshot-id": self.kept[-1],
        }

    def _head(self):
        return "".join(
            f"{key}: {value}\r\n" for key, value in {"host": self.url.netloc, **self.login}.items()
        )

    def load(self):
        return f"GET {self.path} HTTP/1.1\r\n{self._head()}\r\n".encode()

    def commit(self):
        head = {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": self.kept[-1]}
        updates = [
            self._snapshot(),
            self._ref(),
            {"action": "remove-snapshots", "snapshot-ids": [self.kept.popleft()]},
        ]
        return self.post({"requirements": [head], "updates": updates})

    def post(self, request):
        body = json.dumps(request)
        headers = f"{self._head()}content-type: application/json\r\ncontent-length: {len(body)}"
        return f"POST {self.path} HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode()


async def read_reply(reader):
    """Returns the status and the body."""
    head = await reader.readuntil(b"\r\n\r\n")
    if length := re.search(rb"(?i)content-length: *(\d+)", head):
        return int(head[9:12]), await reader.readexactly(int(length[1]))
    pieces = []
    while size := int(await reader.readline(), 16):
        pieces.append(await reader.readexactly(size))
        await reader.readline()
    await reader.readline()
    return int(head[9:12]), b"".join(pieces)


async def drive(tables, request, seconds, rate=None):
    """One connection for each table. Returns, for each request, its table and snapshot, and when it began and ended."""
    timings, start = [], time.monotonic()

    async def connection(place, table):
        reader, writer = await asyncio.open_connection(
            table.url.hostname,
            table.url.port or (443 if table.url.scheme == "https" else 80),
            ssl=table.url.scheme == "https",
            limit=1 << 22,
        )
        while time.monotonic() < start + seconds:
            if rate:
                await asyncio.sleep(start + place / rate - time.monotonic())
                place += len(tables)
            content, began = request(table), time.monotonic()
            writer.write(content)
            status, body = await read_reply(reader)
            assert status == 200, body[:500]
            timings.append(((table.name, table.kept[-1]), began, time.monotonic()))
        writer.close()

    await asyncio.gather(*(connection(*each) for each in enumerate(tables)))
    return timings


def rate(tables, request, seconds):
    timings = asyncio.run(drive(tables, request, seconds))
    return len(timings) / (max(end for *_, end in timings) - min(began for _, began, _ in timings))


if __name__ == "__main__":
    for count in (100, 1000):
        url, token, warehouse = [*sys.argv[1:], None, None][:3]
        made = [Table(url.rstrip("/"), count, token, COLUMNS, warehouse) for _ in range(CONNECTIONS)]
        print(
            f"{count} snapshots: {rate(made, Table.commit, 10):.0f} commits/s, {rate(made, Table.load, 10):.0f} loads/s"
        )
