"""Reading settings from the environment."""

import traceback

import pytest

from lakepact_app.settings import Settings
from lakepact_common.errors import ConfigurationError

ISSUER = '{"url": "https://id.example.com", "audience": "lakepact"}'


@pytest.mark.parametrize("value", [ISSUER, f"[{ISSUER}]", f"\ufeff[{ISSUER}]"], ids=["object", "list", "bom"])
def test_issuers_are_read_as_json(monkeypatch, value):
    monkeypatch.setenv("LAKEPACT_ISSUERS", value)
    assert [issuer.url for issuer in Settings.load().issuers] == ["https://id.example.com"]


@pytest.mark.parametrize("value", ["{", '"\udcff"'], ids=["malformed", "not-utf8"])
def test_invalid_issuers_name_the_variable(monkeypatch, value):
    monkeypatch.setenv("LAKEPACT_ISSUERS", value)
    with pytest.raises(ConfigurationError, match="LAKEPACT_ISSUERS: should be JSON"):
        Settings.load()


@pytest.mark.parametrize(
    "url", ["sc://spark", "sc://[::1]:15002/", "sc://spark:443/;use_ssl=true;token=hunter2"]
)
def test_a_spark_url_is_kept_as_a_secret(monkeypatch, url):
    monkeypatch.setenv("LAKEPACT_SPARK_URL", url)
    settings = Settings.load()
    assert settings.spark_url.get_secret_value() == url
    assert url not in repr(settings)


@pytest.mark.parametrize(
    "url",
    ["spark://spark/;token=hunter2", "sc://spark/?token=hunter2", "sc://spark/;token=hunter2;session_id=1"],
)
def test_an_invalid_spark_url_is_not_quoted(monkeypatch, url):
    monkeypatch.setenv("LAKEPACT_SPARK_URL", url)
    with pytest.raises(ConfigurationError, match="LAKEPACT_SPARK_URL") as raised:
        Settings.load()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
