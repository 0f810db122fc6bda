"""A phone-sized tab on the page, and a plain web host for it."""

import os
import re
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from made_browser import is_firefox

slow = pytest.mark.skipif(not os.environ.get("LEAFCOOP_PAGE_SLOW"), reason="`make test-page` runs it")
_NOTES = re.compile("Image corrupt or truncated|None of the .* hashes in the integrity attribute match")
"""Firefox reports these as errors of the page, though the page has dealt with them."""


def _name_in(path):
    return path.partition("?")[0].rpartition("/")[2]


class Host:
    """Sends a folder's files with none of the page's own headers, and notes every request.

    It ignores Range. A file whose name is in `cut` ends half-way, and one in `stalled` waits there.
    """

    def __init__(self, root):
        self.requests = requests = []
        self.cut, self.stalled, self.is_stalling = set(), set(), threading.Event()
        self._stopped, host = threading.Event(), self

        class Handler(SimpleHTTPRequestHandler):
            def parse_request(self):
                parsed = super().parse_request()
                requests.append((self.command, self.path, dict(self.headers)))
                return parsed

            def copyfile(self, source, connection):
                name, data = _name_in(self.path), source.read()
                with suppress(ConnectionError):
                    connection.write(data[: len(data) // 2] if name in host.cut | host.stalled else data)
                if name in host.stalled:
                    host.is_stalling.set()
                    host._stopped.wait()

            def log_message(self, *details):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root))
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def fetched(self):
        return [_name_in(path) for _, path, _ in self.requests]

    def stop(self):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()


class Phone:
    def __init__(self, browser, **config):
        self._browser = browser
        self.context = browser.new_context(viewport={"width": 360, "height": 740}, **config)
        self.context.set_default_timeout(60_000)
        if threads := os.environ.get("LEAFCOOP_PAGE_THREADS"):
            self.have_cores(int(threads))
        self.requests, self.errors = [], []
        self.context.on("request", lambda request: self.requests.append(request))
        self.tab = self.context.new_page()
        self.tab.on("pageerror", lambda error: _NOTES.match(str(error)) or self.errors.append(str(error)))
        self.tab.on("console", lambda said: "Content Security" in said.text and self.errors.append(said.text))

    def have_cores(self, count):
        """From the next page on. The engine takes a thread for each."""
        script = "Object.defineProperty(navigator, 'hardwareConcurrency', { value: %d, configurable: true })"
        self.context.add_init_script(script % count)

    def open(self, url=None):
        """Or reload."""
        self.tab.goto(url) if url else self.tab.reload()
        self.tab.wait_for_selector("body[data-ready], #fault:not(:empty)")
        return self

    def add(self, *photos):
        """Choose these files' bytes, and return the answer."""
        files = [
            {"name": f"{at}.jpg", "mimeType": "image/jpeg", "buffer": data} for at, data in enumerate(photos)
        ]
        self.tab.evaluate(
            """() => { window.done = new Promise((resolve) =>
                new PerformanceObserver(() => resolve()).observe({ type: "measure" })); }"""
        )
        self.tab.set_input_files("#gallery", files)
        return self.tab.evaluate("done.then(() => ({ ...document.getElementById('answer').dataset }))")

    def diagnose(self, *photos):
        """Of a new plant."""
        if self.tab.is_visible("#next"):
            self.tab.evaluate("document.getElementById('next').click()")
        return self.add(*photos)

    def download(self, button):
        """Press it, and return the path of the file that the browser saves."""
        if not is_firefox():
            with self.tab.expect_download() as download:
                self.tab.click(button)
            return download.value.path()
        before = {*self._browser.downloads.iterdir()}  # it saves a blob, but does not say so
        self.tab.click(button)
        for _ in range(300):
            new = [*{*self._browser.downloads.iterdir()} - before]
            if len(new) == 1 and new[0].suffix != ".part" and new[0].stat().st_size:
                return new[0]
            self.tab.wait_for_timeout(100)
        raise AssertionError("Nothing was saved.")

    def text(self, selector):
        return self.tab.inner_text(selector)
