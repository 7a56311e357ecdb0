import io
import re
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from capsteer.common.parquet import read_table
from capsteer.extract.detectors import registry
from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.web.app import create_app

expect.set_options(timeout=60_000)
# The browser logs every refused request, and that it may not style what is typed over a marked phrase.
HARMLESS = re.compile("Failed to load resource|Applying inline style")
LOAD_DETECTOR = registry.load_detector


class Api(httpx.Client):
    """A client of one server."""

    def call(self, path, body=None, status=200, **query):
        method = "GET" if body is None else "POST"
        response = self.request(method, f"/api/{path}", json=body, params=query)
        assert response.status_code == status, response.text
        return response.json()

    def upload(self, red=0, name="photo.png"):
        """The id of a new photo of 200 x 100 pixels, whose colour is that of the project's photo `red`."""
        return self.post("/api/photos", content=self.png(red), params={"name": name}).json()["id"]

    def caption_all(self, **controls):
        """Caption the list, and give the batch's last progress."""
        self.call("captions/batch", controls)
        return self.wait_for(
            lambda: (batch := self.call("captions/status")["batch"])["running"] is False and batch
        )

    @staticmethod
    def wait_for(condition):
        deadline = time.monotonic() + 120
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return found

    @staticmethod
    def png(red=0):
        Image.new("RGB", (200, 100), (red, 2, 3)).save(stream := io.BytesIO(), "PNG")
        return stream.getvalue()


@pytest.fixture
def serve(project):
    """Starts a server of the project on loopback, and gives its client, whose `stop` ends it."""

    @contextmanager
    def running(*models, overrides=(), guard=None, options=None, captions=None, port=0):
        options = options or JobOptions(str(project.recipe), project.data, project.work, overrides)
        app = create_app(options, models, guard, captions)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", log_config=None))
        with socket.create_server(("127.0.0.1", port)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"

            def stop():
                server.should_exit = True
                thread.join()

            try:
                with Api(base_url=address, timeout=120, trust_env=False) as api:
                    api.service, api.stop = app.state.service, stop
                    yield api
            finally:
                stop()

    with ExitStack() as stack:
        yield lambda *models, **options: stack.enter_context(running(*models, **options))


@pytest.fixture
def siglip_too(monkeypatch, detector):
    """Leaves the tiny SigLIP and SmolVLM real, beside the project's stand-in for DETR."""
    monkeypatch.setattr(
        registry,
        "load_detector",
        lambda s, device: detector if s.detector == "detr" else LOAD_DETECTOR(s, device),
    )


@pytest.fixture
def built(cli, project):
    """Runs a stage on the command line, and gives the rows of one of its tables by caption id."""

    def run(stage="annotate", *options):
        folder = Path(cli(stage, *project.options, *options).out.strip())
        rows = {row["caption_id"]: row for row in read_table(folder / "annotations.parquet").to_pylist()}
        if (folder / "boxes.parquet").exists():
            boxes = {
                row["image_id"]: row["boxes"] for row in read_table(folder / "boxes.parquet").to_pylist()
            }
            for row in rows.values():
                own = boxes[row["image_id"]]
                row["boxes"] = [[own[number - 1] for number in region] for region in row["region_boxes"]]
        return rows

    return run


class Tab:
    """A browser's page, with the gestures that the tests share. Anything else is asked of the page."""

    def __init__(self, page):
        self.page = page

    def __getattr__(self, name):
        return getattr(self.page, name)

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def field(self, label):
        """The first field on show whose label starts so."""
        return self.page.get_by_label(re.compile(rf"^\s*{label}", re.I)).locator("visible=true").first

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def come_back(self):
        """Return to the tab from another."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def fits(self):
        return self.page.evaluate("document.documentElement.scrollWidth") <= self.page.viewport_size["width"]

    def send_files(self, kind, files):
        """Drop or paste files, given by name."""
        self.page.evaluate(
            """([kind, files]) => {
                const data = new DataTransfer();
                for (const [name, bytes] of files) data.items.add(new File([new Uint8Array(bytes)], name));
                const init = { dataTransfer: data, clipboardData: data, bubbles: true };
                document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, init));
            }""",
            [kind, [[name, list(content)] for name, content in files.items()]],
        )

    def drag(self, stage, size, start, end, touch=False):
        """Drag between two points, which are in the photo's pixels."""
        self.locator(stage).evaluate("stage => stage.scrollIntoView({block: 'end'})")
        frame = self.locator(stage).bounding_box()
        first, middle, last = (
            {"x": frame["x"] + x / size[0] * frame["width"], "y": frame["y"] + y / size[1] * frame["height"]}
            for x, y in (start, [(a + b) / 2 for a, b in zip(start, end, strict=True)], end)
        )
        if touch:
            session = self.context.new_cdp_session(self.page)
            for kind, points in (("Start", [first]), ("Move", [middle]), ("Move", [last]), ("End", [])):
                session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        else:
            self.mouse.move(**first)
            self.mouse.down()
            self.mouse.move(**last, steps=3)
            self.mouse.up()

    @contextmanager
    def holding(self, path):
        """Keep the block's request to a route waiting until the block ends."""
        self.page.evaluate(
            """path => {
                const send = fetch, { promise, resolve } = Promise.withResolvers();
                window.letGo = null;
                window.fetch = (address, init) => {
                    if (address !== `api/${path}`) return send(address, init);
                    [window.fetch, window.letGo] = [send, resolve];
                    return promise.then(() => send(address, init));
                };
            }""",
            path,
        )
        yield
        self.page.wait_for_function("() => Boolean(window.letGo)")
        self.page.evaluate("letGo()")

    @contextmanager
    def failing(self, path):
        """Let no request to a route reach the server while the block runs."""
        ended = threading.Event()
        self.page.route(
            f"**/api/{path}", lambda route: route.continue_() if ended.is_set() else route.abort()
        )
        yield
        ended.set()


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a server's page in a tab. Afterwards none may have failed, or have asked another address."""
    problems, contexts = [], {}

    def open_tab(api, view="", phone=False, address=""):
        address = address or str(api.base_url)
        if phone not in contexts:
            contexts[phone] = browser.new_context(
                viewport={"width": 375, "height": 720} if phone else {"width": 1280, "height": 1000},
                has_touch=phone,
                is_mobile=phone,
                permissions=["clipboard-read", "clipboard-write"],
            )
        page = contexts[phone].new_page()
        page.on("console", lambda said: HARMLESS.match(said.text) or problems.append(said.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on("request", lambda asked: asked.url.startswith(address) or problems.append(asked.url))
        page.goto(f"{address}/#{view}")
        expect(page.locator("nav [aria-current]")).to_be_visible()
        return Tab(page)

    yield open_tab
    for context in contexts.values():
        context.close()
    assert problems == []
