"""Runs a submitted form once, and sends the browser to a page that says what came of it.

Every form is answered with a redirect, so Back and Reload only ever repeat a GET.
"""

import asyncio
import hmac
import time
from urllib.parse import urlsplit

from starlette.responses import RedirectResponse, Response

from lakepact_app.console.context import FormHandler, PageContext, UnconfirmedError
from lakepact_catalog.rest import error_responses
from lakepact_catalog.services.forms import Fields, FormOutcome
from lakepact_common.db.engine import DB_UNAVAILABLE
from lakepact_common.errors import ForbiddenError

_REPEAT_SECONDS = 300  # a form may take as long as a check of the data
_NOT_DONE = "so nothing was done. Check the form, and send it again."


def require_own_form(page: PageContext, fields: Fields, may_be_stale: bool) -> None:
    """A form's token is stale once its browser has signed in again. Its `Origin` then shows that it is ours."""
    headers = page.request.headers
    own_hosts = (headers.get("host"), urlsplit(page.base_url).netloc)
    is_same_origin = headers.get("origin", "").partition("://")[2] in own_hosts
    if not (_has_valid_token(page, fields) or (may_be_stale and is_same_origin)):
        raise ForbiddenError(
            "This form is not from this console, or is too old. Go back, reload it, and try again."
        )


async def submit(page: PageContext, handler: FormHandler) -> Response:
    subject = page.caller.principal.subject
    if not _has_valid_token(page, page.form):
        return _redirect(
            await keep_undone(page, subject, "You have signed in again since that page was shown")
        )
    forms = page.services.forms
    form_id = _identify(page, subject)
    if not await page.context.run(forms.begin, subject, form_id):
        return _redirect(await _location_of_first(page, subject, form_id))
    try:
        outcome = await page.context.run(handler, page)
    except UnconfirmedError as question:
        outcome = _back_to_form(page, question=str(question))
    except DB_UNAVAILABLE:
        raise
    except Exception as error:
        outcome = _back_to_form(page, error=error_responses.describe(error)[1]["error"]["message"])
        location = await _finish(page, form_id, outcome)
        if page.back:
            page.error_response = _redirect(location)
        raise
    return _redirect(await _finish(page, form_id, outcome))


async def keep_undone(page: PageContext, subject: str, reason: str) -> str:
    """Saves a form that was not acted on, and returns the address that shows it again."""
    form_id = _identify(page, subject)
    await page.context.run(page.services.forms.begin, subject, form_id)
    return await _finish(page, form_id, _back_to_form(page, error=f"{reason}, {_NOT_DONE}"))


async def load_outcome(page: PageContext) -> None:
    forms = page.services.forms
    if form_id := page.param("form")[:100]:
        page.outcome = await page.context.run(forms.outcome, page.caller.principal.subject, form_id)
        if page.outcome and page.outcome.secret:
            await page.context.run_write(
                forms.finish, form_id, page.outcome.model_copy(update={"secret": ""})
            )


def _has_valid_token(page: PageContext, fields: Fields) -> bool:
    return hmac.compare_digest(fields.get("csrf", [""])[0].encode(), page.csrf.encode())


def _identify(page: PageContext, subject: str) -> str:
    fields = {"nonce": [page.nonce], **page.form}  # a form without one is never taken for a repeat
    return page.services.forms.identify(subject, page.request.url.path, fields)


def _back_to_form(page: PageContext, error: str = "", question: str = "") -> FormOutcome:
    action = page.request.url.path
    return FormOutcome(
        location=page.back or "/", action=action, fields=page.form, error=error, question=question
    )


async def _finish(page: PageContext, form_id: str, outcome: FormOutcome) -> str:
    await page.context.run(page.services.forms.finish, form_id, outcome)
    return _location(form_id, outcome)


async def _location_of_first(page: PageContext, subject: str, form_id: str) -> str:
    """A browser drops the reply to the first click of two, so the second gets the same one."""
    deadline = time.monotonic() + _REPEAT_SECONDS
    pause = 0.02
    while time.monotonic() < deadline:
        if outcome := await page.context.run_read(page.services.forms.outcome, subject, form_id):
            return _location(form_id, outcome)
        await asyncio.sleep(pause := min(pause * 2, 1))
    return page.back or "/"


def _location(form_id: str, outcome: FormOutcome) -> str:
    return f"{outcome.location}{'&' if '?' in outcome.location else '?'}form={form_id}"


def _redirect(location: str) -> Response:
    return RedirectResponse(location, 303)
