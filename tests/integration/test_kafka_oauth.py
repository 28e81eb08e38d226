"""The relay, a subscriber and Faust sign in to a real Kafka with short-lived tokens from a real provider."""

import asyncio
import time
import uuid

import pytest

from lakepact_catalog.auth.tokens import unverified_parts
from lakepact_events.brokers import kafka_tokens
from lakepact_events.brokers.base import BrokerUrl
from lakepact_workers.runtime import consumers
from tests.support import lakes
from tests.support.brokers import OAuthKafka
from tests.support.followers import Follower
from tests.support.services import eventually
from tests.support.workers import worker_in_thread

pytestmark = [pytest.mark.xdist_group("kafka-oauth"), pytest.mark.kafka, pytest.mark.slow]


@pytest.fixture(scope="module")
def broker(certificates, provider):
    with OAuthKafka(certificates / "server.pem", provider) as running:
        yield running


@pytest.fixture
def url(broker, certificates):
    def with_login(login, options):
        common = f"sasl=OAUTHBEARER&ca_file={certificates}/ca.pem&topic=test.{uuid.uuid4().hex}&partitions=1"
        return f"kafka://{login}127.0.0.1:{broker.secure_port}?{common}&{options}"

    return with_login


def test_every_client_keeps_working_after_its_token_has_expired(
    url, provider, receiver, tmp_path, monkeypatch
):
    monkeypatch.setattr(consumers, "BROKER_GRACE_SECONDS", 3600)  # so that only Faust can deliver
    address = url("kafka:p%40ss%2Fword+1@", f"token_url={provider.url}/token")
    with (
        lakes.in_thread(tmp_path, workers=False, broker_url=address) as lake,
        worker_in_thread(lake, address),
        Follower(address, group="etl") as follower,
    ):
        lake.create()
        lake.resource("Subscription", "all", events=["table.updated"], to=receiver.hook("all"))
        lake.write()
        receiver.hears("all", seconds=120)
        follower.gets(lake.events())
        newest = asyncio.run(kafka_tokens.provider(BrokerUrl.parse(address).token_login).token())
        eventually(lambda: time.time() > unverified_parts(newest)[1]["exp"] + 1)
        lake.write()
        receiver.hears("all", times=2, seconds=120)
        follower.gets(lake.events())
        assert [event.id for event in follower.events] == [event["id"] for event in lake.events()]


def test_a_wrong_secret_is_reported(url, provider, tmp_path):
    address = url("kafka:hunter2@", f"token_url={provider.url}/token")
    with lakes.in_thread(tmp_path, workers=False, broker_url=address) as lake:
        lake.create()
        problem = eventually(lambda: lake.status()["broker_problem"])
        assert "token_url gave no token (HTTP 401)" in problem
        assert "hunter2" not in problem


def test_a_refused_token_is_reported_until_its_file_is_replaced(url, provider, tmp_path):
    file = tmp_path / "token"
    file.write_text(provider.token("alice", resource="urn:other"))
    with lakes.in_thread(tmp_path, workers=False, broker_url=url("", f"token_file={file}")) as lake:
        lake.create()
        assert "refuses the token" in eventually(lambda: lake.status()["broker_problem"], 60)
        assert lake.status()["backlog"]
        file.write_text(provider.token("alice"))
        eventually(lambda: lake.status()["backlog"] == 0, 60)


def test_open_clients_recover_from_a_time_without_a_valid_token(url, provider, tmp_path):
    file = tmp_path / "token"
    address = url("", f"token_file={file}")

    def issue(seconds):
        expires = int(time.time()) + seconds
        (tmp_path / "next").write_text(provider.signed("alice", exp=expires, iat=int(time.time())))
        (tmp_path / "next").replace(file)
        return expires

    with lakes.in_thread(tmp_path, workers=False, broker_url=address) as lake, Follower(address) as follower:
        lake.create()
        eventually(lambda: issue(5) and len(follower.events) == len(lake.events()), 90)
        expires = issue(5)
        eventually(lambda: time.time() > expires + 1)
        lake.write()
        eventually(lambda: lake.status()["broker_problem"], 90)
        issue(600)
        follower.gets(lake.events())
