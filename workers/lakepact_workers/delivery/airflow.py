"""Starts DAG runs and posts asset events through Airflow 3's REST API.

Airflow's own client library makes its own connections, which would go around the egress policy.
"""

import threading
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import orjson
from cachetools import LRUCache
from pydantic import BaseModel, Field, ValidationError

from lakepact_common.json_types import Json
from lakepact_common.names import fold_case
from lakepact_events import row_changes
from lakepact_events.row_changes import RowChange
from lakepact_events.types import Event
from lakepact_workers.delivery.errors import DeliveryError
from lakepact_workers.delivery.http_client import GuardedClient, Reply
from lakepact_workers.resources.destinations import Airflow

_MAX_REPLY_BYTES = 16 << 20
_PAGE_SIZE = 100  # Airflow's default maximum
_MAX_PAGES = 20
_REJECTED = (401, 403)  # 401 is an expired token, and 403 one that was signed with an earlier key
_ID_KEY = "lakepact_id"

M = TypeVar("M", bound=BaseModel)


class _Login(BaseModel):
    access_token: str = Field(pattern=r"^[!-~]+$")


class _Asset(BaseModel):
    id: int
    name: str
    uri: str


class _Assets(BaseModel):
    assets: list[_Asset]


class _AssetEvent(BaseModel):
    extra: dict[str, Any] | None = None


class _AssetEvents(BaseModel):
    asset_events: list[_AssetEvent]


def asset_uri(warehouse: str, table: str) -> str:
    return f"lakepact://{quote(warehouse, safe='')}/{quote(table, safe='')}"


class AirflowSender:
    def __init__(self, http: GuardedClient) -> None:
        self._http = http
        self._tokens: LRUCache[tuple[str, str | None, str | None], str] = LRUCache(1000)
        self._lock = threading.Lock()

    def send(self, airflow: Airflow, message_id: str, event: Event, data: Json) -> bool:
        """Returns False if the event changes no rows, so that Airflow was not called."""
        if airflow.dag:
            self._start_dag(airflow, airflow.dag, message_id, data)
        elif airflow.asset:
            asset = self._find(airflow, "uri", airflow.asset) or self._find(airflow, "name", airflow.asset)
            if asset is None:
                raise DeliveryError(f"Airflow has no asset {airflow.asset}. A DAG must name it first.")
            self._update_asset(airflow, asset, message_id, data)
        elif event.type == "lakepact.subscription.tested":
            prefix = asset_uri(event.data.warehouse, "")
            if not any(asset.uri.startswith(prefix) for asset in self._search(airflow, "uri", prefix)):
                raise DeliveryError(f"Airflow answers, but no DAG names an asset that starts with {prefix}")
        elif change := row_changes.of(event):
            # Without an asset, no DAG is waiting for this table.
            if asset := self._find(airflow, "uri", asset_uri(event.data.warehouse, change.table)):
                self._update_asset(airflow, asset, message_id, _summary(event, change))
        else:
            return False
        return True

    def _start_dag(self, airflow: Airflow, dag: str, run_id: str, conf: Json) -> None:
        body = {"dag_run_id": run_id, "logical_date": None, "conf": conf}
        reply = self._call(airflow, "POST", f"dags/{quote(dag, safe='')}/dagRuns", body)
        if reply.status == 404:
            raise reply.error("Airflow", f"it has no DAG {dag}, or the URL is wrong")
        if not reply.is_success and reply.status != 409:  # an earlier attempt has started this run
            raise reply.error("Airflow")

    def _update_asset(self, airflow: Airflow, asset: _Asset, message_id: str, extra: Json) -> None:
        """Airflow takes no id for an asset event, so this looks for one from an attempt whose reply was lost."""
        query = urlencode({"asset_id": asset.id, "order_by": "-timestamp", "limit": _PAGE_SIZE})
        recent = _parse(_AssetEvents, self._call(airflow, "GET", f"assets/events?{query}")).asset_events
        if not any((event.extra or {}).get(_ID_KEY) == message_id for event in recent):
            body = {"asset_id": asset.id, "extra": extra | {_ID_KEY: message_id}}
            _parse(_AssetEvent, self._call(airflow, "POST", "assets/events", body))

    def _find(self, airflow: Airflow, field: str, value: str) -> _Asset | None:
        """Table names ignore letter case. Airflow's assets do not, so the exact spelling comes first."""
        found = self._search(airflow, field, value)
        spellings = [asset for asset in found if fold_case(getattr(asset, field)) == fold_case(value)]
        return max(spellings, key=lambda asset: getattr(asset, field) == value, default=None)

    def _search(self, airflow: Airflow, field: str, part: str) -> Iterator[_Asset]:
        for offset in range(0, _MAX_PAGES * _PAGE_SIZE, _PAGE_SIZE):
            query = urlencode({f"{field}_pattern": part, "limit": _PAGE_SIZE, "offset": offset})
            page = _parse(_Assets, self._call(airflow, "GET", f"assets?{query}")).assets
            yield from page
            if len(page) < _PAGE_SIZE:
                return

    def _call(self, airflow: Airflow, method: str, path: str, body: Json | None = None) -> Reply:
        """Logs in when there is no token yet, and again when Airflow rejects it."""
        base_url = airflow.url.rstrip("/").removesuffix("/api/v2")

        def call(token: str | None) -> Reply:
            headers = {"authorization": f"Bearer {token}"} if token else {}
            content = orjson.dumps(body) if body else b""
            return self._http.request(method, f"{base_url}/api/v2/{path}", content, headers, _MAX_REPLY_BYTES)

        if not airflow.username:
            if (reply := call(airflow.token)).status in _REJECTED:
                advice = "A fixed token expires, so give a username and a password"
                raise reply.error("Airflow", f"the token is missing, expired or lacks a permission. {advice}")
            return reply
        key = (base_url, airflow.username, airflow.password)
        with self._lock:
            token = self._tokens.get(key)
        if token and (reply := call(token)).status not in _REJECTED:
            return reply
        token = self._log_in(base_url, airflow)
        with self._lock:
            self._tokens[key] = token
        if (reply := call(token)).status == 403:
            raise reply.error("Airflow", f"the user {airflow.username} lacks a permission")
        return reply

    def _log_in(self, base_url: str, airflow: Airflow) -> str:
        body = orjson.dumps({"username": airflow.username, "password": airflow.password})
        reply = self._http.request("POST", f"{base_url}/auth/token", body, {}, _MAX_REPLY_BYTES)
        if reply.status in _REJECTED:
            raise reply.error("Airflow", "the username or the password is wrong")
        return _parse(_Login, reply).access_token


def _parse(model: type[M], reply: Reply) -> M:
    if not reply.is_success:
        raise reply.error("Airflow")
    try:
        return model.model_validate_json(reply.body)
    except ValidationError:
        raise DeliveryError("The reply is not from the API of Airflow 3. Check the URL.") from None


def _summary(event: Event, change: RowChange) -> Json:
    """The snapshot's id is text, because Airflow's pages would round a 64-bit number."""
    snapshot_id = None if change.snapshot_id is None else str(change.snapshot_id)
    return {
        "warehouse": event.data.warehouse,
        "actor": event.data.actor,
        **asdict(change),
        "snapshot_id": snapshot_id,
    }
