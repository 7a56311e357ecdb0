"""The web application, and the server that runs it."""

import gc
import socket
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from importlib import metadata
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from capsteer.common.console import say
from capsteer.common.errors import UserError
from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.web.caption_routes import caption_routes
from capsteer.pipeline.web.guard import Guard, address_of
from capsteer.pipeline.web.review_routes import review_routes
from capsteer.pipeline.web.routes import photo_routes, steer_routes
from capsteer.pipeline.web.schemas import Refusal
from capsteer.pipeline.web.service import Service

STATIC = Path(__file__).parent / "static"
DESCRIPTION = (
    "Steered captions, a list of captions to edit and to teach a model, and corrections of annotations."
)


def create_app(
    options: JobOptions, models: Sequence[str] = (), guard: Guard | None = None, captions: Path | None = None
) -> FastAPI:
    """The page and its API. The named `models` are offered first, and `captions` is the file to open."""
    service = Service(options, models, captions)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        service.close()

    # FastAPI's own pages for the schema would load their scripts from the network.
    app = FastAPI(
        title="capsteer",
        description=DESCRIPTION,
        version=metadata.version("capsteer"),
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        responses={"default": {"model": Refusal, "description": "The request is refused."}},
    )
    app.state.service = service
    app.middleware("http")(guard or Guard())
    for kind in (UserError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    for routes in (steer_routes, photo_routes, caption_routes, review_routes):
        app.include_router(routes, prefix="/api")
    app.mount("/", StaticFiles(directory=STATIC, html=True))
    return app


def _refuse(_: Request, error: Exception) -> JSONResponse:
    """The answer to a failed request, which is one message."""
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors()[:5])
        return JSONResponse({"detail": " ".join(faults)}, 422)
    if isinstance(error, OSError):
        remedy = "Check the path, its permissions and the free space."
        return JSONResponse({"detail": f"{error.filename}: {error.strerror}. {remedy}"}, 500)
    return JSONResponse({"detail": str(error)}, 422)


def run_server(
    options: JobOptions,
    models: Sequence[str],
    host: str,
    port: int,
    allowed_hosts: Sequence[str],
    on_ready: Callable[[str], None],
    captions: Path | None = None,
) -> None:
    """Serve until Ctrl-C. `on_ready` is given the page's address. The port 0 means any free one."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {str(error.strerror).partition(' (')[0]}. Check "
            "--host, or choose another with --port N."
        ) from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms
        bound, port = listener.getsockname()[:2]
        address = address_of(bound)
        assert address
        app = create_app(options, models, Guard(allowed_hosts, not address.is_loopback, host), captions)
        if not address.is_loopback:
            say("warning: there is no login. Whoever reaches this port can see and change your captions.")
        shown = "localhost" if address.is_unspecified else f"[{host}]" if ":" in host else host
        on_ready(f"http://{shown}:{port}/")
        sys.setswitchinterval(0.001)  # or each file operation of a save waits 5 ms for a busy worker
        gc.set_threshold(*gc.get_threshold()[:2], 10_000)  # a full collection holds a save up for 0.25 s
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=1)
        uvicorn.Server(config).run([listener])
