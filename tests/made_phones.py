"""A phone-sized tab on the page, and a plain web host for it."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Host:
    """Sends a folder's files with none of the page's own headers, and notes every request."""

    def __init__(self, root):
        self.requests = requests = []

        class Handler(SimpleHTTPRequestHandler):
            def parse_request(self):
                parsed = super().parse_request()
                requests.append((self.command, self.path, dict(self.headers)))
                return parsed

            def log_message(self, *details):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root))
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def fetched(self):
        return [path.partition("?")[0].rpartition("/")[2] for _, path, _ in self.requests]

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class Phone:
    def __init__(self, browser, **config):
        self.context = browser.new_context(viewport={"width": 360, "height": 740}, **config)
        self.context.set_default_timeout(60_000)
        self.requests, self.errors = [], []
        self.context.on("request", lambda request: self.requests.append(request))
        self.tab = self.context.new_page()
        self.tab.on("pageerror", lambda error: self.errors.append(str(error)))
        self.tab.on("console", lambda said: "Content Security" in said.text and self.errors.append(said.text))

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

    def text(self, selector):
        return self.tab.inner_text(selector)
