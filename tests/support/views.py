"""Creates Iceberg views, and runs them with DuckDB, which does not read a catalog's views itself."""

from tests.support.lakes import field, ok, schema


def view_version(sql, namespace="sales", dialect="spark", schema_id=0):
    return {
        "version-id": 1,
        "timestamp-ms": 1,
        "schema-id": schema_id,
        "summary": {},
        "default-namespace": [namespace],
        "representations": [{"type": "sql", "sql": sql, "dialect": dialect}],
    }


def view_schema(columns):
    return schema(*(field(number, *column) for number, column in enumerate(columns.items(), 1)))


def create_view(lake, name, sql, **columns):
    """`columns` gives the type of each of the view's columns."""
    version = view_version(sql, name.partition(".")[0])
    return lake.create(name, view_schema(columns), "views", **{"view-version": version})


def replace_view(lake, name, sql, **columns):
    updates = [
        {"action": "add-schema", "schema": view_schema(columns)},
        {
            "action": "add-view-version",
            "view-version": view_version(sql, name.partition(".")[0], schema_id=-1),
        },
        {"action": "set-current-view-version", "view-version-id": -1},
    ]
    return lake.iceberg("POST", lake.path(name, "views"), {"updates": updates})


def run_view(lake, duck, name):
    """Returns the rows of a view whose SQL names its tables with their namespaces."""
    metadata = ok(lake.iceberg("GET", lake.path(name, "views")))["metadata"]
    (version,) = (
        item for item in metadata["versions"] if item["version-id"] == metadata["current-version-id"]
    )
    duck.execute(f"USE lake.{version['default-namespace'][0]}")
    return duck.sql(version["representations"][0]["sql"]).fetchall()
