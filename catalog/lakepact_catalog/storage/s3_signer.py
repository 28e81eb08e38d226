"""Signs an S3 request if it stays within a table's locations."""

import re
from collections.abc import Collection, Mapping
from typing import Literal
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import httpx
from pydantic import BaseModel, Field

from lakepact_catalog.storage import aws_hosts, vending
from lakepact_common.errors import AccessDeniedError, BadRequestError, UnavailableError
from lakepact_common.json_types import Json
from lakepact_iceberg.io import locations

_OBJECT_PARAMETERS = {"x-id", "uploads", "uploadId", "partNumber", "max-parts", "part-number-marker"}
_LIST_PARAMETERS = {
    "x-id",
    "list-type",
    "prefix",
    "delimiter",
    "encoding-type",
    "max-keys",
    "continuation-token",
}
_LIST_PARAMETERS |= {"start-after", "fetch-owner"}
# Any other x-amz header could do more than read or write a file: copy another, publish it, or lock it.
_ALLOWED_HEADERS = re.compile(
    "x-amz-(content-sha256|date|te|trailer|decoded-content-length|user-agent|storage-class|tagging"
    "|checksum-.*|sdk-checksum-algorithm|meta-.*|server-side-encryption.*)"
)


class SignRequest(BaseModel):
    region: str = Field(pattern="^[a-z0-9-]{0,60}$")
    uri: str = Field(max_length=10_000)
    method: Literal["GET", "HEAD", "PUT", "POST", "DELETE"]
    headers: dict[str, list[str]] = Field(max_length=100)

    @property
    def writes(self) -> bool:
        return self.method not in ("GET", "HEAD")


def sign(request: SignRequest, options: Mapping[str, str], table_locations: Collection[str]) -> Json:
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest

    buckets = sorted({location.split("/")[2] for location in table_locations})
    headers = {name.lower(): ",".join(values) for name, values in request.headers.items()}
    for name in headers:
        if name.startswith("x-amz-") and not _ALLOWED_HEADERS.fullmatch(name):
            raise AccessDeniedError(f"A request with the header {name[:100]} is not signed", buckets[0])
    if not any(_stays_within(request, bucket, options, table_locations) for bucket in buckets):
        raise AccessDeniedError(
            "The request is not for a file within the table's locations, so it is not signed", buckets[0]
        )

    class Signer(S3SigV4Auth):  # type: ignore[misc]
        def payload(self, _: object) -> str:
            return "UNSIGNED-PAYLOAD"

    signed_headers = {
        name: value for name, value in headers.items() if name.startswith("x-amz-") and name != "x-amz-date"
    }
    outgoing = AWSRequest(request.method, request.uri, signed_headers)
    credentials = vending.aws_session(options).get_credentials().get_frozen_credentials()
    Signer(credentials, "s3", options.get("s3.region") or request.region).add_auth(outgoing)
    # Return only new or changed headers: PyIceberg appends them to its own, while Java replaces them by name.
    added = {name: [value] for name, value in outgoing.headers.items() if headers.get(name.lower()) != value}
    return {"uri": request.uri, "headers": added}


def uses_scoped_credentials(options: Mapping[str, str]) -> bool:
    """Returns whether requests are signed with credentials that are themselves limited to the table."""
    return not options.keys().isdisjoint(("s3.sts-endpoint", "s3.sts-role-arn"))


def takes_unsigned_headers(options: Mapping[str, str], file: str) -> bool:
    """Tests whether the storage obeys an unsigned x-amz header.

    S3 refuses such a header. MinIO obeys it, so a signed PUT can be turned into a copy of any file.
    """
    if "s3.endpoint" not in options:
        return False
    _, _, bucket, key = file.split("/", 3)
    endpoint = options["s3.endpoint"].rstrip("/")
    path = quote(f"/{bucket}/{key}")
    in_host = options.get("s3.path-style-access", "true") != "true"
    uri = f"{endpoint.replace('://', f'://{bucket}.')}/{quote(key)}" if in_host else endpoint + path
    request = SignRequest(region="us-east-1", uri=f"{uri}-copy", method="PUT", headers={})
    headers = {
        name: value for name, (value,) in sign(request, options, [f"s3://{bucket}"])["headers"].items()
    }
    try:
        return (
            "CopyObjectResult" in httpx.put(request.uri, headers=headers | {"x-amz-copy-source": path}).text
        )
    except httpx.HTTPError as error:
        raise UnavailableError(f"The storage does not respond ({type(error).__name__})") from None


def _stays_within(
    request: SignRequest, bucket: str, options: Mapping[str, str], table_locations: Collection[str]
) -> bool:
    try:
        return _is_within(f"s3://{bucket}/{_requested_key(request, bucket, options)}", table_locations)
    except (ValueError, BadRequestError):
        return False


def _requested_key(request: SignRequest, bucket: str, options: Mapping[str, str]) -> str:
    """Returns the object key that a request addresses, or a sample key under the prefix that it lists."""
    url = urlsplit(request.uri)
    pairs = parse_qsl(url.query, keep_blank_values=True)
    query = dict(pairs)
    # The region becomes part of a host name, so a client's must not be able to name another bucket.
    region = options.get("s3.region") or (
        request.region if aws_hosts.dns_suffix(request.region) else "us-east-1"
    )
    key = _key_from_url(url.netloc.lower(), unquote(url.path, errors="strict"), bucket, region, options)
    if len(query) < len(pairs) or url.fragment or ";" in url.query or not request.uri.isprintable():
        raise ValueError("the URL is ambiguous")
    if key and query.keys() <= _OBJECT_PARAMETERS:
        return key
    if not key and request.method == "GET" and "prefix" in query and query.keys() <= _LIST_PARAMETERS:
        return query["prefix"] + "x"
    # A batch delete has its keys in the body, which MinIO does not check against the signature.
    raise ValueError("not a request for files")


def _key_from_url(host: str, path: str, bucket: str, region: str, options: Mapping[str, str]) -> str:
    endpoint = urlsplit(options.get("s3.endpoint", "")).netloc.lower()
    is_path_style = bool(endpoint) and options.get("s3.path-style-access", "true") == "true"
    for s3_host in [endpoint] if endpoint else aws_hosts.s3_hosts(region):
        if host == f"{bucket}.{s3_host}" and not is_path_style:
            return path[1:]
        if host == s3_host and f"{path}/".startswith(f"/{bucket}/"):
            return path[len(bucket) + 2 :]
    raise ValueError("another host or bucket")


def _is_within(location: str, table_locations: Collection[str]) -> bool:
    normal = locations.normalize(location)
    return any(
        locations.is_within(normal, table_location) or location == f"{table_location}/"
        for table_location in table_locations
    )
