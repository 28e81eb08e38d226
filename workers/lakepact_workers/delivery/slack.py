"""Posts an alert to a Slack incoming webhook."""

import re

import orjson

from lakepact_common.json_types import Json
from lakepact_workers.delivery.http_client import GuardedClient
from lakepact_workers.delivery.messages import Message
from lakepact_workers.resources.destinations import Slack

# The body of Slack's error is one such word. Any other body is a proxy's or another service's, and is not shown.
_ERROR_CODE = re.compile(rb"[a-z]+(?:_[a-z]+){1,7}")
_PERMANENT_STATUSES = (400, 401, 403, 404)


def send(http: GuardedClient, slack: Slack, message: Message) -> None:
    reply = http.request("POST", slack.url, orjson.dumps(_payload(message)), {}, max_reply_bytes=100)
    if reply.is_success:
        return
    if code := _ERROR_CODE.fullmatch(reply.body.strip()):
        raise reply.error("Slack", code[0].decode(), final=reply.status in _PERMANENT_STATUSES)
    raise reply.error()


def _payload(message: Message) -> Json:
    """Formats a message in Block Kit. It uses only `plain_text`, so that no name becomes a link or a mention."""
    sections = [{"type": "section", "text": _plain(part, 3000)} for part in message.parts]
    fallback = message.title[:1000].replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return {
        "text": fallback,
        "mrkdwn": False,
        "blocks": [{"type": "header", "text": _plain(message.title, 150)}, *sections],
    }


def _plain(text: str, length: int) -> Json:
    return {
        "type": "plain_text",
        "text": text if len(text) <= length else text[: length - 1] + "…",
        "emoji": False,
    }
