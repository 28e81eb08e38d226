"""The pages for signing in, with a provider or as a client, and for signing out."""

from urllib.parse import urlencode

from starlette.responses import RedirectResponse, Response

from lakepact_app.console.context import LOCAL_PAGE, PageContext, route
from lakepact_catalog.auth.tokens import VerifiedToken
from lakepact_catalog.services.sessions import ProviderCallback
from lakepact_common.errors import UnauthenticatedError

FLOW_SECONDS = 600


@route("GET", "/sign-in")
def sign_in(page: PageContext) -> Response:
    if not page.services.authentication.is_enabled():
        return RedirectResponse("/", 303)
    return page.render("sign_in", providers=page.services.sessions.provider_urls(), then=page.param("then"))


@route("POST", "/sign-in")
async def sign_in_as_client(page: PageContext) -> Response:
    client = page.param("client").strip()
    try:
        verified = await page.context.check_secret(
            page.services.authentication.verify_client, client, page.param("secret").strip()
        )
    except UnauthenticatedError:
        return RedirectResponse(
            f"/sign-in?{urlencode({'then': page.param('then'), 'failed': client[:100]})}", 303
        )
    return await page.context.run_read(_start_session, page, verified, page.param("then"))


@route("GET", "/sign-in/start")
def start_flow(page: PageContext) -> Response:
    url, flow = page.services.sessions.begin_sign_in(
        page.param("issuer"), _redirect_uri(page), page.param("then")
    )
    response = RedirectResponse(url, 303)
    page.cookies.write(response, "flow", flow, FLOW_SECONDS)
    return response


@route("GET", "/sign-in/done")
def finish_flow(page: PageContext) -> Response:
    callback = ProviderCallback(page.param("code"), page.param("state"), page.param("iss"))
    verified, then = page.services.sessions.finish_sign_in(
        page.cookies.read("flow"), callback, _redirect_uri(page)
    )
    response = _start_session(page, verified, then)
    page.cookies.write(response, "flow", "", 0)
    return response


@route("POST", "/sign-out")
def sign_out(page: PageContext) -> Response:
    page.services.sessions.end(page.cookies.visitor)
    return RedirectResponse("/sign-in", 303)


def _redirect_uri(page: PageContext) -> str:
    return f"{page.base_url}/sign-in/done"


def _start_session(page: PageContext, verified: VerifiedToken, then: str) -> Response:
    page.cookies.visitor = page.services.sessions.start(verified)
    return RedirectResponse(then if LOCAL_PAGE.fullmatch(then) else "/", 303)
