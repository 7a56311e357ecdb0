"""The checks on every request.

There is no login. Another site can make a browser send a request here, but then the request names that site
in Origin, or, after DNS rebinding, in Host.
"""

import ipaddress
from collections.abc import Awaitable, Callable, Collection
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from capsteer.pipeline.web.photo_library import MAX_UPLOAD_BYTES

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
MAX_JSON_BYTES = 10**6
UPLOADS = "/api/photos"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Guard:
    """Middleware that refuses requests from other sites, and those that are too large.

    It answers to the loopback names, to the name that is `bound`, and with `any_address` to every numeric
    address. It also answers to `hosts`, as NAME or NAME:PORT, which may be those of a proxy.
    """

    def __init__(self, hosts: Collection[str] = (), any_address: bool = False, bound: str = "") -> None:
        self._allowed = {_name_and_port(host) for host in hosts}
        self._names = {*LOOPBACK_NAMES, bound.lower(), *(name for name, _ in self._allowed)} - {""}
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
        site = headers.get("sec-fetch-site")
        from_itself = self._is_own_page(headers.get("origin", f"http://{host}"), host, site)
        if not from_itself or (path != "/" and site in ("cross-site", "same-site")):
            remedy = "Behind a proxy, start the server with --allow-host and the name in the address bar."
            return 403, f"Requests from other sites' pages are refused. {remedy}"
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

    def _is_own(self, address: str) -> bool:
        name, _ = _name_and_port(address)
        return name in self._names or (self._any_address and address_of(name) is not None)

    def _is_own_page(self, origin: str, host: str, site: str | None) -> bool:
        """Whether a request comes from this server's page, although a proxy may have changed its Host."""
        if origin in (f"http://{host}", f"https://{host}"):
            return True
        if site == "same-origin":  # which a browser says only to loopback, or over HTTPS
            return self._is_own(origin)
        (name, port), (asked, asked_port) = _name_and_port(origin), _name_and_port(host)
        is_other_port = name == asked and asked_port is not None
        return bool(name) and (
            (name, port) in self._allowed or ((name, None) in self._allowed and not is_other_port)
        )


def _name_and_port(address: str) -> tuple[str, int | None]:
    """Those of an origin or a host. The name is empty if the address is malformed."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        return parts.hostname or "", parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        return "", None


def address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """The address that a host spells out, or None if it is a name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
