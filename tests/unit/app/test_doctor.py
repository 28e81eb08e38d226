"""The doctor's checks that need no service."""

import sys

from lakepact_app import doctor
from lakepact_app.settings import Settings


def test_spark_is_checked_only_if_it_is_configured(tmp_path):
    checks = {finding.check for finding in doctor.examine(Settings.load(data=tmp_path))}
    assert ("database" in checks, "spark" in checks) == (True, False)


def test_a_missing_spark_extra_fails_only_the_spark_check(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    findings = doctor.examine(Settings.load(data=tmp_path, spark_url="sc://localhost"))
    failed = {finding.check: finding.detail for finding in findings if not finding.ok}
    assert failed == {"spark": "This needs the spark extra: pip install 'lakepact[spark]'"}
