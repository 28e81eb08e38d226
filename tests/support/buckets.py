"""Makes warehouses on MinIO, and writes batches of files there without waiting for the proxy's delay."""

import time
import uuid
from dataclasses import replace

from lakepact_catalog.storage.warehouse_storage import connect
from lakepact_common.iterables import chunks
from lakepact_iceberg.manifest import manifests
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.write import pyiceberg_adapter
from lakepact_iceberg.write.snapshot_writer import SnapshotWriter
from tests.support.lakes import TestServer, ok


def warehouse_on(lake, storage, name="bucket", options=None):
    """Returns a client of a new warehouse in the storage."""
    location = f"{storage.location}/{uuid.uuid4().hex}"
    body = {"name": name, "location": location, "options": options or storage.options}
    ok(lake.http.post("/management/v1/warehouses", json=body))
    return TestServer(lake.url, name, lake.token)


def prepared_append(lake, name, minio, batches, per_manifest=1000):
    """Writes a data file for each Arrow table, and returns the updates that append them all in one snapshot."""
    table = Table(lake.load(name)["metadata"])
    store = connect(table.metadata["location"], lambda: minio.options)
    writer = SnapshotWriter(store, table)
    files = (writer.data_file([[column.combine_chunks() for column in rows.columns]])[0] for rows in batches)
    # PyIceberg writes no NaN counts either.
    files = (replace(file, statistics=replace(file.statistics, nans={})) for file in files)
    added = [writer.write_added_manifest(group) for group in chunks(files, per_manifest)]
    older = manifests.read_list(store, table.main, whole=True) if table.main else []
    kept = [pyiceberg_adapter.manifest_file(store, manifest) for manifest in older]
    return writer.snapshot(table, added + kept, {"operation": "append"}, time.time())
