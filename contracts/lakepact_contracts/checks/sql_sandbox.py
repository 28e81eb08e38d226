"""A program that runs users' queries over some Parquet files, with no access to anything else.

It reads its job from standard input and prints one line for each query. It is a process of its own, because
DuckDB's memory limit and interrupt do not cover every function.
"""

import json
import os
import sys
import threading
from typing import Any

import duckdb


def main(job: dict[str, Any]) -> None:
    if sys.platform == "linux":
        import resource

        max_bytes = 2 * job["memory"] + (512 << 20)
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
    config: dict[str, Any] = {
        "threads": 1,
        "memory_limit": f"{job['memory']}B",
        "temp_directory": job["spill"],
        "max_temp_directory_size": "1GB" if job["rows"] else "10GB",
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    connection = duckdb.connect(config=config)
    connection.execute("SET allowed_paths = ?", [job["files"]])
    for statement in ("SET TimeZone = 'UTC'", *job["setup"]):
        connection.execute(statement)
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    for query in job["queries"]:
        print(json.dumps(run_query(connection, query, job["seconds"], job["rows"])), flush=True)


def run_query(connection: duckdb.DuckDBPyConnection, query: str, seconds: float, rows: int) -> Any:
    """Returns the query's number or rows, or the reason why it failed. That is in a list if the query itself is wrong."""
    interrupt = threading.Timer(seconds, connection.interrupt)
    hard_exit = threading.Timer(seconds + 2, os._exit, [1])
    interrupt.start()
    hard_exit.start()
    try:
        if [statement.type for statement in connection.extract_statements(query)] != [
            duckdb.StatementType.SELECT
        ]:
            return ["it is not a single SELECT"]
        if rows:
            result = connection.sql(query).limit(rows + 1)
            shown = result.columns[:200]
            fetched = result.project(
                ", ".join(f"left(#{n}::VARCHAR, 301)" for n in range(1, len(shown) + 1))
            ).fetchall()
            return {
                "columns": shown,
                "rows": [[value and value[:300] for value in row] for row in fetched[:rows]],
                "cut": [
                    [number for number, value in enumerate(row) if value and value[300:]]
                    for row in fetched[:rows]
                ],
                "more": len(fetched) > rows,
                "more_columns": len(result.columns) - len(shown),
            }
        row = connection.execute(query).fetchone()
        return float(row[0]) if row and row[0] is not None else "it gave no value"
    except duckdb.InterruptException:
        return f"it ran for more than {seconds:.3g} seconds"
    except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
        return [str(error).partition("\n")[0][:300]]
    except (duckdb.Error, MemoryError) as error:
        # The message may quote the table's data, which only a preview's reader may see.
        return str(error).partition("\n")[0][:300] if rows else f"it failed with {type(error).__name__}"
    except (TypeError, ValueError):
        return ["its first value is not a number"]
    finally:
        interrupt.cancel()
        hard_exit.cancel()


if __name__ == "__main__":
    main(json.load(sys.stdin))
