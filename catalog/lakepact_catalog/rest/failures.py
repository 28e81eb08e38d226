"""Which HTTP reply does each error get?"""

import orjson
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from lakepact_catalog import errors
from lakepact_contracts.tables import Json
from lakepact_events.cursors import CursorExpired
from lakepact_events.database import DOWN, Misconfigured
from lakepact_events.loops import cause, logger

# A refusal is 403. Clients take 409 for a lost race and retry, print 400 as "Malformed request", and on 422
# skip the clean-up of their files. On 403 they stop at once and show the message.
_STATUS: dict[type, int] = {
    errors.Invalid: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.Missing: 404,
    errors.FileLost: 404,
    errors.Conflict: 409,
    errors.Oversized: 413,
    errors.Contradictory: 422,
    errors.TooMany: 429,
    errors.OutcomeUnknown: 500,
    errors.Unavailable: 503,
}


def described(error: Exception) -> tuple[int, Json]:
    details: Json = {}
    if isinstance(error, errors.CatalogError):
        status = next(_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS)
        kind, message, details = error.kind, error.message, error.details
    elif isinstance(error, Misconfigured):
        status, kind, message = 503, errors.Unavailable.kind, str(error)
    elif isinstance(error, CursorExpired):
        status, kind, message = 410, "CursorExpiredException", str(error)
    elif isinstance(error, HTTPException):
        status, kind, message = error.status_code, "NoSuchRouteException", error.detail
    elif isinstance(error, ClientDisconnect):
        status, kind, message = 400, errors.Invalid.kind, "The request was cut short"
    elif isinstance(error, DOWN):
        status, kind, message = 503, errors.Unavailable.kind, "The catalog's database cannot be reached"
    else:
        logger.error("a request failed", exc_info=error)
        status, kind, message = 500, "InternalServerError", "The server failed. Its log has the details."
    return status, {"error": {"message": message, "type": kind, "code": status, **details}, **details}


def reply(error: Exception) -> Response:
    status, body = described(error)
    if status >= 500 and isinstance(error, (errors.CatalogError, *DOWN)):
        logger.warning("a request could not be served", cause=cause(error.__cause__ or error))
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if isinstance(error, errors.TooMany):
        headers["retry-after"] = str(error.retry_after)
    elif isinstance(error, errors.Unauthenticated):
        headers["www-authenticate"] = "Bearer"
    return Response(orjson.dumps(body), status, headers, "application/json")
