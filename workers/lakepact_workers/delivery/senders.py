"""Makes one attempt to send an event to a destination of any kind."""

import base64
import hmac
import time
from dataclasses import asdict, dataclass
from urllib.parse import urlsplit

import orjson

from lakepact_catalog.auth.access_control import AccessControl
from lakepact_catalog.model import privileges
from lakepact_catalog.model.records import TableRecord, Warehouse
from lakepact_common.console_urls import ConsoleUrls
from lakepact_common.db.engine import Database
from lakepact_common.errors import ConfigurationError
from lakepact_common.extras import require_extra
from lakepact_common.json_types import Json
from lakepact_common.lazy import lazy
from lakepact_events.brokers.base import CONTENT_TYPE
from lakepact_events.types import Event
from lakepact_workers.delivery import mail, messages, slack
from lakepact_workers.delivery.airflow import AirflowSender
from lakepact_workers.delivery.egress_policy import BlockedAddressError
from lakepact_workers.delivery.errors import DeliveryError
from lakepact_workers.delivery.http_client import GuardedClient
from lakepact_workers.delivery.messages import Message
from lakepact_workers.resources.destinations import Destination, OpenLineage, Webhook, signing_key


@dataclass(frozen=True)
class Sender:
    database: Database
    access: AccessControl
    http: GuardedClient
    smtp_url: str
    default_secret: str  # for a webhook that has none of its own
    links: ConsoleUrls

    def check(self, to: Destination) -> None:
        """Raises if no message could ever be sent there. It makes no request."""
        _require_library(to)
        if to.apprise:
            from lakepact_workers.delivery import apprise_services

            apprise_services.load(to.apprise.url)
        elif to.url:
            url = urlsplit(to.url)
            try:
                self.http.egress.check_literal(
                    url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
                )
            except BlockedAddressError as error:
                raise DeliveryError(str(error), final=True) from None

    def send(
        self,
        warehouse: Warehouse,
        to: Destination,
        holder: str,
        message_id: str,
        body: Json,
        repeats: int = 0,
    ) -> bool:
        """Returns False if the receiver has no use for this event, and was not called.

        `message_id` is the same on every attempt, so that the receiver can drop duplicates.
        """
        _require_library(to)
        event = Event.parse(body)
        if to.airflow:
            return self._airflow.send(to.airflow, message_id, event, body["data"])
        if to.openlineage:
            return self._send_lineage(warehouse, to.openlineage, holder, event)
        message = messages.compose(event, repeats, self.links)
        if to.webhook:
            self._send_webhook(to.webhook, message_id, body, message, repeats)
        elif to.slack:
            slack.send(self.http, to.slack, message)
        elif to.email:
            mail.send(self.smtp_url, self.http.tls, self.http.timeout, to.email.address, message_id, message)
        elif to.apprise:
            from lakepact_workers.delivery import apprise_services

            apprise_services.send(self.http, to.apprise.url, message_id, event, message)
        return True

    @lazy
    def _airflow(self) -> AirflowSender:
        return AirflowSender(self.http)

    def _send_webhook(
        self, webhook: Webhook, message_id: str, event: Json, message: Message, repeats: int
    ) -> None:
        data = {**event["data"], "alert": asdict(message)}
        if repeats:
            data["repeats"] = repeats
        body = orjson.dumps({**event, "data": data})
        timestamp = str(int(time.time()))
        headers = {"content-type": CONTENT_TYPE, "webhook-id": message_id, "webhook-timestamp": timestamp}
        if request_id := event.get("requestid"):
            headers["x-request-id"] = request_id
        if secret := webhook.secret or self.default_secret:
            digest = hmac.digest(signing_key(secret), f"{message_id}.{timestamp}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        self.http.request("POST", webhook.url, body, headers | (webhook.headers or {})).require_success()

    def _send_lineage(self, warehouse: Warehouse, receiver: OpenLineage, holder: str, event: Event) -> bool:
        from lakepact_workers.lineage.events import Translator

        def may_describe(record: TableRecord) -> bool:
            table = privileges.table(warehouse.securable, record.name, record.id)
            return self.access.allows(self.access.last_known_principal(holder), "describe", table)

        url = urlsplit(receiver.url)
        endpoint = url.geturl() if url.path.strip("/") else url._replace(path="/api/v1/lineage").geturl()
        headers = {"authorization": f"Bearer {receiver.token}"} if receiver.token else {}
        bodies = Translator(self.database, warehouse, receiver.namespace, may_describe).translate(event)
        for body in bodies:
            self.http.request("POST", endpoint, body, headers).require_success()
        return bool(bodies)


def _require_library(to: Destination) -> None:
    """A worker may lack an extra that the server has. The delivery is retried, in case it gets installed."""
    try:
        if to.apprise:
            require_extra("apprise", "apprise")
        if to.openlineage:
            require_extra("openlineage", "openlineage")
    except ConfigurationError as error:
        raise DeliveryError(str(error)) from None
