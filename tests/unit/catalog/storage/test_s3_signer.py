import pytest

from lakepact_catalog.storage.s3_signer import SignRequest, sign
from lakepact_common.errors import AccessDeniedError

KEYS = {"s3.access-key-id": "key", "s3.secret-access-key": "secret"}


def authorization(uri, region, options):
    request = SignRequest(region=region, uri=uri, method="GET", headers={})
    return sign(request, KEYS | options, ["s3://lake/orders"])["headers"]["Authorization"][0]


@pytest.mark.parametrize(
    ("region", "host"),
    [
        ("eu-west-1", "s3.eu-west-1.amazonaws.com"),
        ("eu-west-1", "s3.amazonaws.com"),
        ("eu-west-1", "s3-eu-west-1.amazonaws.com"),
        ("eu-west-1", "s3.dualstack.eu-west-1.amazonaws.com"),
        ("eu-west-1", "s3-accelerate.dualstack.amazonaws.com"),
        ("us-east-2", "s3-fips.us-east-2.amazonaws.com"),
        ("us-gov-west-1", "s3-fips.dualstack.us-gov-west-1.amazonaws.com"),
        ("cn-north-1", "s3.cn-north-1.amazonaws.com.cn"),
        ("cn-northwest-1", "s3.dualstack.cn-northwest-1.amazonaws.com.cn"),
        ("eusc-de-east-1", "s3.eusc-de-east-1.amazonaws.eu"),
    ],
)
@pytest.mark.parametrize("uri", ["https://lake.{}/orders/file", "https://{}/lake/orders/file"])
def test_each_of_amazons_hosts_is_signed_for(region, host, uri):
    for options in ({"s3.region": region}, {}):
        assert f"/{region}/s3/aws4_request" in authorization(uri.format(host), region, options)


@pytest.mark.parametrize(
    ("host", "region", "options"),
    [
        ("lake.s3.cn-north-1.amazonaws.com.cn", "cn-north-1", {"s3.region": "us-east-1"}),
        ("lake.s3.amazonaws.com", "cn-north-1", {"s3.region": "cn-north-1"}),
        ("lake.s3-fips.us-east-1.amazonaws.com.example.com", "us-east-1", {}),
        ("other.s3-fips.us-east-1.amazonaws.com", "us-east-1", {}),
        ("lake.other.s3.dualstack.us-east-1.amazonaws.com", "us-east-1", {}),
        ("lake.s3.s3.amazonaws.com", "s3", {}),  # the bucket `lake.s3`
        ("lake.s3-control.us-east-1.amazonaws.com", "us-east-1", {}),
        ("lake.s3-fips.us-east-1.amazonaws.com", "us-east-1", {"s3.endpoint": "https://store.example"}),
    ],
)
def test_other_hosts_are_refused(host, region, options):
    with pytest.raises(AccessDeniedError):
        authorization(f"https://{host}/orders/file", region, options)
