"""Chromium, for the tests of pages."""

import os
import shutil

import pytest


def unavailable(reason):
    (pytest.fail if os.environ.get("LEAFCOOP_BROWSER") else pytest.skip)(reason)


def chromium():
    names = [
        os.environ.get("LEAFCOOP_BROWSER") or "chromium",
        "chromium",
        "chromium-browser",
        "google-chrome",
    ]
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        unavailable("no Chromium: install it, or set LEAFCOOP_BROWSER to its path")
    from playwright.sync_api import sync_playwright

    # No name resolves but one for this computer, which the browser does not take for a secure origin.
    rules = "--host-resolver-rules=MAP plain.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[rules, "--disable-gpu", "--no-proxy-server"]
        )
