"""Runs Apache Iceberg's REST compatibility kit from its jars."""

import subprocess
import tempfile
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from tests.support import lakes
from tests.support.gateways import in_front_of
from tests.support.lakes import ok
from tests.support.rest_catalogs import reference_catalog
from tests.support.services import classpath

SUITES = ("RESTCompatibilityKitCatalogTests", "RESTCompatibilityKitViewCatalogTests")


@pytest.mark.slow
@pytest.mark.java
@pytest.mark.timeout(600)
def test_the_rest_compatibility_kit_passes(database_url, tmp_path):
    # The kit puts tables at fixed paths in /tmp, so that is its warehouse, and the default one is elsewhere.
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as data,
        lakes.in_thread(data, database_url=database_url, drop_grace=0) as lake,
    ):
        ok(lake.http.post("/management/v1/warehouses", json={"name": "kit", "location": "file:///tmp"}))
        ran, skipped = run_kit(lake, tmp_path, names_with_dot=True)
    assert (ran, len(skipped)) == (157, 10), skipped  # see docs/reference/compatibility.md


@pytest.mark.slow
@pytest.mark.java
@pytest.mark.timeout(600)
def test_the_rest_compatibility_kit_passes_through_the_gateway_to_the_reference_server(tmp_path):
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as data,
        lakes.in_thread(data) as lake,
        reference_catalog(tmp_path.as_uri()) as upstream,
    ):
        in_front_of(lake, replace(upstream, location="file:///tmp"), "kit", poll="1s")
        # The reference server joins a namespace's levels with dots.
        ran, skipped = run_kit(lake, tmp_path, names_with_dot=False)
    assert (ran, len(skipped)) == (157, 12), skipped


def run_kit(lake, folder, names_with_dot):
    """Returns how many of the kit's tests there are, and the names of those that it has skipped."""
    properties = {
        "rck.local": "false",
        "rck.requires-namespace-create": "true",
        "rck.supports-names-with-dot": str(names_with_dot).lower(),
        "uri": f"{lake.url}/catalog",
        "warehouse": "kit",
        "java.io.tmpdir": "/tmp",
    }
    java = [
        "java",
        "-XX:TieredStopAtLevel=1",
        *(f"-D{key}={value}" for key, value in properties.items()),
        "-cp",
        classpath("iceberg"),
    ]
    selected = [f"--select-class=org.apache.iceberg.rest.{suite}" for suite in SUITES]
    launcher = [
        "org.junit.platform.console.ConsoleLauncher",
        "execute",
        f"--reports-dir={folder}",
        "--details=none",
    ]
    ran = subprocess.run(
        [*java, *launcher, *selected], cwd=folder, capture_output=True, text=True, check=False
    )
    cases = list(ElementTree.parse(folder / "TEST-junit-jupiter.xml").iter("testcase"))
    failed = [
        f"{case.get('name')}: {each.text[:900]}"
        for case in cases
        for each in case
        if each.tag in ("failure", "error")
    ]
    skipped = sorted(case.get("name").partition("(")[0] for case in cases if case.find("skipped") is not None)
    assert not failed, "\n\n".join(failed)
    assert ran.returncode == 0, ran.stdout[-3000:]
    return len(cases), skipped
