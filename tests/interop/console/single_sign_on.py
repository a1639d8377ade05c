"""A manager opens a request's link in Chromium, signs in at the provider, and approves.

Run with `playwright-python`: single_sign_on.py SCENARIO LINK. tests/suite/console/single_sign_on_browser.rs does.
"""

import os
import shutil
import sys
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

OFF_THE_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE 127.0.0.2",
]
NOTE = "Only the <b>first</b> invoice"


def continue_with_single_sign_on(page):
    page.get_by_role("link", name="Continue with single sign-on").click()


def sign_in(page, link):
    page.goto(link)
    continue_with_single_sign_on(page)
    page.get_by_placeholder("Enter any login").fill("00u-maria")
    page.get_by_placeholder("and password").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()
    expect(page).to_have_url(link)


def approve(page, link):
    page.get_by_role("button", name="Approve", exact=True).click()
    expect(page.locator(".votes")).to_contain_text("00u-maria approved")


def be_signed_out_while_editing(page, link):
    def lose_the_sign_in():
        page.context.clear_cookies(domain=urlsplit(link).hostname)

    def expect_the_draft():
        expect(page.get_by_label("amount")).to_have_value("250")
        expect(page.get_by_label("Note")).to_have_value(NOTE)

    page.get_by_role("button", name="Edit values").click()
    page.get_by_label("amount").fill("250")
    page.get_by_label("Note").fill(NOTE)

    # The page notices by itself.
    lose_the_sign_in()
    page.get_by_role("link", name="Sign in").click()
    continue_with_single_sign_on(page)
    expect_the_draft()

    # The form is sent first.
    lose_the_sign_in()
    page.get_by_role("button", name="Approve with changes").click()
    expect(page.get_by_text("nothing was changed")).to_be_visible()
    continue_with_single_sign_on(page)
    expect_the_draft()

    # They sign in again in another tab, which leaves this form out of date.
    lose_the_sign_in()
    other = page.context.new_page()
    other.goto(link)
    continue_with_single_sign_on(other)
    expect(other.get_by_label("Note")).to_have_value("")
    page.get_by_role("button", name="Approve with changes").click()
    page.get_by_role("link", name="Open it again").click()
    expect_the_draft()

    page.get_by_role("button", name="Approve with changes").click()
    expect(page.locator(".votes")).to_contain_text(NOTE)


SCENARIOS = {"approve": approve, "edit": be_signed_out_while_editing}


def main(scenario, link):
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
        browser = playwright.chromium.launch(
            executable_path=chromium, args=OFF_THE_NETWORK
        )
        page, faults = browser.new_context().new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error.message))
        sign_in(page, link)
        SCENARIOS[scenario](page, link)
        assert not faults, faults


if __name__ == "__main__":
    main(*sys.argv[1:])
