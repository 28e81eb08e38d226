"""What is asked of STS, against a stand-in that replies as AWS documents it."""

import json
import time
from urllib.parse import parse_qsl

import pytest

from lakepact_catalog.storage import aws_hosts, storage_options, vending
from lakepact_common.errors import BadRequestError

KEY = "arn:aws-cn:kms:cn-north-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab"
REPLY = b"""<AssumeRoleResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleResult><Credentials>
<AccessKeyId>id</AccessKeyId><SecretAccessKey>secret</SecretAccessKey><SessionToken>token</SessionToken>
<Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"""


@pytest.fixture
def assume_role(receiver):
    receiver.answers[""] = lambda _: (200, {}, REPLY)

    def request(options, write=False):
        login = {"s3.access-key-id": "key", "s3.secret-access-key": "secret", "s3.sts-endpoint": receiver.url}
        role = {"s3.sts-role-arn": "arn:aws-cn:iam::111122223333:role/lake"}
        vending.vend(login | role | options, ["s3://lake/orders"], write, "alice")
        return dict(parse_qsl(receiver.requests[-1].body.decode()))

    return request


def kms_statements(request):
    return [entry for entry in json.loads(request["Policy"])["Statement"] if "kms:Decrypt" in entry["Action"]]


@pytest.mark.parametrize(
    ("write", "actions"), [(False, ["kms:Decrypt"]), (True, ["kms:Decrypt", "kms:GenerateDataKey"])]
)
@pytest.mark.parametrize(("options", "keys"), [({}, ["*"]), ({"s3.kms-key-arn": KEY}, [KEY])])
def test_kms_rights_hold_only_through_s3_and_for_the_tables_bucket(
    assume_role, write, actions, options, keys
):
    context = ["arn:aws-cn:s3:::lake", "arn:aws-cn:s3:::lake/*"]
    condition = {
        "StringLike": {"kms:ViaService": "s3.*.amazonaws.com", "kms:EncryptionContext:aws:s3:arn": context}
    }
    assert kms_statements(assume_role(options, write)) == [
        {"Effect": "Allow", "Action": actions, "Resource": keys, "Condition": condition}
    ]


def test_another_store_gets_kms_rights_only_if_a_key_is_named(assume_role):
    store = {"s3.endpoint": "https://store.example"}
    assert kms_statements(assume_role(store)) == []
    assert len(kms_statements(assume_role(store | {"s3.kms-key-arn": KEY}))) == 1


@pytest.mark.parametrize(
    ("host", "is_amazon"),
    [
        ("s3-fips.us-east-1.amazonaws.com", True),
        ("s3.cn-north-1.amazonaws.com.cn", True),
        ("bucket.vpce-1a2b3c4d-5e6f.s3.us-east-1.vpce.amazonaws.com", True),
        ("s3-store-123.us-east-1.elb.amazonaws.com", False),
        ("ec2-192-0-2-1.compute-1.amazonaws.com", False),
        ("s3.example.com", False),
    ],
)
def test_amazon_s3_is_told_from_other_stores(host, is_amazon):
    assert aws_hosts.is_amazon_s3({"s3.endpoint": f"https://{host}"}) is is_amazon


def test_the_lifetime_applies_to_s3_and_adls(assume_role):
    assert assume_role({})["DurationSeconds"] == "900"
    assert assume_role({"credential-lifetime": "2h"})["DurationSeconds"] == "7200"
    options = {"adls.account-key": "a2V5", "credential-lifetime": "2h"}
    before = int(time.time())
    (vended,) = vending.vend(options, ["abfss://lake@account.dfs.core.windows.net/t"], False, "alice")
    expires = int(vended["config"]["adls.sas-token-expires-at-ms.account.dfs.core.windows.net"]) / 1000
    assert before <= expires - 7200 <= time.time()


@pytest.mark.parametrize(
    ("location", "name", "value", "cause"),
    [
        ("s3://lake/w", "credential-lifetime", "14min", "from 15min to 12h"),
        ("s3://lake/w", "credential-lifetime", "13h", "from 15min to 12h"),
        ("s3://lake/w", "credential-lifetime", "long", "from 15min to 12h"),
        ("gs://lake/w", "credential-lifetime", "1h", "not an option of this storage"),
        ("s3://lake/w", "s3.kms-key-arn", "alias/lake", "must be ARNs"),
        ("s3://lake/w", "s3.kms-key-arn", f"{KEY},*", "must be ARNs"),
    ],
)
def test_a_bad_option_is_refused(location, name, value, cause):
    with pytest.raises(BadRequestError, match=cause):
        storage_options.validate_and_encrypt(location, {name: value}, None)


def test_only_equal_credentials_are_merged():
    same = [{"prefix": prefix, "config": {"key": "a"}} for prefix in ("gs://one/orders", "gs://two/data")]
    assert vending.merged(same) == [{"prefix": "gs://", "config": {"key": "a"}}]
    different = [*same, {"prefix": "gs://three/data", "config": {"key": "b"}}]
    assert vending.merged(different) == different
