import asyncio
import base64
import os
from urllib.parse import parse_qsl, urlsplit

import pytest
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth

from lakepact_common.errors import ConfigurationError
from lakepact_events.brokers import kafka, kafka_tokens
from lakepact_events.brokers.base import BrokerUrl
from lakepact_events.brokers.kafka_tokens import KafkaTokenError, TokenProvider
from lakepact_workers.runtime import faust_agent

MSK = "kafka://b-1.lake.abc123.c2.kafka.eu-west-1.amazonaws.com:9098?sasl=aws_msk_iam"
OAUTH = "kafka://id:hunter2@host?sasl=OAUTHBEARER"
AWS_CREDENTIAL_SOURCES = (
    "AWS_ACCESS",
    "AWS_SECRET",
    "AWS_SESSION",
    "AWS_PROFILE",
    "AWS_WEB",
    "AWS_CONTAINER",
)


@pytest.fixture(autouse=True)
def _no_shared_tokens(monkeypatch, tmp_path):
    kafka_tokens.provider.cache_clear()
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    for name in [name for name in os.environ if name.startswith(AWS_CREDENTIAL_SOURCES)]:
        monkeypatch.delenv(name)


def provider_for(url):
    return kafka.client_settings(BrokerUrl.parse(url))["sasl_oauth_token_provider"]


def token(provider):
    return asyncio.run(provider.token())


def test_a_token_is_renewed_after_half_its_life_and_outlasts_an_outage():
    now = 0
    tokens = ["first", "second"]

    def fetch():
        if not tokens:
            raise KafkaTokenError("down")
        return tokens.pop(0), 100

    provider = TokenProvider(fetch, {}, lambda: now)
    for now, expected in ((0, "first"), (49, "first"), (50, "second"), (149, "second")):
        assert token(provider) == expected, now
    now = 150
    with pytest.raises(KafkaTokenError):
        token(provider)


def test_clients_share_one_token_that_is_requested_with_the_scope_and_audience(receiver):
    receiver.answers["token"] = lambda _: (200, {}, b'{"access_token": "abc", "expires_in": "600"}')
    url = f"{OAUTH}&token_url={receiver.url}/token&scope=a+b&audience=kafka&extensions=logicalCluster:lkc-1"
    assert [token(provider_for(url)) for _ in range(2)] == ["abc", "abc"]
    (request,) = receiver.requests
    form = {"grant_type": "client_credentials", "scope": "a b", "audience": "kafka"}
    assert dict(parse_qsl(request.body.decode())) == form
    assert provider_for(url).extensions() == {"logicalCluster": "lkc-1"}
    assert "hunter2" not in repr(BrokerUrl.parse(url))


@pytest.mark.parametrize("body", [b"<html>", b"[]", b"{}"])
def test_a_malformed_reply_is_an_error_that_aiokafka_retries(receiver, body):
    receiver.answers["token"] = lambda _: (200, {}, body)
    with pytest.raises(KafkaTokenError, match="token_url gave no token"):
        token(provider_for(f"{OAUTH}&token_url={receiver.url}/token"))


def test_a_token_file_is_read_for_each_connection(tmp_path):
    provider = provider_for(f"kafka://host?sasl=OAUTHBEARER&token_file={tmp_path}/token")
    with pytest.raises(KafkaTokenError, match="token_file cannot be read"):
        token(provider)
    for text in ("first", "second"):
        (tmp_path / "token").write_text(f"{text}\n")
        assert token(provider) == text


@pytest.mark.parametrize(("option", "region"), [("", "eu-west-1"), ("&region=us-east-2", "us-east-2")])
def test_an_msk_token_is_a_connect_request_signed_with_the_process_credentials(monkeypatch, option, region):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    signed = urlsplit(base64.urlsafe_b64decode(token(provider_for(MSK + option)) + "==").decode())
    query = dict(parse_qsl(signed.query))
    assert (signed.netloc, query["Action"]) == (f"kafka.{region}.amazonaws.com", "kafka-cluster:Connect")
    signature = query.pop("X-Amz-Signature")
    del query["User-Agent"]  # it is added after signing
    request = AWSRequest("GET", f"https://{signed.netloc}/", params=query)
    request.context["timestamp"] = query["X-Amz-Date"]
    signer = SigV4QueryAuth(Credentials("key", "secret"), "kafka-cluster", region)
    assert (
        signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        == signature
    )


def test_msk_without_aws_credentials_says_so():
    with pytest.raises(KafkaTokenError, match="no AWS credentials"):
        token(provider_for(MSK))


def test_every_client_of_msk_uses_tls_and_the_same_tokens():
    url = BrokerUrl.parse(MSK)
    for settings in (kafka.client_settings(url), credentials_to_aiokafka_auth(faust_agent._credentials(url))):
        assert (settings["security_protocol"], settings["sasl_mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
        assert settings["ssl_context"].check_hostname
        assert settings["sasl_oauth_token_provider"] is provider_for(MSK)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (OAUTH, "needs either"),
        (f"{OAUTH}&token_url=http://id.example", "must start with https"),
        (f"{OAUTH}&token_url=https://id.example&token_file=token", "token_file does not go with token_url"),
        (f"{OAUTH}&token_url=https://id.example&extensions=auth:x", "extensions should look like"),
        (f"{OAUTH}&token_url=https://id.example&extensions=a:b%01c", "extensions should look like"),
        ("kafka://id:hunter2@host?token_url=https://id.example", "without sasl=OAUTHBEARER"),
        ("kafka://id:hunter2@host?sasl=AWS_MSK_IAM&region=eu-west-1", "takes no user"),
        (f"{MSK}&tls=false", "always uses TLS"),
        ("kafka://host?sasl=AWS_MSK_IAM", "needs a region"),
    ],
)
def test_a_login_that_cannot_work_is_refused_without_its_secret(url, cause):
    with pytest.raises(ConfigurationError, match=cause) as raised:
        BrokerUrl.parse(url)
    assert "hunter2" not in str(raised.value)
