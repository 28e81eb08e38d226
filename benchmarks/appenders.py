"""Writers that append to one table on S3 with real manifests, against any Iceberg REST catalog.

They make the requests that an engine makes for a commit, and spend almost no processor time on it: a new manifest list
is its parent's bytes with one more Avro block. No data file is written.
"""

import asyncio
import io
import random
import time
import uuid
import zlib

import fastavro
import httpx
import orjson
import uvloop
from obstore.store import S3Store

from benchmarks.load import COLUMNS, create_table, read_reply
from lakepact_iceberg.manifest import avro, manifest_list
from lakepact_iceberg.manifest.manifest_list import ListEntry

ROWS = 100


def _record(name, **fields):
    declared = [{"name": key, "field-id": number, "type": kind} for key, (number, kind) in fields.items()]
    return {"type": "record", "name": name, "fields": declared}


_FILE = _record(
    "r2",
    content=(134, "int"),
    file_path=(100, "string"),
    file_format=(101, "string"),
    partition=(102, _record("r102")),
    record_count=(103, "long"),
    file_size_in_bytes=(104, "long"),
)
_MANIFEST_HEADER = {
    "avro.schema": orjson.dumps(_record("manifest_entry", status=(0, "int"), data_file=(2, _FILE))),
    "schema": orjson.dumps({"type": "struct", "schema-id": 0, "fields": COLUMNS}),
    "partition-spec": b"[]",
    "partition-spec-id": b"0",
    "format-version": b"2",
    "content": b"data",
}
_BLOCK = orjson.dumps(_record("block", count=(1, "long"), data=(2, "bytes")))


class HotTable:
    def __init__(self, url, storage, token=None, warehouse=None, properties=None):
        self._login = {"authorization": f"Bearer {token}"} if token else {}
        self.name = f"t{uuid.uuid4().hex}"
        self.url, self._location = create_table(url, self.name, self._login, COLUMNS, warehouse, properties)
        self._bucket = S3Store(
            "lake",
            endpoint=storage.url,
            region=storage.options["s3.region"],
            access_key_id=storage.options["s3.access-key-id"],
            secret_access_key=storage.options["s3.secret-access-key"],
            client_options={"allow_http": True},
        )

    def rate(self, writers, seconds):
        """Returns the appends a second, after checking that the table lists a manifest for each."""

        async def write():
            return sum(await asyncio.gather(*(self._write_until(began + seconds) for _ in range(writers))))

        began = time.monotonic()
        done = uvloop.run(write())
        elapsed = time.monotonic() - began
        head = _head(httpx.get(self.url, headers=self._login).json()["metadata"])
        assert len(list(fastavro.reader(io.BytesIO(uvloop.run(self._get(head["manifest-list"])))))) == done
        return done / elapsed

    async def _write_until(self, deadline):
        url = httpx.URL(self.url)
        reader, writer = await asyncio.open_connection(url.host, url.port, limit=1 << 22)

        async def call(method, body=b""):
            headers = {
                "host": url.netloc.decode(),
                "content-type": "application/json",
                "content-length": len(body),
            }
            lines = "".join(f"{key}: {value}\r\n" for key, value in (headers | self._login).items())
            writer.write(b"%b %b HTTP/1.1\r\n%b\r\n%b" % (method, url.raw_path, lines.encode(), body))
            status, content = await read_reply(reader)
            assert status in (200, 409), content
            return orjson.loads(content)["metadata"] if status == 200 else None

        done, metadata, manifest = 0, None, None
        while time.monotonic() < deadline:
            metadata = metadata or await call(b"GET")
            head = _head(metadata)
            new = _given(manifest) if manifest else self._write_manifest()
            manifest, parent_list = await asyncio.gather(
                new, self._get(head["manifest-list"]) if head else _given(None)
            )
            if metadata := await call(b"POST", await self._commit(metadata, parent_list, *manifest)):
                done, manifest = done + 1, None
        writer.close()
        return done

    async def _write_manifest(self):
        file = {
            "content": 0,
            "file_format": "PARQUET",
            "partition": {},
            "record_count": ROWS,
            "file_size_in_bytes": 1,
        }
        entry = {
            "status": 1,
            "data_file": file | {"file_path": f"{self._location}/data/{uuid.uuid4()}.parquet"},
        }
        content = avro.container(_MANIFEST_HEADER, [avro.encode(_MANIFEST_HEADER["avro.schema"], entry)])
        return await self._put(content), len(content)

    async def _commit(self, metadata, parent_list, manifest, size):
        head, number, sequence = _head(metadata), random.getrandbits(62), metadata["last-sequence-number"] + 1
        parent = head and head["snapshot-id"]
        counts = {f"{kind}_{what}_count": 0 for kind in ("existing", "deleted") for what in ("files", "rows")}
        fields = counts | {
            "manifest_path": manifest,
            "manifest_length": size,
            "partition_spec_id": 0,
            "content": 0,
        }
        fields |= {"sequence_number": sequence, "min_sequence_number": sequence, "added_snapshot_id": number}
        entry = ListEntry.of(fields | {"added_files_count": 1, "added_rows_count": ROWS}, 2)
        if parent_list:
            block = avro.encode(_BLOCK, {"count": 1, "data": zlib.compress(entry.encoded, wbits=-15)})
            content = parent_list + block + parent_list[-16:]  # a file ends with its sync marker
        else:
            content = manifest_list.encode([entry], {}, 2)
        snapshot = {
            "snapshot-id": number,
            **({"parent-snapshot-id": parent} if head else {}),
            "sequence-number": sequence,
            "timestamp-ms": int(time.time() * 1000),
            "manifest-list": await self._put(content),
            "summary": {"operation": "append", "added-records": str(ROWS), "added-data-files": "1"},
            "schema-id": 0,
        }
        updates = [
            {"action": "add-snapshot", "snapshot": snapshot},
            {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": number},
        ]
        unmoved = {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": parent}
        return orjson.dumps({"requirements": [unmoved], "updates": updates})

    async def _put(self, content):
        location = f"{self._location}/metadata/{uuid.uuid4()}.avro"
        await self._bucket.put_async(location.split("/", 3)[3], content)
        return location

    async def _get(self, location):
        return bytes(await (await self._bucket.get_async(location.split("/", 3)[3])).bytes_async())


def _head(metadata):
    current = metadata.get("current-snapshot-id")
    return next(
        (each for each in reversed(metadata.get("snapshots", [])) if each["snapshot-id"] == current), None
    )


async def _given(value):
    return value
