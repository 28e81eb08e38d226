"""Tests imports from other catalogs, backups, and the Kedro integration."""

import gzip
import os
import subprocess
import sys

import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog

from tests.integration.test_governance import view
from tests.support import lakes
from tests.support.lakes import TestServer, command, ok, violated_rules, without
from tests.support.services import Program, eventually

ROWS = pa.table({"v": [1, 2]})


def flags(properties):
    return [f"-p{key}={value}" for key, value in properties.items()]


@pytest.mark.slow
def test_an_import_of_a_thousand_tables_resumes_after_it_is_killed(sqlite_server, tmp_path):
    properties = {
        "type": "sql",
        "uri": f"sqlite:///{tmp_path}/old.db",
        "warehouse": f"file://{sqlite_server.data}/warehouse/old",
    }
    old = load_catalog("old", **properties)
    for namespace in ("a", "b.c"):
        old.create_namespace(namespace)
    tables = [
        old.create_table(f"{('a', 'b.c')[number % 2]}.t{number}", ROWS.schema) for number in range(1000)
    ]
    old.create_table("a.elsewhere", ROWS.schema, f"file://{tmp_path}/elsewhere")
    tables[0].append(ROWS)
    arguments = ["import", "old", *flags(properties)]
    dry = sqlite_server.cli(*arguments, "--dry-run", "-n", "a", "--json")
    assert (dry.json["counts"], sqlite_server.events()) == ({"created": 500, "failed": 1}, [])
    with subprocess.Popen(
        [sys.executable, "-m", "lakepact", *arguments], env=os.environ | {"LAKEPACT_URL": sqlite_server.url}
    ) as first:
        eventually(lambda: sqlite_server.status()["head"] > 500, 120)
        first.kill()
    assert len(sqlite_server.events("table.created")) < 1000
    again = sqlite_server.cli(*arguments)
    assert (again.status, len(sqlite_server.events("table.created"))) == (1, 1000)
    assert again.err.startswith("failed: table a.elsewhere. ")
    assert "outside the warehouse" in again.err
    for number in (0, 2):
        tables[number].append(ROWS)
    for number in (2, 4):
        sqlite_server.catalog.load_table(f"a.t{number}").append(ROWS)
    later = sqlite_server.cli(*arguments, "-n", "a", "--json").json
    assert later["counts"] == {"updated": 1, "unchanged": 498, "failed": 2}
    assert [
        len(sqlite_server.catalog.load_table(f"a.t{number}").scan().to_arrow()) for number in (0, 2, 4)
    ] == [
        4,
        2,
        2,
    ]


def test_tables_are_imported_from_glue(sqlite_server, minio):
    glue = Program()
    glue.command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", glue.port]
    assert (
        sqlite_server.cli(
            "warehouse",
            "create",
            "s3",
            "--location",
            "s3://lake/glue",
            *(f"-o{k}={v}" for k, v in minio.options.items()),
        ).status
        == 0
    )
    with glue:
        properties = {
            "type": "glue",
            "glue.endpoint": f"http://127.0.0.1:{glue.port}",
            "glue.region": "us-east-1",
        }
        properties |= {
            "glue.access-key-id": "test",
            "glue.secret-access-key": "test",
            "warehouse": "s3://lake/glue",
            **minio.options,
        }
        (old := load_catalog("glue", **properties)).create_namespace("sales")
        old.create_table("sales.orders", ROWS.schema).append(ROWS)
        assert (
            sqlite_server.cli("import", "glue", "-w", "s3", *flags(properties)).out
            == "1 created, 0 updated, 0 unchanged, 0 failed.\n"
        )
    assert (
        TestServer(sqlite_server.url, "s3")
        .pyiceberg(**minio.keys)
        .load_table("sales.orders")
        .scan()
        .to_arrow()
        == ROWS
    )


def test_tables_and_views_are_imported_from_a_rest_catalog(sqlite_server, tmp_path):
    with lakes.in_thread(tmp_path / "old") as old:
        old.create("a.b.orders")
        view(old, "a.v", "SELECT 1")
        ok(
            sqlite_server.http.post(
                "/management/v1/warehouses", json={"name": "w", "location": f"{old.data}/warehouse"}
            )
        )
        arguments = ["import", "old", "-w", "w", *flags({"type": "rest", "uri": f"{old.url}/catalog"})]
        assert sqlite_server.cli(*arguments).out.startswith("2 created")
        version = ok(old.iceberg("GET", old.path("a.v", "views")))["metadata"]["versions"][0]
        version |= {
            "timestamp-ms": 2,
            "representations": [{"type": "sql", "sql": "SELECT 2", "dialect": "spark"}],
        }
        updates = [
            {"action": "add-view-version", "view-version": version},
            {"action": "set-current-view-version", "view-version-id": -1},
        ]
        ok(old.iceberg("POST", old.path("a.v", "views"), {"updates": updates}))
        assert sqlite_server.cli(*arguments).out.startswith("0 created, 1 updated, 1 unchanged")
    assert "SELECT 2" in TestServer(sqlite_server.url, "w").iceberg("GET", old.path("a.v", "views")).text


def test_a_backup_moves_a_catalog_to_postgres_and_back(postgres, tmp_path, receiver):
    urls, key = (
        [f"sqlite:///{tmp_path}/one.db", postgres.database(), f"sqlite:///{tmp_path}/two.db"],
        "the key",
    )
    with lakes.in_thread(tmp_path, database_url=urls[0], secret_key=key) as lake:
        assert lake.cli("warehouse", "update", "default", "-o", f"extra-locations={tmp_path}/far").status == 0
        lake.create("a.b.c.orders", location=f"file://{tmp_path}/far/orders")
        lake.apply(table="a.b.c.orders")
        lake.resource("Subscription", "all", events=["table.updated"], to=receiver.hook("all"))
        events = lake.events()

    def backup(verb, file, url, key=key):
        return command(
            "backup",
            verb,
            tmp_path / file,
            "--data",
            tmp_path,
            LAKEPACT_DATABASE_URL=url,
            LAKEPACT_SECRET_KEY=key,
        )

    for number, url in enumerate(urls[1:]):
        assert [backup("create", f"{number}.gz", urls[number]).status for _ in "12"] == [0, 1]
        (tmp_path / "cut.gz").write_bytes(
            gzip.compress(
                b"".join(gzip.decompress((tmp_path / f"{number}.gz").read_bytes()).splitlines(True)[:-1])
            )
        )
        assert "not a whole" in backup("load", "cut.gz", url).err
        assert "LAKEPACT_SECRET_KEY" in backup("load", f"{number}.gz", url, "another").err
        assert [backup("load", f"{number}.gz", url).status for _ in "12"] == [0, 1]
        with lakes.in_thread(tmp_path, database_url=url, secret_key=key) as lake:
            assert lake.events() == events
            assert violated_rules(lake.commit(without("amount"), "a.b.c.orders")) == ["column-dropped"]
            lake.write("a.b.c.orders")
            receiver.hears("all", times=number + 1)
            eventually(
                lambda: not ok(lake.manage("GET", "deliveries", params={"state": "pending"}))["deliveries"]
            )
            events = lake.events()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_kedro_run_repeated_by_id_produces_the_same_output(sqlite_server, tmp_path):
    files = {
        "pyproject.toml": "[tool.kedro]\npackage_name = 'shop'\nproject_name = 'shop'\n"
        "kedro_init_version = '1.0.0'\nsource_dir = '.'",
        "shop/__init__.py": "",
        "shop/settings.py": "from lakepact.kedro import LakepactHook\nHOOKS = (LakepactHook(),)",
        "shop/pipeline_registry.py": """
from kedro.pipeline import Node, Pipeline
def scale(orders, extra, factor):
    return orders.assign(w=orders.v * factor + len(extra))
def register_pipelines():
    copies = Node(lambda rows: [rows] * 3, "scaled", ["log", "latest", "draft"], name="copy")
    return {"__default__": Pipeline([Node(scale, ["orders", "extra", "params:factor"], "scaled"), copies])}
""",
        "conf/local/.keep": "",
        "conf/base/parameters.yml": "factor: 10",
        "conf/base/catalog.yml": "\n".join(
            f"{name}: {{type: lakepact.kedro.IcebergDataset, table: sales.{name}{more}}}"
            for name, more in {
                "orders": "",
                "extra": ", branch: audit",
                "scaled": "",
                "log": ", mode: append",
                "latest": ", mode: upsert, join_cols: [v]",
                "draft": ", branch: wip",
            }.items()
        ),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    git = "git init -q && git add shop && git -c user.name=t -c user.email=t@example.com commit -qm x"
    subprocess.run(git, shell=True, cwd=tmp_path, check=True)
    (catalog := sqlite_server.catalog).create_namespace("sales")
    orders, extra = (catalog.create_table(f"sales.{name}", ROWS.schema) for name in ("orders", "extra"))
    for each in (orders, extra):
        each.append(ROWS)
    extra.manage_snapshots().create_branch(extra.current_snapshot().snapshot_id, "audit").commit()
    extra.append(ROWS.slice(1), branch="audit")

    def run(**environment):
        environment = os.environ | {"LAKEPACT_URL": sqlite_server.url, **environment}
        ran = subprocess.run(
            [sys.executable, "-m", "kedro", "run"],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert ran.returncode == 0, (ran.stdout + ran.stderr)[-3000:]
        return sorted(catalog.load_table("sales.scaled").scan().to_arrow()["w"].to_pylist())

    assert run() == [13, 23]
    (record,) = sqlite_server.cli("run", "list", "--json").json
    assert (record["status"], record["parameters"], len(record["git_commit"])) == (
        "succeeded",
        {"params:factor": 10},
        40,
    )
    assert [len(record[key]) for key in ("inputs", "outputs")] == [2, 4]
    orders.refresh().append(pa.table({"v": [3]}))
    extra.refresh().append(ROWS, branch="audit")
    (tmp_path / "conf/base/parameters.yml").write_text("factor: 100")
    assert run() == [105, 205, 305]
    assert run(LAKEPACT_RUN_ID=record["id"]) == [13, 23]
    log, latest, draft = (catalog.load_table(f"sales.{name}") for name in ("log", "latest", "draft"))
    assert [len(each.to_arrow()) for each in (log.scan(), draft.scan(), draft.scan().use_ref("wip"))] == [
        7,
        0,
        2,
    ]
    assert sorted(latest.scan().to_arrow()["w"].to_pylist()) == [13, 23, 305]
