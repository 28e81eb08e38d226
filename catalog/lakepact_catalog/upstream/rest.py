"""A client for an upstream Iceberg REST catalog. That catalog applies updates and writes metadata files itself."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

import orjson
from cachetools import LRUCache

from lakepact_catalog.model import identifiers
from lakepact_catalog.model.records import TableKind
from lakepact_catalog.storage import upstream_storage
from lakepact_catalog.upstream.catalogs import Pointer, UpstreamFeatures
from lakepact_catalog.upstream.rest_transport import MissingUpstreamError, RestTransport, UpstreamReply
from lakepact_common.errors import (
    BadRequestError,
    ConcurrentModificationError,
    NotFoundError,
    UnavailableError,
)
from lakepact_common.json_types import Json
from lakepact_common.lazy import lazy
from lakepact_common.names import Identifier, format_name
from lakepact_iceberg.metadata.metadata_file import MetadataFile

PAGE_SIZE = 1000
_MAX_ETAGS = 200_000
_PATH_STEPS = {".", ".."}  # even percent-encoded, they may lead to another route


@dataclass(frozen=True, slots=True)
class RestTable:
    file: MetadataFile
    storage: Json  # the spec's `config` and `storage-credentials`, as far as an engine may have them


@dataclass(frozen=True, slots=True)
class _RestConfig:
    prefix: str  # empty, or with its slash
    separator: str
    reserved: str  # the characters with which a name could stand for another table, such as `orders@main`
    features: UpstreamFeatures


class RestUpstream:
    def __init__(self, options: Mapping[str, str]) -> None:
        self._warehouse = options.get("warehouse")
        self._transport = RestTransport(options)
        self._lock = threading.Lock()
        self._etags: LRUCache[Identifier, tuple[str, str]] = LRUCache(_MAX_ETAGS)  # each with its location

    @property
    def features(self) -> UpstreamFeatures:
        return self._config.features

    def close(self) -> None:
        self._transport.close()

    def list_namespaces(self, parent: Identifier) -> Iterator[Identifier]:
        query = {"parent": self._config.separator.join(parent)} if parent else {}
        with _in_namespace(parent):
            for listed in self._pages("namespaces", "namespaces", query):
                if tuple(listed[:-1]) == parent:  # a catalog without nesting may ignore `parent`
                    yield tuple(listed)

    def load_namespace(self, name: Identifier) -> dict[str, str]:
        with _in_namespace(name):
            return dict(self._send("GET", self._namespace(name)).body.get("properties") or {})

    def create_namespace(self, name: Identifier, properties: Mapping[str, str]) -> None:
        self._check_name(name, is_namespace=True)
        with _in_namespace(name[:-1]):
            self._send("POST", "namespaces", {"namespace": name, "properties": dict(properties)})

    def update_namespace(
        self, name: Identifier, updates: Mapping[str, str], removals: Collection[str]
    ) -> None:
        with _in_namespace(name):
            body = {"updates": dict(updates), "removals": list(removals)}
            self._send("POST", f"{self._namespace(name)}/properties", body)

    def drop_namespace(self, name: Identifier) -> None:
        with _in_namespace(name):
            self._send("DELETE", self._namespace(name))

    def list_pointers(self, namespace: Identifier) -> Iterator[Pointer]:
        with _in_namespace(namespace):
            for kind in self.kinds:
                for listed in self._pages(f"{self._namespace(namespace)}/{kind}s", "identifiers", {}):
                    yield Pointer((*namespace, listed["name"]), kind, "")

    @property
    def kinds(self) -> Sequence[TableKind]:
        return ("table", "view") if self.features.views else ("table",)

    def metadata_location(self, name: Identifier, kind: TableKind) -> str | None:
        """Asks for as little as the specification allows: nothing if the ETag still holds, or else no old snapshot."""
        with self._lock:
            etag, location = self._etags.get(name, ("", ""))
        query = {"snapshots": "refs"} if kind == "table" else {}
        try:
            reply = self._send(
                "GET", self._table(name, kind), None, query, {"if-none-match": etag} if etag else {}
            )
        except MissingUpstreamError:
            return None
        if not reply.is_unmodified:
            location = _location(reply.body)
            if reply.etag:
                with self._lock:
                    self._etags[name] = (reply.etag, location)
        return location

    def load(self, name: Identifier, kind: TableKind, wants_credentials: bool = False) -> RestTable | None:
        with suppress(MissingUpstreamError):
            body = self._send("GET", self._table(name, kind), headers=_delegation(wants_credentials)).body
            return RestTable(_file(body), _storage(body))
        return None

    def stage(self, name: Identifier, request: Json, wants_credentials: bool) -> RestTable:
        self._check_name(name)
        with _in_namespace(name[:-1]):
            path = f"{self._namespace(name[:-1])}/tables"
            body = self._send("POST", path, request, headers=_delegation(wants_credentials)).body
        return RestTable(MetadataFile("", orjson.dumps(body["metadata"])), _storage(body))

    def create(self, name: Identifier, kind: TableKind, request: Json) -> MetadataFile | None:
        self._check_name(name)
        return self._write(f"{self._namespace(name[:-1])}/{kind}s", request)

    def register(
        self, name: Identifier, kind: TableKind, location: str, overwrite: bool
    ) -> MetadataFile | None:
        self._check_name(name)
        route = "register" if kind == "table" else "register-view"
        request = {"name": name[-1], "metadata-location": location} | (
            {"overwrite": True} if overwrite else {}
        )
        return self._write(f"{self._namespace(name[:-1])}/{route}", request)

    def commit(self, name: Identifier, kind: TableKind, request: Json) -> MetadataFile | None:
        self._check_name(name)
        return self._write(self._table(name, kind), {"identifier": _identifier(name), **request})

    def commit_all(self, requests: Mapping[Identifier, Json]) -> None:
        for name in requests:
            self._check_name(name)
        changes = [{"identifier": _identifier(name), **request} for name, request in requests.items()]
        self._write("transactions/commit", {"table-changes": changes})

    def rename(self, pointer: Pointer, new_name: Identifier) -> None:
        self._check_name(new_name)
        request = {"source": _identifier(pointer.name), "destination": _identifier(new_name)}
        self._write(f"{pointer.kind}s/rename", request)

    def drop(self, name: Identifier, kind: TableKind, purge: bool) -> None:
        """A false `purgeRequested` is sent too, because some catalogs purge unless they are told not to."""
        query = {"purgeRequested": str(purge).lower()} if kind == "table" else {}
        try:
            self._send("DELETE", self._table(name, kind), None, query)
        except MissingUpstreamError:
            raise ConcurrentModificationError from None

    @lazy
    def _config(self) -> _RestConfig:
        query = {"warehouse": self._warehouse} if self._warehouse else {}
        try:
            body = self._transport.send("GET", "config", None, query).body
        except MissingUpstreamError:
            raise UnavailableError("The upstream catalog does not know upstream.warehouse") from None
        settings = {**(body.get("defaults") or {}), **(body.get("overrides") or {})}
        endpoints = body.get("endpoints")
        is_nessie = settings.get("nessie.is-nessie-catalog") == "true"

        def serves(ending: str, by_default: bool) -> bool:
            return any(endpoint.endswith(ending) for endpoint in endpoints) if endpoints else by_default

        features = UpstreamFeatures(
            views=serves("/views", settings.get("view-endpoints-supported") == "true"),
            transactions=serves("/transactions/commit", True),
            register=serves("/register", True),
            history=not is_nessie,
        )
        prefix = settings.get("prefix", "").strip("/")
        separator = unquote(settings.get("namespace-separator", identifiers.SEPARATOR))
        return _RestConfig(prefix and f"{prefix}/", separator, "@#`" if is_nessie else "", features)

    def _send(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> UpstreamReply:
        return self._transport.send(method, self._config.prefix + path, body, query, headers)

    def _write(self, path: str, request: Json) -> MetadataFile | None:
        """Returns None if the reply carries no table. The change stands all the same."""
        try:
            body = self._send("POST", path, request).body
        except MissingUpstreamError:
            raise ConcurrentModificationError from None
        return _file(body) if body.get("metadata") and body.get("metadata-location") else None

    def _pages(self, path: str, field: str, query: Mapping[str, str]) -> Iterator[Any]:
        """The specification starts paging with an empty token."""
        seen: set[str] = set()
        token = ""
        while token not in seen:
            seen.add(token)
            body = self._send(
                "GET", path, None, {**query, "pageToken": token, "pageSize": str(PAGE_SIZE)}
            ).body
            yield from body.get(field) or ()
            if not (token := body.get("next-page-token") or ""):
                return
        raise UnavailableError("The upstream catalog repeats a page of its listing")

    def _can_name(self, namespace: Identifier, table: str = "") -> bool:
        """Returns False for a name that the upstream would read as another. That one's contract would not apply."""
        config = self._config
        return not (
            any(config.separator in level for level in namespace)
            or any(character in table for character in config.reserved)
            or _PATH_STEPS.intersection(f"{config.separator.join(namespace)}/{table}".split("/"))
        )

    def _check_name(self, name: Identifier, is_namespace: bool = False) -> None:
        if not (self._can_name(name) if is_namespace else self._can_name(name[:-1], name[-1])):
            raise BadRequestError(f"The upstream catalog would read {format_name(name)} as another name")

    def _namespace(self, name: Identifier) -> str:
        if not self._can_name(name):
            raise MissingUpstreamError
        return f"namespaces/{quote(self._config.separator.join(name), safe='')}"

    def _table(self, name: Identifier, kind: TableKind) -> str:
        if not self._can_name((), name[-1]):
            raise MissingUpstreamError
        return f"{self._namespace(name[:-1])}/{kind}s/{quote(name[-1], safe='')}"


@contextmanager
def _in_namespace(name: Identifier) -> Iterator[None]:
    try:
        yield
    except MissingUpstreamError:
        raise NotFoundError("Namespace", identifiers.plain(name)) from None


def _identifier(name: Identifier) -> Json:
    return {"namespace": name[:-1], "name": name[-1]}


def _delegation(wants_credentials: bool) -> dict[str, str]:
    return {"x-iceberg-access-delegation": "vended-credentials"} if wants_credentials else {}


def _location(body: Json) -> str:
    if not isinstance(location := body.get("metadata-location"), str):
        raise UnavailableError("The upstream catalog did not name the table's metadata file")
    return location


def _file(body: Json) -> MetadataFile:
    return MetadataFile(_location(body), orjson.dumps(body.get("metadata")))


def _storage(body: Json) -> Json:
    offered = {
        "config": body.get("config") or {},
        "storage-credentials": body.get("storage-credentials") or [],
    }
    return upstream_storage.passed_on(offered, body["metadata"]["location"])
