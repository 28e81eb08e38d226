"""Creates short-lived storage credentials that give access to some locations and to nothing else."""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

import httpx
import orjson

from lakepact_catalog.storage import aws_hosts
from lakepact_common.durations import parse_duration
from lakepact_common.errors import BadRequestError, UnavailableError
from lakepact_common.extras import require_extra
from lakepact_common.json_types import Json
from lakepact_iceberg.io import ambient_credentials

LIFETIME = "credential-lifetime"
KMS_KEY = "s3.kms-key-arn"
# These are the limits of AWS's STS. Google's credentials last as long as the token that they are made from.
MIN_LIFETIME_SECONDS = 900
MAX_LIFETIME_SECONDS = 12 * 3600
_GOOGLE_STS = "https://sts.googleapis.com/v1/token"
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
# Wildcards and variables of S3's policies, and quotes of Google's conditions. Stores differ on how to escape them.
_POLICY_SYNTAX = re.compile(r"""[*?$'"\\{}]""")

Options = Mapping[str, str]


def check_location(location: str) -> None:
    if _POLICY_SYNTAX.search(location):
        raise BadRequestError(
            f"Location {location} cannot hold any of * ? $ ' \" \\ {{ }}, as credentials are vended for it"
        )


def lifetime_seconds(options: Options) -> int:
    if LIFETIME not in options:
        return MIN_LIFETIME_SECONDS
    with suppress(ValueError):
        seconds = parse_duration(options[LIFETIME])
        if MIN_LIFETIME_SECONDS <= seconds <= MAX_LIFETIME_SECONDS:
            return int(seconds)
    raise BadRequestError(f"{LIFETIME} must be a duration from 15min to 12h")


def vend(options: Options, locations: Sequence[str], write: bool, actor: str) -> list[Json]:
    """Returns the spec's `storage-credentials`. The locations are in normal form, and on one kind of storage."""
    for location in locations:
        check_location(location)
    vendors: dict[str, Callable[..., list[dict[str, str]]]] = {"s3": _s3, "abfss": _adls, "gs": _gcs}
    configs = vendors[locations[0].partition(":")[0]](options, locations, write, actor)
    return [
        {"prefix": location, "config": config} for location, config in zip(locations, configs, strict=True)
    ]


def merged(credentials: list[Json]) -> list[Json]:
    """Lists a credential that serves several locations once, under their common prefix.

    Java refuses to refresh from a longer list. A prefix only selects a credential, and gives it no rights.
    """
    if len(credentials) < 2 or any(other["config"] != credentials[0]["config"] for other in credentials):
        return credentials
    prefixes = [credential["prefix"] for credential in credentials]
    prefix = os.path.commonprefix(prefixes)  # noqa: RUF071 - clients match prefixes as text
    return [{"prefix": prefix, "config": credentials[0]["config"]}]


def s3_policy(
    locations: Sequence[str],
    write: bool,
    partition: str = "aws",
    kms_keys: Sequence[str] = (),
    has_role: bool = True,
) -> Json:
    actions = ["s3:GetObject"]
    if write:
        actions += ["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
        if not has_role:  # only MinIO and SeaweedFS need none
            # SeaweedFS 4.18 has its own action for each step of a multipart upload, and MinIO rejects their names.
            actions.append("s3:*Upload*")
    statements: list[Json] = []
    for name, keys in _keys_by_bucket(locations).items():
        bucket = f"arn:{partition}:s3:::{name}"
        within = {"StringLike": {"s3:prefix": [f"{key}/*" for key in keys]}}
        statements += [
            {"Effect": "Allow", "Action": actions, "Resource": [f"{bucket}/{key}/*" for key in keys]},
            {"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": [bucket], "Condition": within},
            {"Effect": "Allow", "Action": ["s3:GetBucketLocation"], "Resource": [bucket]},
        ]
    if kms_keys:
        buckets = [f"arn:{partition}:s3:::{name}" for name in _keys_by_bucket(locations)]
        statements.append(_kms_statement(kms_keys, buckets, write))
    return {"Version": "2012-10-17", "Statement": statements}


def _kms_statement(keys: Sequence[str], buckets: Sequence[str], write: bool) -> Json:
    """Lets S3 use a key for the caller, so it reaches only the files that the other statements allow.

    The encryption context is the bucket if it has S3 Bucket Keys, and otherwise the object. The table's folders are
    not repeated here, because a session policy has at most 2,048 characters.
    """
    return {
        "Effect": "Allow",
        "Action": ["kms:Decrypt", "kms:GenerateDataKey"] if write else ["kms:Decrypt"],
        "Resource": list(keys),
        "Condition": {
            "StringLike": {
                "kms:ViaService": "s3.*.amazonaws.com",  # in every partition
                "kms:EncryptionContext:aws:s3:arn": [
                    arn for bucket in buckets for arn in (bucket, f"{bucket}/*")
                ],
            }
        },
    }


def _kms_keys(options: Options) -> list[str]:
    """Any key means any that the role itself may use. Other stores do not know KMS's conditions."""
    if KMS_KEY in options:
        return options[KMS_KEY].split(",")
    return ["*"] if aws_hosts.is_amazon_s3(options) else []


def aws_session(options: Options) -> Any:
    """Returns a botocore session. It has the server's own identity and settings only if the warehouse asks for them."""
    ambient_credentials.check_credentials(options)
    return _aws_session(
        ambient_credentials.uses_server_identity(options),
        *(options.get(f"s3.{key}") for key in ("access-key-id", "secret-access-key", "session-token")),
    )


@lru_cache(maxsize=32)
def _aws_session(server_identity: bool, key: str | None, secret: str | None, token: str | None) -> Any:
    import botocore.session

    session = (
        botocore.session.Session() if server_identity else ambient_credentials.isolated_botocore_session()
    )
    if key and secret:
        session.set_credentials(key, secret, token)
    return session


@lru_cache(maxsize=32)
def _sts(session: Any, region: str, endpoint: str | None) -> Any:
    from botocore.config import Config

    config = Config(
        connect_timeout=2, read_timeout=5, retries={"max_attempts": 1}, parameter_validation=False
    )
    return session.create_client("sts", region_name=region, endpoint_url=endpoint, config=config)


def _s3(options: Options, locations: Sequence[str], write: bool, actor: str) -> list[dict[str, str]]:
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.parsers import ResponseParserError

    role = options.get("s3.sts-role-arn", "")
    partition = role.split(":")[1] if role.startswith("arn:aws") else "aws"
    # Other stores serve STS at their own address. Amazon's is found from the region.
    endpoint = options.get("s3.sts-endpoint") or (
        None if aws_hosts.is_amazon_s3(options) else options["s3.endpoint"]
    )
    try:
        credentials = _sts(aws_session(options), options.get("s3.region", "us-east-1"), endpoint).assume_role(
            **({"RoleArn": role} if role else {}),
            RoleSessionName="lakepact-" + re.sub(r"[^\w+=,.@-]", "-", actor, flags=re.ASCII)[:55],
            Policy=orjson.dumps(
                s3_policy(locations, write, partition, _kms_keys(options), bool(role))
            ).decode(),
            DurationSeconds=lifetime_seconds(options),
        )["Credentials"]
    except (BotoCoreError, ClientError, ResponseParserError) as error:
        code = getattr(error, "response", {}).get("Error", {}).get("Code") or type(error).__name__
        raise UnavailableError(f"The storage's STS gave no credentials ({code})") from None
    config = {
        "s3.access-key-id": credentials["AccessKeyId"],
        "s3.secret-access-key": credentials["SecretAccessKey"],
        "s3.session-token": credentials["SessionToken"],
        "s3.session-token-expires-at-ms": str(int(credentials["Expiration"].timestamp() * 1000)),
    }
    return [config] * len(locations)


def _adls(options: Options, locations: Sequence[str], write: bool, actor: str) -> list[dict[str, str]]:
    """Creates a SAS for each directory, which needs an account with a hierarchical namespace."""
    require_extra("azure.storage.filedatalake", "azure")
    from azure.storage.filedatalake import generate_directory_sas

    if "adls.account-key" not in options:
        raise BadRequestError("Credentials for ADLS are made from adls.account-key")
    host = _bucket(locations[0]).partition("@")[2]
    account = options.get("adls.account-name", host.partition(".")[0])
    key = options["adls.account-key"]
    permission = "racwdl" if write else "rl"
    expires = time.time() + lifetime_seconds(options)
    configs = []
    for location in locations:
        container = _bucket(location).partition("@")[0]
        sas = generate_directory_sas(
            account, container, _key(location), key, permission, datetime.fromtimestamp(expires, UTC)
        )
        until = {f"adls.sas-token-expires-at-ms.{host}": str(int(expires * 1000))}
        configs.append(
            {f"adls.sas-token.{host}": sas, "adls.sas-token": sas, "adls.account-name": account, **until}
        )
    return configs


def _gcs(options: Options, locations: Sequence[str], write: bool, actor: str) -> list[dict[str, str]]:
    """Exchanges the warehouse's token for one that a Credential Access Boundary limits.

    The exchange is one POST here, because google-auth's `downscoped` cannot be given `gcs.sts-endpoint`.
    """
    rules = [_gcs_rule(bucket, keys, write) for bucket, keys in _keys_by_bucket(locations).items()]
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token_type": _ACCESS_TOKEN,
        "requested_token_type": _ACCESS_TOKEN,
        "subject_token": options.get("gcs.oauth2.token") or _service_account_token(options),
        "options": orjson.dumps({"accessBoundary": {"accessBoundaryRules": rules}}).decode(),
    }
    try:
        response = httpx.post(options.get("gcs.sts-endpoint", _GOOGLE_STS), data=form, timeout=5)
        reply = response.raise_for_status().json()
    except (httpx.HTTPError, ValueError) as error:
        raise _google_unavailable(error) from None
    expires = int((time.time() + reply.get("expires_in", MIN_LIFETIME_SECONDS)) * 1000)
    config = {"gcs.oauth2.token": reply["access_token"], "gcs.oauth2.token-expires-at": str(expires)}
    return [config] * len(locations)


def _gcs_rule(bucket_name: str, keys: Sequence[str], write: bool) -> Json:
    bucket = f"projects/_/buckets/{bucket_name}"
    listed = "api.getAttribute('storage.googleapis.com/objectListPrefix', '')"
    conditions = (
        f"resource.name.startsWith('{bucket}/objects/{key}/') || {listed}.startsWith('{key}/')"
        for key in keys
    )
    return {
        "availableResource": f"//storage.googleapis.com/{bucket}",
        "availablePermissions": [f"inRole:roles/storage.{'objectUser' if write else 'objectViewer'}"],
        "availabilityCondition": {"expression": " || ".join(conditions)},
    }


def _service_account_token(options: Options) -> str:
    from google.auth.exceptions import GoogleAuthError
    from google.auth.transport.requests import Request
    from google.oauth2.service_account import Credentials

    try:
        credentials = Credentials.from_service_account_info(  # type: ignore[no-untyped-call]
            orjson.loads(options["gcs.service-account-key"]),
            scopes=["https://www.googleapis.com/auth/cloud-platform"],
        )
    except (KeyError, ValueError, TypeError, AttributeError):
        raise BadRequestError(
            "Credentials for GCS are made from gcs.service-account-key or gcs.oauth2.token"
        ) from None
    try:
        credentials.refresh(partial(Request(), timeout=5))
    except GoogleAuthError as error:
        raise _google_unavailable(error) from None
    return str(credentials.token)


def _google_unavailable(error: Exception) -> UnavailableError:
    return UnavailableError(f"Google's token service gave no credentials ({type(error).__name__})")


def _keys_by_bucket(locations: Sequence[str]) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for location in locations:
        keys.setdefault(_bucket(location), []).append(_key(location))
    return keys


def _bucket(location: str) -> str:
    return location.split("/")[2]


def _key(location: str) -> str:
    return location.split("/", 3)[3]
