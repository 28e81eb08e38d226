"""Iceberg's Java library refreshes the vended credentials of a table that has two folders."""

import subprocess
import uuid
from pathlib import Path

import pyspark
import pytest

from tests.support.lakes import TestServer, ok
from tests.support.services import classpath

pytestmark = pytest.mark.java

# Without credentials in its properties, the provider does at once what it otherwise does when they expire.
PROGRAM = """
import java.util.Map;
import org.apache.iceberg.aws.s3.VendedCredentialsProvider;

public class Refresh {
  public static void main(String[] arguments) {
    try (var provider = VendedCredentialsProvider.create(Map.of("uri", arguments[0], "credentials.uri", arguments[1]))) {
      System.out.println(provider.resolveCredentials().accessKeyId());
    }
    System.exit(0);
  }
}
"""


def test_java_refreshes_the_credentials_of_a_table_with_two_folders(idle_server, minio, tmp_path):
    home = f"s3://lake/{uuid.uuid4().hex}"
    body = {"name": "lake", "location": home, "options": minio.options | {"delegation": "credentials"}}
    ok(idle_server.http.post("/management/v1/warehouses", json=body))
    lake = TestServer(idle_server.url, "lake")
    lake.create(properties={"write.data.path": f"{home}/elsewhere"})
    loaded = lake.load()
    assert len(loaded["storage-credentials"]) == 2
    (tmp_path / "Refresh.java").write_text(PROGRAM)
    jars = f"{classpath('spark')}:{Path(pyspark.__file__).with_name('jars') / '*'}"
    route = loaded["config"]["client.refresh-credentials-endpoint"]
    java = subprocess.run(
        ["java", "-cp", jars, tmp_path / "Refresh.java", f"{lake.url}/catalog", route],
        capture_output=True,
        text=True,
        check=False,
    )
    assert java.stdout.splitlines()[-1:] == [loaded["config"]["s3.access-key-id"]], java.stderr[-3000:]
