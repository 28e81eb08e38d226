"""Knows the host names of Amazon S3 in each of AWS's partitions."""

import re
from collections.abc import Mapping
from functools import cache
from urllib.parse import urlsplit


def s3_hosts(region: str) -> list[str]:
    """Returns the hosts that serve a region's buckets, with the FIPS, dual-stack and accelerated ones."""
    suffix = dns_suffix(region) or "amazonaws.com"
    names = [f"{service}{stack}.{region}" for service in ("s3", "s3-fips") for stack in ("", ".dualstack")]
    if suffix == "amazonaws.com":
        names += ["s3", f"s3-{region}", "s3-accelerate", "s3-accelerate.dualstack"]
    return [f"{name}.{suffix}" for name in names]


def dns_suffix(region: str) -> str | None:
    """Returns None for a name that is not of the form of an AWS region."""
    return next((suffix for pattern, suffix in _partitions() if re.match(pattern, region)), None)


def is_amazon_s3(options: Mapping[str, str]) -> bool:
    host = urlsplit(options.get("s3.endpoint", "")).hostname
    if host is None:
        return True
    # A load balancer in front of another store is in AWS's domain too.
    is_s3 = re.search(r"(^|\.)s3[.-]", host)
    return (
        bool(is_s3)
        and ".elb." not in host
        and host.endswith(tuple(f".{suffix}" for _, suffix in _partitions()))
    )


@cache
def _partitions() -> list[tuple[str, str]]:
    from botocore.loaders import Loader

    partitions = Loader().load_data("partitions")["partitions"]
    return [(partition["regionRegex"], partition["outputs"]["dnsSuffix"]) for partition in partitions]
