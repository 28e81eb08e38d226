"""Validates a warehouse's storage options, and encrypts the secret ones."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from lakepact_catalog.model.warehouse_roots import EXTRA_LOCATIONS, normalize_option
from lakepact_catalog.storage import vending
from lakepact_common.encryption import SecretCipher
from lakepact_common.errors import BadRequestError
from lakepact_iceberg.io import locations, stores

_KMS_KEY_ARN = re.compile(r"arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+")


def validate_and_encrypt(location: str, options: Mapping[str, str], cipher: SecretCipher) -> dict[str, str]:
    family = stores.FAMILIES[locations.normalize(location).partition(":")[0]]
    for name, value in options.items():
        _validate(family, name, value)
    if stores.HDFS_NAMENODES in options:
        _validate_namenodes(location, options[stores.HDFS_NAMENODES])
    if EXTRA_LOCATIONS in options:
        options = {**options, EXTRA_LOCATIONS: normalize_option(location, options[EXTRA_LOCATIONS])}
    return {
        name: cipher.encrypt_or_reference(value) if name in stores.SECRET else value
        for name, value in options.items()
    }


def decrypt(options: Mapping[str, str], cipher: SecretCipher) -> dict[str, str]:
    return {
        name: cipher.decrypt(value) if name in stores.SECRET else value for name, value in options.items()
    }


def is_endpoint(name: str) -> bool:
    return name.endswith(("endpoint", "host"))


def _validate(family: str, name: str, value: str) -> None:
    allowed = [
        option for option in (*stores.PUBLIC, *stores.SECRET, *stores.OTHER) if option.startswith(family)
    ]
    if family != "file.":
        allowed.append(stores.OWN_IDENTITY)
    if family not in ("file.", "hdfs."):
        allowed.append("delegation")
    if family in ("s3.", "adls."):
        allowed.append(vending.LIFETIME)
    allowed += ["region", EXTRA_LOCATIONS]
    if name not in allowed:
        raise BadRequestError(
            f"{name[:100]!r} is not an option of this storage. It takes: {', '.join(allowed)}"
        )
    if not value or not (value.isprintable() or name == "gcs.service-account-key"):
        raise BadRequestError(f"{name} is empty or holds control characters")
    delegations = ("credentials", "signing") if family == "s3." else ("credentials",)
    if name == "delegation" and value not in delegations:
        raise BadRequestError("delegation must be credentials or, on S3, signing")
    if name == vending.LIFETIME:
        vending.lifetime_seconds({name: value})
    if name == vending.KMS_KEY and not all(map(_KMS_KEY_ARN.fullmatch, value.split(","))):
        raise BadRequestError(
            f"{name} must be ARNs like arn:aws:kms:REGION:ACCOUNT:key/ID, separated by commas. An alias does not work"
        )
    if is_endpoint(name) and not is_plain_url(value):
        raise BadRequestError(f"{name} must be an http:// or https:// URL, with no password or query in it")


def _validate_namenodes(location: str, value: str) -> None:
    if not all(":" in address and locations.is_hdfs_authority(address) for address in value.split(",")):
        raise BadRequestError(
            f"{stores.HDFS_NAMENODES} must be addresses like HOST:PORT, separated by commas"
        )
    if ":" in locations.normalize(location).split("/")[2]:
        raise BadRequestError(
            f"{stores.HDFS_NAMENODES} is for a location that names a name service, and so has no port"
        )


def is_plain_url(value: str) -> bool:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", value, re.ASCII):
        return False
    try:
        return urlsplit(value).port != 0
    except ValueError:
        return False
