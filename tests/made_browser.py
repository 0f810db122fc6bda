"""The browser for the tests of pages: Chromium, or the Chromium or Firefox that LEAFCOOP_BROWSER names."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

# In either browser no name resolves but plain.test, to this computer. It is not taken for a secure origin.
_CHROMIUM_FLAGS = [
    "--host-resolver-rules=MAP plain.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-gpu",
    "--no-proxy-server",
]
_FIREFOX_OFF = """
    app.normandy.enabled app.update.auto browser.region.update.enabled browser.safebrowsing.malware.enabled
    browser.safebrowsing.phishing.enabled browser.search.update datareporting.healthreport.uploadEnabled
    datareporting.policy.dataSubmissionEnabled datareporting.usage.uploadEnabled dom.push.connection.enabled
    extensions.update.enabled media.gmp-manager.updateEnabled network.captive-portal-service.enabled
    network.connectivity-service.enabled toolkit.telemetry.enabled toolkit.telemetry.unified
"""
_FIREFOX_PREFERENCES = dict.fromkeys(_FIREFOX_OFF.split(), False) | {
    "network.dns.disabled": True,
    "network.dns.localDomains": "plain.test",
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "ui.useOverlayScrollbars": 1,  # as on a phone
}


def unavailable(reason):
    (pytest.fail if os.environ.get("LEAFCOOP_BROWSER") else pytest.skip)(reason)


def is_firefox():
    return "firefox" in Path(os.environ.get("LEAFCOOP_BROWSER", "")).name.lower()


def launched():
    given = os.environ.get("LEAFCOOP_BROWSER")
    names = (
        [given] if is_firefox() else [given or "chromium", "chromium", "chromium-browser", "google-chrome"]
    )
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        unavailable("no browser: install Chromium, or set LEAFCOOP_BROWSER to its path")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as downloads:
        if is_firefox():  # a stock one, driven over WebDriver BiDi
            browser = playwright.firefox.launch(
                channel="moz-firefox",
                executable_path=program,
                firefox_user_prefs=_FIREFOX_PREFERENCES,
                env=os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1", "MOZ_CRASHREPORTER_DISABLE": "1"},
                downloads_path=downloads,
            )
            browser.downloads = Path(downloads)
            yield browser
        else:
            yield playwright.chromium.launch(executable_path=program, args=_CHROMIUM_FLAGS)
