"""The Compose stacks are validated, and the commands and settings in them are run without containers."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack

import botocore.session
import pyarrow as pa
import pytest
from botocore.exceptions import ClientError

from tests.support import services
from tests.support.lakes import Process, TestServer, command, ok
from tests.support.services import ROOT, TOOLS, eventually, needed

pytestmark = pytest.mark.compose

VARIABLES = {
    "PASSWORD": "0123456789abcdef0123456789abcdef",
    "ADMIN_SECRET": "a" * 24,
    "LAKEPACT_SECRET_KEY": "k",
    "LAKEPACT_WEBHOOK_ALLOW": "127.0.0.1",
}


def describe(*overlays, **variables):
    """Returns the services as Compose resolves them."""
    found = next((each for each in TOOLS.glob("compose/**/docker-compose") if each.is_file()), None)
    program = needed(found or shutil.which("docker-compose"), "Docker Compose", "compose")
    files = [f"--file={name}.yaml" for name in ("compose", *overlays)]
    config = subprocess.run(
        [program, *files, "config", "--format", "json"],
        cwd=ROOT / "compose",
        env=VARIABLES | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        check=True,
    )
    return json.loads(config.stdout)["services"]


def run_once(service):
    return command(*service["command"], **service["environment"])


def s3_client(config):
    return botocore.session.Session().create_client(
        "s3",
        region_name=config["s3.region"],
        endpoint_url=config["s3.endpoint"],
        aws_access_key_id=config["s3.access-key-id"],
        aws_secret_access_key=config["s3.secret-access-key"],
        aws_session_token=config["s3.session-token"],
    )


def assert_confined(table, other):
    """The credentials for one table open no other table's files, except as the source of a copy."""
    s3 = s3_client(table.io.properties)
    own, foreign = (each.metadata_location.removeprefix("s3://lake/") for each in (table, other))
    assert s3.get_object(Bucket="lake", Key=own)["Body"].read()
    for call in (s3.get_object, s3.put_object, s3.delete_object, s3.create_multipart_upload):
        with pytest.raises(ClientError, match="AccessDenied"):
            call(Bucket="lake", Key=foreign)
    with pytest.raises(ClientError, match="AccessDenied"):
        s3.list_objects_v2(Bucket="lake", Prefix="warehouse/")
    with pytest.raises(ClientError, match="AccessDenied"):
        s3.list_multipart_uploads(Bucket="lake")
    # The deployment guide warns of this gap. When a later SeaweedFS closes it, remove the warning.
    assert s3.copy_object(Bucket="lake", Key=f"{own}.copy", CopySource=f"lake/{foreign}")["CopyObjectResult"]


def test_one_service_builds_our_image_before_the_others_use_it():
    described = describe("nats")
    ours = {name: service for name, service in described.items() if service["image"].startswith("lakepact:")}
    assert [name for name, service in described.items() if "build" in service] == ["migrate"]
    assert len({service["image"] for service in ours.values()}) == 1
    assert ours.pop("migrate")["pull_policy"] == "build"

    def waits_for_build(name):
        return name == "migrate" or any(map(waits_for_build, described[name].get("depends_on", ())))

    assert ours
    for name, service in ours.items():
        assert (service["pull_policy"], waits_for_build(name)) == ("never", True), name


@pytest.mark.seaweedfs
def test_the_tests_run_the_release_of_seaweedfs_that_the_stack_names():
    program = needed(shutil.which(TOOLS / "seaweedfs/bin/weed"), "SeaweedFS", "seaweedfs")
    version = subprocess.run([program, "version"], capture_output=True, text=True, check=True).stdout
    assert describe("nats")["storage"]["image"].partition(":")[2] in version.split()


@pytest.mark.parametrize("has_minio_data", [False, True])
def test_seaweedfs_starts_only_if_minios_volume_holds_no_bucket(has_minio_data, tmp_path):
    storage = describe("nats")["storage"]
    mounts = {volume["target"]: volume["source"] for volume in storage["volumes"]}
    assert mounts["/minio"] == "minio"
    if has_minio_data:
        (tmp_path / "lake").mkdir()
    # `config` leaves `$$` escaped. `echo` stands for the image's own entry point.
    entrypoint = [
        word.replace("$$", "$")
        .replace("/minio/lake", str(tmp_path / "lake"))
        .replace("/entrypoint.sh", "echo")
        for word in storage["entrypoint"]
    ]
    result = subprocess.run([*entrypoint, *storage["command"]], capture_output=True, text=True, check=False)
    if has_minio_data:
        assert (result.returncode, result.stdout) == (1, "")
        assert "-f compose/minio.yaml" in result.stderr
    else:
        assert (result.returncode, result.stdout.split()) == (0, storage["command"])


def test_the_minio_overlay_needs_an_image():
    with pytest.raises(subprocess.CalledProcessError) as raised:
        describe("nats", "minio")
    assert b"MINIO_IMAGE" in raised.value.stderr


@pytest.mark.minio
def test_the_minio_overlay_serves_the_old_volume_at_the_old_address(sqlite_server):
    minio = services.Minio()
    described = describe("nats", "minio", MINIO_IMAGE="sha256:0123", MINIO_PORT=minio.port)
    storage, setup = described["storage"], described["warehouse"]
    assert (storage["image"], storage["network_mode"]) == ("sha256:0123", "host")
    assert [(volume["source"], volume["target"]) for volume in storage["volumes"]] == [("minio", "/data")]
    # Compose would wait in vain for the health of a service without a health check.
    assert "healthcheck" not in storage
    assert setup["depends_on"]["storage"]["condition"] == "service_started"

    arguments = ["data" if word == "/data" else word for word in storage["command"]]
    minio.command = [minio.command[0], *arguments, "--certs-dir", "certs"]
    minio.environment = storage["environment"]
    secret = setup["environment"]["LAKEPACT_STORAGE_PASSWORD"]
    with minio:
        words = [word.replace("env:LAKEPACT_STORAGE_PASSWORD", secret) for word in setup["command"]]
        assert command(*words, LAKEPACT_URL=sqlite_server.url).status == 0
        lake = TestServer(sqlite_server.url, "lake")
        lake.catalog.create_namespace("sales")
        rows = pa.table({"v": [1]})
        lake.catalog.create_table("sales.t", rows.schema).append(rows)
        assert list((minio.folder / "data/lake/warehouse/sales").glob("t-*/data/*.parquet"))


@pytest.mark.postgres
@pytest.mark.seaweedfs
@pytest.mark.parametrize("broker", [services.Nats, services.Kafka])
def test_the_compose_stack_accepts_a_commit_and_delivers_its_webhook(broker, receiver):
    with ExitStack() as stack:
        s3_port = services.free_port()
        described = describe(
            broker.__name__.lower(),
            POSTGRES_PORT=stack.enter_context(services.Postgres()).port,
            BROKER_PORT=stack.enter_context(broker()).port,
            S3_PORT=s3_port,
            LAKEPACT_PORT=services.free_port(),
        )
        storage = described["storage"]
        (published,) = storage["ports"]
        assert (published["host_ip"], published["published"]) == ("127.0.0.1", str(s3_port))
        assert f"-s3.port={published['target']}" in storage["command"]
        store = stack.enter_context(services.SeaweedFs(storage["command"], storage["environment"], s3_port))
        for name in ("migrate", "bootstrap") * 2:  # each `up` runs them again
            assert run_once(described[name]).status == 0
        for name, role in (("server", "serve"), ("worker", "worker")):
            process = Process(role)
            process.command = [*process.command[:3], *described[name]["command"]]
            process.environment = described[name]["environment"]
            stack.enter_context(process)
        check = [
            word.replace(":9333", f":{store.master_port}") for word in storage["healthcheck"]["test"][1:]
        ]
        eventually(lambda: subprocess.run(check, capture_output=True, check=False).returncode == 0, 90)
        setup = described["warehouse"]
        assert [run_once(setup).status for _ in range(2)] == [0, 0]

        lake = TestServer(setup["environment"]["LAKEPACT_URL"], "lake")
        assert lake.iceberg("GET", "namespaces").status_code == 401
        lake.sign_in(command("token", **setup["environment"]).out.strip())
        lake.resource(
            "Subscription", "all", events=["table.updated"], tables=["sales.t"], to=receiver.hook("all")
        )
        ok(lake.iceberg("POST", "namespaces", {"namespace": ["sales"]}))
        rows = pa.table({"v": [1]})
        table, other = (lake.catalog.create_table(name, rows.schema) for name in ("sales.t", "sales.other"))
        assert_confined(table, other)
        lake.duckdb().execute("INSERT INTO lake.sales.t VALUES (2)")
        table.refresh().append(rows)
        assert lake.duckdb().execute("SELECT sum(v) FROM lake.sales.t").fetchall() == [(3,)]
        large = pa.table({"b": [os.urandom(1 << 20) for _ in range(24)]})  # it is uploaded in parts
        (big := lake.catalog.create_table("sales.big", large.schema)).append(large)
        assert big.scan().to_arrow().num_rows == 24
        location = receiver.hears("all").json["data"]["metadata_location"]
        assert location.startswith("s3://lake/warehouse/sales/t-")
        lake.check_events()
