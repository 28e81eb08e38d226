"""Sends an alert to Teams, PagerDuty and other services through Apprise, within the egress policy.

Apprise's plug-ins call `requests` themselves, and offer no way to pass a session. So while one is sending, every
session that its thread creates gets an adapter that hands the request to `GuardedClient`.
"""

import hashlib
import io
import logging
import re
from contextvars import ContextVar
from functools import wraps
from typing import Any

import requests
from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType, OverflowMode
from apprise.plugins import N_MGR, url_to_dict
from requests.adapters import BaseAdapter

from lakepact_events import types
from lakepact_events.types import Event
from lakepact_workers.delivery.errors import DeliveryError
from lakepact_workers.delivery.http_client import GuardedClient
from lakepact_workers.delivery.messages import Message

# Only these plug-ins are allowed, by their modules' names. They speak nothing but HTTP. Others open their own
# sockets, run programs, or use the server's cloud credentials.
SERVICES = frozenset(
    "apprise_api discord google_chat gotify mattermost ntfy opsgenie pagerduty pushover rocketchat splunk telegram "
    "webexteams workflows zulip".split()
)
_MAX_REPLY_BYTES = 1 << 20
_ASSET = AppriseAsset(app_id="Lakepact", app_desc="Lakepact", image_url_mask="", image_url_logo="")
_MARKUP_START = re.compile(r"[@<]|\](?=\()")  # of a mention or a link, in any of these services

logging.getLogger("apprise").disabled = True  # its messages can quote parts of a URL


class _GuardedAdapter(BaseAdapter):
    def __init__(self, http: GuardedClient) -> None:
        self._http = http
        self.failure: DeliveryError | None = None

    def send(self, request: requests.PreparedRequest, *_: Any, **__: Any) -> requests.Response:
        """Anything but a success raises, so that a plug-in neither follows a redirect nor sleeps after a 429."""
        body = request.body.encode() if isinstance(request.body, str) else request.body or b""
        assert isinstance(body, bytes)
        headers = {name.lower(): str(value) for name, value in request.headers.items()}
        try:
            reply = self._http.request(
                request.method or "", request.url or "", body, headers, _MAX_REPLY_BYTES
            )
            reply.require_success()
        except DeliveryError as error:
            self.failure = error
            raise requests.ConnectionError from None
        response = requests.Response()
        response.request = request
        response.status_code = reply.status
        response.headers.update(reply.headers)
        response.raw = io.BytesIO(reply.body)
        return response

    def close(self) -> None:
        pass


_adapter: ContextVar[_GuardedAdapter | None] = ContextVar("apprise_adapter", default=None)
_init_session = requests.Session.__init__


@wraps(_init_session)
def _init_guarded_session(self: requests.Session) -> None:
    _init_session(self)
    if adapter := _adapter.get():
        self.trust_env = False  # no proxy, and no password from the server's .netrc
        self.adapters = {"": adapter}


requests.Session.__init__ = _init_guarded_session  # type: ignore[method-assign]


def load(url: str, incident: str = "") -> NotifyBase:
    """Returns the service that a URL names, without calling it. It raises if the URL is not allowed."""
    options = url_to_dict(url)  # type: ignore[no-untyped-call]
    if not options:
        raise DeliveryError(
            "Apprise cannot read this URL. Compare it with the service's page in Apprise's docs.", final=True
        )
    service = N_MGR[options["schema"]].__module__.removeprefix("apprise.plugins.")
    if service not in SERVICES:
        raise DeliveryError(
            f"The Apprise service {service} is not allowed. These are: {', '.join(sorted(SERVICES))}.",
            final=True,
        )
    if options.get("template"):
        raise DeliveryError("Apprise's template option is not allowed, since it reads a file.", final=True)
    defaults = {
        "pagerduty": {"action": "map", "dedup": incident},
        "splunk": {"entity_id": incident},
        "opsgenie": {"action": "new"},  # by default, an informative message only closes earlier alerts
    }
    options |= {name: value for name, value in defaults.get(service, {}).items() if not options.get(name)}
    if (plugin := Apprise.instantiate(options, _ASSET)) is None:
        raise DeliveryError(f"This URL for {service} lacks a key, or has an invalid option.", final=True)
    return plugin


def send(http: GuardedClient, url: str, message_id: str, event: Event, message: Message) -> None:
    adapter = _GuardedAdapter(http)
    guarded = _adapter.set(adapter)
    try:
        is_sent = load(url, _incident(event) or message_id).notify(
            title=_without_markup(message.title),
            body=_without_markup("\n\n".join(message.parts)),
            body_format=NotifyFormat.TEXT,
            notify_type=_severity(event),
            overflow=OverflowMode.TRUNCATE,
        )
    finally:
        _adapter.reset(guarded)
    if not is_sent:
        raise adapter.failure or DeliveryError(
            "Apprise reports a failure. The URL may lack a recipient, or lead to another service."
        )


def _without_markup(text: str) -> str:
    """A space of no width keeps a user's text from becoming a mention or a link."""
    return _MARKUP_START.sub("\\g<0>\u200b", text)


def _incident(event: Event) -> str | None:
    """Returns the same key for a breach and its recovery, so that the second resolves the first."""
    data = event.data
    if isinstance(data, types.SloData):
        return hashlib.sha256(
            repr((data.table_id, data.contract, data.rule, data.promise)).encode()
        ).hexdigest()
    return None


def _severity(event: Event) -> NotifyType:
    match event.type.removeprefix("lakepact."):
        case "slo.recovered":
            return NotifyType.SUCCESS
        case "slo.breached" | "commit.refused" | "contract.broken" | "contract.bypassed":
            return NotifyType.FAILURE
        case (
            "slo.warned"
            | "commit.quarantined"
            | "contract.deprecated"
            | "contract.reminded"
            | "rebuild.expired"
        ):
            return NotifyType.WARNING
    return NotifyType.INFO
