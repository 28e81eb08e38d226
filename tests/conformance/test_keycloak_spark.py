"""A real Keycloak signs in Spark, configured as in docs/guides/enable-authentication.md."""

import json
import os
import subprocess
import sys

import pytest

from lakepact_catalog.auth.oidc import LEEWAY_SECONDS
from tests.support import keycloak as realm
from tests.support.docs import snippet
from tests.support.services import classpath

pytestmark = [pytest.mark.timeout(900), pytest.mark.java]

TOKEN_SECONDS = 20
# It has a process of its own, because another module's session may have fixed this one's class path.
JOB = """
import json, sys, time
from pyspark.sql import SparkSession

spark = SparkSession.builder.master("local[1]").config(map=json.loads(sys.argv[1])).getOrCreate()
spark.sql("CREATE TABLE lake.sales.orders (id bigint)")
spark.sql("INSERT INTO lake.sales.orders VALUES (1)")
time.sleep(float(sys.argv[2]))
spark.sql("INSERT INTO lake.sales.orders VALUES (2)")
print(sorted(row.id for row in spark.table("lake.sales.orders").collect()))
"""


@pytest.fixture
def keycloak():
    with realm.Keycloak(TOKEN_SECONDS) as running:
        yield running


def test_spark_writes_as_a_service_account_and_outlives_its_first_token(keycloak, tmp_path):
    with realm.secured(tmp_path / "data", keycloak) as root:
        root.catalog.create_namespace("sales")
        root.grant("create", "namespace:sales", "group:analysts")
        lines = snippet("docs/guides/connect-an-engine.md", "Spark", root) + keycloak.documented(root)[2]
        config = dict(line.split("=", 1) for line in lines.splitlines()) | {
            "spark.sql.catalog.lake.warehouse": "default",
            "spark.driver.extraClassPath": classpath("spark"),
            "spark.ui.enabled": "false",
        }
        job = subprocess.run(
            [sys.executable, "-c", JOB, json.dumps(config), str(TOKEN_SECONDS + LEEWAY_SECONDS + 1)],
            env=os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )
        assert job.stdout.splitlines()[-1:] == ["[1, 2]"], job.stderr[-4000:]
        assert {event["data"]["actor"] for event in root.events("table.*")} == {"service-account-spark"}
