"""Who may use the app: only its own pages, at its own address, with its token."""

import secrets
from collections.abc import Callable
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY = 60_000_000
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
        "connect-src 'self'; frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def guarded(token: str, port: int) -> Callable[[ASGIApp], ASGIApp]:
    """The token begins every path. A cookie would be sent to all other servers on this computer too."""
    hosts = {f"{name}:{port}" for name in ("127.0.0.1", "localhost")}

    def refusal(scope: Scope) -> tuple[HTTPStatus, str] | None:
        headers = Headers(scope=scope)
        # Any web page can point a name of its own at 127.0.0.1.
        if (host := headers.get("host", "").lower()) not in hosts:
            return HTTPStatus.MISDIRECTED_REQUEST, "The app answers only at the address that it printed."
        is_own = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        if not is_own or headers.get("origin", f"http://{host}") != f"http://{host}":
            return HTTPStatus.FORBIDDEN, "The app takes no request from another site."
        if not secrets.compare_digest(scope["path"].split("/")[1].encode(), token.encode()):
            return (
                HTTPStatus.FORBIDDEN,
                "Open the whole address that `leafcoop app` printed. It is new each time.",
            )
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The limit is {MAX_BODY // 1_000_000} MB."
        return None

    def middleware(app: ASGIApp) -> ASGIApp:
        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            async def with_headers(message: Message) -> None:
                if message["type"] == "http.response.start":
                    headers = MutableHeaders(scope=message)
                    for name, value in _HEADERS.items():
                        headers.setdefault(name, value)
                await send(message)

            refused = (
                refusal(scope) if scope["path"].startswith("/") else (HTTPStatus.BAD_REQUEST, "No path.")
            )
            target = JSONResponse({"detail": refused[1]}, refused[0]) if refused else app
            await target(scope, receive, with_headers)

        return answer

    return middleware
