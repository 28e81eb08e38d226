"""The console's tests run in Chromium, against a server with authentication, on SQLite and on PostgreSQL."""

import pytest

from tests.support import identity
from tests.support.browsers import sign_in


@pytest.fixture
def root(database_url, provider, tmp_path):
    with identity.secured(tmp_path / "data", provider, database_url=database_url) as lake:
        yield lake


@pytest.fixture
def visit(browser, root):
    """Opens a page as a user, each of whom has one tab. A dialog, a script error or a CSP violation fails the test."""
    tabs = {}
    faults = []

    def open_page(path="", user="root", **options):
        if is_new := user not in tabs:
            page = tabs[user] = browser.new_context(**options).new_page()
            page.set_default_timeout(20_000)
            page.on("dialog", faults.append)
            page.on("pageerror", faults.append)
            page.on(
                "console",
                lambda message: "Content Security Policy" in message.text and faults.append(message.text),
            )
        tabs[user].goto(path if path.startswith("http") else f"{root.url}/{path}")
        if is_new and user:
            sign_in(tabs[user], user)
        return tabs[user]

    yield open_page
    for page in tabs.values():
        page.context.close()
    assert faults == []
