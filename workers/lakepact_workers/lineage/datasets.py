"""Builds the facets that describe a table or a view as an OpenLineage dataset."""

from collections import defaultdict
from importlib.metadata import version
from urllib.parse import urlsplit

from openlineage.client.facet_v2 import (
    DatasetFacet,
    catalog_dataset,
    dataset_type_dataset,
    schema_dataset,
    symlinks_dataset,
)
from openlineage.client.generated.base import set_producer

from lakepact_catalog.model.records import Warehouse
from lakepact_iceberg.io.stores import MissingFileError
from lakepact_iceberg.metadata.metadata_file import MetadataFile
from lakepact_iceberg.metadata.table import Column, Table

set_producer(f"urn:lakepact:{version('lakepact')}")


def facets(warehouse: Warehouse, metadata_location: str | None) -> dict[str, DatasetFacet]:
    """Describes the table as it was at that metadata file. If clean-up has deleted the file, less is known."""
    found: dict[str, DatasetFacet] = {
        "catalog": catalog_dataset.CatalogDatasetFacet("iceberg", "rest", warehouse.name)
    }
    if metadata_location is None:
        return found
    try:
        table = MetadataFile.read(metadata_location, warehouse.store.read(metadata_location)).table
    except MissingFileError:
        return found
    found["schema"] = schema_dataset.SchemaDatasetFacet(_fields(table))
    found["datasetType"] = dataset_type_dataset.DatasetTypeDatasetFacet("VIEW" if table.is_view else "TABLE")
    if not table.is_view:
        found["symlinks"] = symlinks_dataset.SymlinksDatasetFacet([_by_location(table.metadata["location"])])
    return found


def _fields(table: Table) -> list[schema_dataset.SchemaDatasetFacetFields]:
    members: dict[int | None, list[Column]] = defaultdict(list)
    for column in table.columns.values():
        members[column.parent].append(column)

    def of_parent(parent: int | None) -> list[schema_dataset.SchemaDatasetFacetFields]:
        return [
            schema_dataset.SchemaDatasetFacetFields(
                column.path[-1], column.type, column.doc, fields=of_parent(column.id)
            )
            for column in members[parent]
        ]

    return of_parent(None)


def _by_location(location: str) -> symlinks_dataset.Identifier:
    """Returns the name that OpenLineage's Spark integration gives the table, so that both graphs join."""
    url = urlsplit(location)
    if url.scheme in ("", "file"):
        return symlinks_dataset.Identifier("file", url.path.rstrip("/"), "LOCATION")
    if url.scheme == "hdfs":  # only an object store's names lose their first slash
        return symlinks_dataset.Identifier(f"hdfs://{url.netloc}", url.path.rstrip("/"), "LOCATION")
    scheme = {"s3a": "s3", "s3n": "s3", "abfs": "abfss", "wasb": "wasbs"}.get(url.scheme, url.scheme)
    return symlinks_dataset.Identifier(f"{scheme}://{url.netloc}", url.path.strip("/"), "LOCATION")
