"""The checks that keep other web sites from using the server through the user's browser.

There is no login. Another site can make a browser send a request here, but then the request names that site
in Origin, or, after DNS rebinding, in Host.
"""

import ipaddress
from collections.abc import Awaitable, Callable, Collection
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from capsteer.pipeline.web.photos import MAX_UPLOAD_BYTES

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
MAX_JSON_BYTES = 10**6
UPLOADS = "/api/photos"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """The address that a host spells out, or None if it is a name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class Guard:
    """The middleware. It answers to loopback and to `hosts`, and with `any_address` to every numeric one."""

    def __init__(self, hosts: Collection[str] = (), any_address: bool = False) -> None:
        self._hosts = {*LOOPBACK_NAMES, *map(str.lower, hosts)}
        self._any_address = any_address

    async def __call__(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        refusal = self._refusal(request)
        response = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else await answer(request)
        response.headers.update(HEADERS)
        return response

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        headers, path = request.headers, request.scope["path"]
        host = headers.get("host", "")
        if not self._is_own(host):
            return 400, "This server does not answer to that host name. Start it with --allow-host NAME."
        from_itself = headers.get("origin", f"http://{host}") in (f"http://{host}", f"https://{host}")
        if not from_itself or (path != "/" and headers.get("sec-fetch-site") in ("cross-site", "same-site")):
            return 403, "Requests from other sites' pages are refused."
        if "transfer-encoding" in headers:
            return 411, "The request does not state its size. Send it with a Content-Length."
        size = int(headers.get("content-length", 0))
        limit = MAX_UPLOAD_BYTES if path == UPLOADS else MAX_JSON_BYTES
        if size > limit:
            return (
                413,
                f"The request has {size / 1e6:,.1f} MB, and the limit is {limit // 10**6} MB. Send less.",
            )
        return None

    def _is_own(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return name in self._hosts or (self._any_address and address_of(name) is not None)
