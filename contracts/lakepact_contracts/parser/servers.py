"""Reads from `servers` where a contract's tables are, and which SQL dialect its rules are in."""

from dataclasses import dataclass

from lakepact_common.names import Identifier, fold_case, fold_path, format_name
from lakepact_common.yaml_nodes import Node
from lakepact_contracts.parser.diagnostics import Diagnostics, dotted_name

# In these a database holds tables. In the others it holds schemas, and so is what Iceberg's engines call a catalog.
_WITHOUT_SCHEMAS = ("glue", "hive", "impala", "mysql", "clickhouse", "teradata")
_SAME_NAME = (
    "athena bigquery clickhouse databricks dremio duckdb exasol hive mysql oracle postgres presto redshift "
    "snowflake teradata trino"
)
_DIALECTS = {name: name for name in _SAME_NAME.split()} | {  # as sqlglot names them
    "iceberg": "duckdb",
    "postgresql": "postgres",
    "cloudsql": "postgres",
    "sqlserver": "tsql",
    "synapse": "tsql",
    "impala": "hive",
    "glue": "athena",
    "dataframe": "spark",
}


@dataclass(frozen=True, slots=True)
class Servers:
    namespaces: tuple[Identifier, ...] = ()
    catalogs: frozenset[str] = frozenset()  # folded
    dialects: tuple[str, ...] = ()

    def without_catalog(self, name: Identifier) -> Identifier:
        """Reads `catalog.namespace.table` as an engine would, unless a server says that the namespace is nested."""
        project, _, dataset = "".join(name[:1]).partition(":")  # BigQuery also writes `project:dataset.table`
        if dataset and fold_case(project) in self.catalogs:
            return (dataset, *name[1:])
        is_nested = fold_path(name[:-1]) in map(fold_path, self.namespaces)
        has_catalog = len(name) > 2 and fold_case(name[0]) in self.catalogs
        return name[1:] if has_catalog and not is_nested else name

    def why_no_namespace(self) -> str:
        if len(self.namespaces) < 2:
            return ""
        return f", and the servers name several ({', '.join(map(format_name, self.namespaces[:5]))})"


def read(servers: Node, diagnostics: Diagnostics) -> Servers:
    """A server of type `iceberg` describes this catalog, so it comes before the others."""
    namespaces: dict[bool, dict[Identifier, Identifier]] = {True: {}, False: {}}
    catalogs = set()
    dialects: list[str] = []
    with diagnostics.collecting("warning"):
        for server in servers.items():
            with diagnostics.collecting("warning"):
                kind = server["type"].word().lower()
                namespace = server["namespace"] or server["schema"] or server["dataset"]
                outer = [
                    server["catalog"],
                    server["project"],
                    server["warehouse"] if kind == "iceberg" else None,
                ]
                if kind in _WITHOUT_SCHEMAS and not namespace:
                    namespace = server["database"]
                else:
                    outer.append(server["database"])
                catalogs |= {fold_case(node.word()) for node in outer if node}
                if kind in _DIALECTS:
                    dialects.insert(0 if kind == "iceberg" else len(dialects), _DIALECTS[kind])
                # An environment variable is for the tool that connects to that server.
                if namespace.word() and "${" not in namespace.word():
                    name = dotted_name(namespace)
                    namespaces[kind == "iceberg"].setdefault(fold_path(name), name)
    chosen = namespaces[True] or namespaces[False]
    return Servers(tuple(chosen.values()), frozenset(catalogs), tuple(dict.fromkeys(dialects)))
