"""Writes the data files, manifests and manifest list of a snapshot that the catalog makes. Supports formats v1 and v2."""

import io
import secrets
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyiceberg.manifest import ManifestFile, write_manifest, write_manifest_list
from pyiceberg.table.locations import ObjectStoreLocationProvider

from lakepact_common.json_types import Json
from lakepact_iceberg.io import locations
from lakepact_iceberg.io.budget import UnreadableFileError
from lakepact_iceberg.io.stores import FileReader, FileStore
from lakepact_iceberg.manifest import avro, partitions
from lakepact_iceberg.manifest.manifests import DATA, ContentFile
from lakepact_iceberg.manifest.partitions import PartitionField
from lakepact_iceberg.metadata import values
from lakepact_iceberg.metadata.appends import next_sequence_number
from lakepact_iceberg.metadata.builder import bool_property
from lakepact_iceberg.metadata.metadata_file import metadata_folder
from lakepact_iceberg.metadata.summaries import ENGINE_NAME
from lakepact_iceberg.metadata.table import Table
from lakepact_iceberg.write import data_files, pyiceberg_adapter
from lakepact_iceberg.write.metrics import Metrics

_DATA_PATHS = ("write.data.path", "write.object-storage.path", "write.folder-storage.path")


class SnapshotWriter:
    """Writes the files of one new snapshot. `written` lists what to delete if it is never committed."""

    def __init__(
        self, store: FileStore, table: Table, written: list[str] | None = None, snapshot_id: int | None = None
    ) -> None:
        self._store = store
        self.table = table
        self.snapshot_id = secrets.randbits(62) + 1 if snapshot_id is None else snapshot_id
        self.written = [] if written is None else written

    def for_snapshot(self, snapshot_id: int) -> "SnapshotWriter":
        """Returns a writer for a snapshot whose id is chosen already. It shares `written` with this one."""
        return SnapshotWriter(self._store, self.table, self.written, snapshot_id)

    def copy_file(self, reader: FileReader, file: ContentFile) -> ContentFile:
        """Copies a data file byte for byte."""
        location = self._data_location(file.spec_id, file.partition, file.format)
        with tempfile.TemporaryDirectory(prefix="lakepact-write-") as folder:
            local = Path(folder, "data")
            with reader.open(file.path) as source, local.open("wb") as target:
                shutil.copyfileobj(source, target, 8 << 20)
            if local.stat().st_size != file.size:
                raise UnreadableFileError(f"{file.path} does not have the size that its manifest gives")
            self.written.append(location)
            self._store.upload(location, local)
        return replace(file, path=location, sequence=0)

    def data_file(
        self,
        batches: Iterable[list[Any]],
        spec_id: int = 0,
        partition: tuple[Any, ...] = (),
        order_id: int | None = None,
        most_rows: int | None = None,
    ) -> tuple[ContentFile | None, Metrics]:
        """Writes batches that have one array for each top-level field. The file is None if there are no rows."""
        with tempfile.TemporaryDirectory(prefix="lakepact-write-") as folder:
            local = Path(folder, "data.parquet")
            data_files.write(self.table, batches, local, most_rows)
            metrics = data_files.measure(self.table, local)
            if not metrics.rows:
                return None, metrics
            statistics, offsets = data_files.describe(self.table, local, metrics)
            location = self._data_location(spec_id, partition)
            size = local.stat().st_size
            self.written.append(location)
            self._store.upload(location, local)
        file = ContentFile(
            path=location,
            content=DATA,
            format="parquet",
            rows=metrics.rows,
            size=size,
            spec_id=spec_id,
            partition=partition,
            statistics=statistics,
            split_offsets=offsets,
            sort_order_id=order_id,
        )
        return file, metrics

    def write_added_manifest(self, files: list[ContentFile]) -> ManifestFile:
        """Writes a manifest of new files, which must all have the same partition spec."""
        return self._manifest(files, added={file.path for file in files}, removed=())

    def write_existing_manifest(self, files: list[ContentFile], removed: Collection[str]) -> ManifestFile:
        """Writes a manifest of existing files. Removed ones get a deleted entry, which other writers' checks look for."""
        return self._manifest(files, added=(), removed=removed)

    def write_mixed_manifest(self, files: list[ContentFile]) -> ManifestFile:
        """Writes a manifest in which `is_added` tells the new files from the existing ones."""
        return self._manifest(files, added={file.path for file in files if file.is_added}, removed=())

    def write_list(self, manifests: list[ManifestFile], parent_id: int | None, sequence: int) -> str:
        """Writes a manifest list, and returns its location."""
        output: Any = self._metadata_file("snap-")
        version: Any = self.table.format_version
        with write_manifest_list(version, output, self.snapshot_id, parent_id, sequence, "deflate") as writer:
            writer.add_manifests(manifests)
        return str(output.location)

    def snapshot(
        self, current: Table, manifests: list[ManifestFile], summary: dict[str, Any], now: float
    ) -> list[Json]:
        """Writes the manifest list, and returns the updates that make it the `main` snapshot of `current`."""
        parent = current.main_id
        sequence = next_sequence_number(current)
        snapshot = {
            "snapshot-id": self.snapshot_id,
            **({"parent-snapshot-id": parent} if parent else {}),
            "sequence-number": sequence,
            "timestamp-ms": int(now * 1000),
            "manifest-list": self.write_list(manifests, parent, sequence),
            "schema-id": current.schema["schema-id"],
            "summary": {key: str(value) for key, value in summary.items()} | {"engine-name": ENGINE_NAME},
        }
        main = {**current.metadata["refs"].get("main", {"type": "branch"}), "snapshot-id": self.snapshot_id}
        return [
            {"action": "add-snapshot", "snapshot": snapshot},
            {"action": "set-snapshot-ref", "ref-name": "main", **main},
        ]

    def _manifest(
        self, files: list[ContentFile], added: Collection[str], removed: Collection[str]
    ) -> ManifestFile:
        spec_id = files[0].spec_id
        spec, schema = pyiceberg_adapter.bound_spec(self.table, spec_id)
        output: Any = self._metadata_file()
        version: Any = self.table.format_version
        with write_manifest(version, spec, schema, output, self.snapshot_id, "deflate") as writer:
            for file in files:
                if file.path in added:
                    writer.add(pyiceberg_adapter.new_entry(file))
                elif file.path in removed:
                    writer.delete(pyiceberg_adapter.entry(file))
                else:
                    writer.existing(pyiceberg_adapter.entry(file))
        return pyiceberg_adapter.with_partition_summaries(
            writer.to_manifest_file(), partitions.fields(self.table, spec_id), files
        )

    def _data_location(self, spec_id: int, partition: tuple[Any, ...], suffix: str = "parquet") -> str:
        properties = self.table.properties
        location = self.table.metadata["location"]
        directory = next(
            (properties[key] for key in _DATA_PATHS if key in properties), f"{location}/data"
        ).rstrip("/")
        name = f"{uuid.uuid4()}.{locations.slug(suffix)}"
        if not bool_property(properties, "write.object-storage.enabled"):
            return f"{directory}/{name}"
        if bool_property(properties, "write.object-storage.partitioned-paths", default=True):
            folders = map(_folder_name, partitions.fields(self.table, spec_id), partition)
            name = "/".join([*folders, name])
        return ObjectStoreLocationProvider(
            location, properties | {"write.data.path": directory}
        ).new_data_location(name)

    def _metadata_file(self, prefix: str = "") -> "_Output":
        self.written.append(f"{metadata_folder(self.table)}/{prefix}{uuid.uuid4()}.avro")
        return _Output(self._store, self.written[-1])


def _folder_name(field: PartitionField, value: Any) -> str:
    """Names a partition directory. Only people read it, so it keeps to characters that nothing would escape."""
    text = "null" if value is None else str(values.to_json(value, field.type or ""))
    return f"{locations.slug(field.name)}={locations.slug(text)}"


class _Output(io.BytesIO):
    """The parts of PyIceberg's `OutputFile` and `OutputStream` that its Avro writer uses."""

    def __init__(self, store: FileStore, location: str) -> None:
        super().__init__()
        self._store = store
        self.location = location
        self._size = -1

    def create(self, overwrite: bool = False) -> "_Output":
        return self

    def close(self) -> None:
        if self._size < 0:
            content = avro.with_valid_schema(self.getvalue())
            self._size = len(content)
            self._store.write(self.location, content)

    def __len__(self) -> int:
        return self._size

    def __del__(self) -> None:
        """Overrides the default, which would close the stream and so write an unfinished file."""
