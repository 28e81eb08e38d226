"""Sends every page and form of the console what a browser would not."""

import re

from lakepact_app.console.context import PAGES
from tests.support import identity, lakes
from tests.support.lakes import TestServer, error, ok, without


def test_pages_require_a_session_and_forms_require_a_csrf_token(provider, tmp_path):
    with identity.secured(tmp_path, provider, public_url="https://lake.example.com") as root:
        root.create("sales.hidden")
        root.create()
        root.apply(table="sales.hidden", id="hidden")
        refusal = error(root.commit(without("amount"), "sales.hidden"), 403).rpartition("=")[2]
        secret = ok(root.http.post("/management/v1/clients", json={"name": "guest"}))["client_secret"]
        root.grant("own", "sales.orders", "client:guest")

        def send(method, path, cookie, **form):
            with TestServer(root.url).http as http:
                given = {"data": form} if method == "POST" else {"params": form or None}
                return http.request(method, path, headers={"cookie": cookie}, **given)

        def visit(cookie=""):
            reply = send("GET", "/sign-in", cookie)
            return cookie or reply.headers["set-cookie"].partition(";")[0], re.search(
                'name="csrf" value="(\\w+)"', reply.text
            )[1]

        cookie, csrf = visit()
        assert send("GET", "/sign-in/done", cookie, code="x", state="y").status_code == 401
        welcome = send(
            "POST", "/sign-in", cookie, csrf=csrf, client="guest", secret=secret, then="//evil.example"
        )
        assert (welcome.headers["location"], "Secure" in welcome.headers["set-cookie"]) == ("/", True)
        session, session_csrf = visit(welcome.headers["set-cookie"].partition(";")[0])
        assert session.startswith("__Host-")
        assert session != cookie
        form = {
            "name": "sales.hidden",
            "table": "sales.hidden",
            "to": "0",
            "step": "terminate",
            "on": "sales.hidden",
            "privilege": "own",
        }
        for method, path in (each for each in PAGES if not each[1].startswith("/sign-")):
            about = form | {
                "id": refusal if path == "/refusal" else "hidden",
                "source": lakes.contract(table="sales.hidden", team="{name: guests}"),
            }
            assert (
                send(method, path, cookie, csrf=csrf, **about).headers["location"].startswith("/sign-in")
            ), path
            if method == "POST":
                assert "not from this console" in send(method, path, session, csrf=csrf, **about).text
            reply = send(method, path, session, csrf=session_csrf, **about)
            assert "default-src 'none'" in reply.headers["content-security-policy"]
            if reply.status_code == 303:  # a form that was kept
                reply = send("GET", reply.headers["location"], session)
            assert reply.status_code in (200, 400, 403, 404), path
            assert "checkout-team" not in reply.text, path
            assert refusal not in reply.text or reply.status_code == 404
        assert ok(root.manage("GET", "contracts/hidden"))["status"] == "active"

        with root.container.database.read() as connection:
            assert set(connection.exec_driver_sql("SELECT subject FROM submitted_forms").scalars()) == {
                "client:guest"
            }
        foreign = {"cookie": session, "origin": "https://evil.example"}
        assert TestServer(root.url).http.post("/contract", headers=foreign, data=form).status_code == 403
        away = send(
            "POST",
            "/contract",
            session,
            csrf=session_csrf,
            back="//evil.example",
            id="hidden",
            step="terminate",
        )
        assert away.status_code == 404
        denials = root.cli("audit", "--json").json
        assert any(item["actor"] == "client:guest" for item in denials)
