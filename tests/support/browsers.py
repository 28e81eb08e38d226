"""Drives the console in Chromium."""

import shutil
from contextlib import contextmanager

from tests.support.services import needed


@contextmanager
def chromium():
    """Playwright keeps an event loop running in this thread, so the browser must not outlast a module's tests."""
    from playwright.sync_api import sync_playwright

    program = needed(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium", "browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


def sign_in(page, name):
    """Goes from the console's sign-in page through the provider, which asks nothing of a browser that it knows."""
    with page.expect_navigation():
        page.get_by_role("link", name="Sign in with").click()
    if page.locator("[name=login]").count():
        page.fill("[name=login]", name)
        page.fill("[name=password]", "any")
        press(page, "Sign-in")
    if page.get_by_role("button", name="Continue").count():
        press(page, "Continue")
    page.get_by_role("button", name="Sign out").wait_for()


def press(page, name, role="button"):
    """Clicks, and waits for the page that follows."""
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).click()


def row(page, region, text):
    return page.get_by_role("region", name=region, exact=True).get_by_role("row").filter(has_text=text)


def main(page):
    return page.locator("main")


def buttons(page):
    """Returns the names of the page's buttons, and of its links that look like one."""
    return [name.strip() for name in page.locator("main button:visible, main a.button").all_text_contents()]
