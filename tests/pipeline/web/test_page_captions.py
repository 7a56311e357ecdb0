"""The Captions view in Chromium, also behind nginx."""

import csv
import json
import re
import shutil
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect

from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.web.guard import Guard
from capsteer.pipeline.web.schemas import CaptionAnswer
from capsteer.pipeline.web.steering import Steering
from capsteer.train.inference.request import PhotoCaption

NGINX = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        # Only to loopback and over HTTPS does a browser send Sec-Fetch-Site, so one way does without it.
        location /changes-host/ {{ proxy_pass {server}/; proxy_set_header Sec-Fetch-Site ""; }}
        location /drops-port/ {{ proxy_pass {server}/; proxy_set_header Host $host; }}
    }}
}}"""


def draft(name, caption, match, **fields):
    row = {"image": name, "caption": caption, "options": "model=1a2b3c4d", "match": match}
    return json.dumps(row | fields) + "\n"


@pytest.fixture
def file(project):
    """Drafts of three of the project's photos."""
    (path := project.data / "drafts.jsonl").write_text(
        draft("images/0.png", "A man by a <b>door</b>.", 0.9)
        + draft("images/1.png", "A man with a kite.", 0.3, doubtful=["a kite"], others=["A man.", "A boy."])
        + draft("images/2.png", "A cat.", 0.6)
    )
    return path


def saved(file):
    return [
        (row["caption"], row["options"].partition(" ")[0])
        for row in map(json.loads, file.read_text().splitlines())
    ]


def test_from_a_folder_through_edits_and_a_restart_to_a_model_and_a_file(
    cli, project, serve, visit, write, tiny_smolvlm, siglip_too
):
    first_model = cli("train-xe", *project.options).out.strip()
    settings = [
        f"model.base={tiny_smolvlm}",
        "model.max_words=9",
        "evaluate.metrics=cider",
        "train-xe.epochs=1",
    ]
    options = JobOptions(work=project.work, overrides=settings)
    folder = write(
        {f"{n:02}.png": 20 * n for n in range(12)} | {"x.txt": "", ".y.png": 0, "z.png": b"?"}, "trip"
    )
    api = serve(first_model, options=options)
    tab = visit(api, "captions")
    editors, focused = tab.locator(".listed .editor"), tab.locator(".listed .editor:focus")
    tab.set_input_files("#folder", folder)
    expect(tab.locator("#adding-problem")).to_contain_text(
        "1 file could not be added:\ntrip/z.png cannot be read"
    )
    tab.locator("#batch-settings > summary").click()
    tab.field("Words").fill("3")
    tab.button("Caption 12 photos").click()
    expect(editors).to_have_text([re.compile(r"^\w+ \w+ \w+$")] * 12)

    editors.first.focus()
    for number in range(10):
        expect(focused).to_have_accessible_name(f"Caption of trip/{number:02}.png")
        focused.fill(f"ohwx, a dog is running {number}")
        if number == 4:
            api.stop()
            tab.press("Enter")
            expect(tab.locator(".listed:focus-within")).to_contain_text("Not saved")
            api = serve(first_model, options=options, port=api.base_url.port)
            tab.reload()
            expect(focused).to_have_text("ohwx, a dog is running 4")
        tab.press("Enter")
    tab.button("Teach 10 captions").click()
    tab.button("Stop teaching").click()
    tab.button("Teach 10 captions").click()
    expect(tab.locator("#teaching")).to_be_visible()
    tab.reload()
    expect(tab.locator("#teaching")).to_be_visible()
    tab.locator("#batch-settings > summary").click()
    expect(tab.field("Words")).to_have_value("3")
    tab.field("Words").fill("")  # a model with random weights cannot count
    tab.button("Caption the other 2 with taught-1").click(timeout=300_000)
    expect(editors).to_have_text([re.compile("^ohwx, ")] * 2)

    with tab.expect_download() as download:
        tab.get_by_role("link", name="CSV").click()
    rows = list(csv.DictReader(Path(download.value.path()).read_text("utf-8-sig").splitlines()))
    assert [(row["image"], row["caption"]) for row in rows[:10]] == [
        (f"trip/{number:02}.png", f"ohwx, a dog is running {number}") for number in range(10)
    ]
    assert [row["caption"][:5] for row in rows[10:]] == ["ohwx,"] * 2
    lesson, own = project.work / "workbench/taught-1", project.work / "own.toml"
    command = json.loads(cli("init", lesson, "-o", own, "--json").out)["next"]
    assert (
        "adapt: cached"
        in cli(*command[1:], "--work", project.work, *(f"--set={each}" for each in settings)).err
    )


def test_mending_by_keyboard_beside_a_second_tab(serve, visit, file):
    api = serve(captions=file)
    other, tab = visit(api), visit(api)
    editors, row = tab.locator(".listed .editor"), tab.locator(".listed:focus-within")
    expect(editors).to_have_text(["A man with a kite.", "A cat.", "A man by a <b>door</b>."])
    expect(tab.locator("mark.doubtful")).to_have_text("a kite")
    tab.field("Text").press("Enter")
    expect(row).to_contain_text("5 words · 18 characters")
    tab.keyboard.type(" Up.")
    expect(row).to_contain_text("6 words · 22 characters")
    for text in ("A man.", "A boy.", "A man with a kite. Up.", "A man."):
        tab.press("ArrowDown")
        expect(editors.first).to_have_text(text)
    tab.press("Enter")
    expect(row).to_contain_text("A cat.")
    tab.keyboard.type("?")
    tab.press("Escape", "Enter")
    expect(tab.locator("#captions-said")).to_have_text("Accepted the caption of images/2.png.")
    assert saved(file)[1:] == [("A man.", "edited"), ("A cat.", "accepted")]

    other.locator(".listed .editor").first.fill("A girl.")
    other.press("Enter")
    expect(other.locator(".listed").first).to_contain_text("changed elsewhere, to: A man.")
    other.button("Discard").click()
    expect(other.locator(".listed .editor").first).to_have_text("A man.")

    tab.get_by_text("Find and replace").press("Enter")
    tab.field("Whole words").fill("man")
    tab.field("Replace by").fill("guard")
    tab.button("Replace in 2 captions").press("Enter")
    expect(editors).to_have_text(["A guard by a <b>door</b>."])
    tab.field("Show").select_option("all")
    expect(editors).to_have_count(3)
    tab.locator(".listed").last.get_by_role("link", name="Steer", exact=True).click()
    expect(tab.locator("#steer")).to_be_visible()
    tab.go_back()
    expect(tab.field("Show")).to_have_value("all")
    for said in ("replaced 'man' by 'guard' in 2 captions", "accepted the caption of images/2.png"):
        tab.button("Undo").press("Enter")
        expect(tab.locator("#captions-said")).to_have_text(f"Undone: {said}.")
    expect(row).to_contain_text("A cat.")
    assert saved(file)[1:] == [("A man.", "edited"), ("A cat.", "model=1a2b3c4d")]


def test_a_dropped_folder_is_captioned_without_moving_the_row_in_use(
    serve, visit, write, tmp_path, monkeypatch
):
    go = threading.Semaphore(0)

    def caption_once(self, model, photo, request):
        assert go.acquire(timeout=60)
        return PhotoCaption("", f"Number {photo.stem}.", {}, {}, match=0.9 - int(photo.stem) / 10)

    monkeypatch.setattr(Steering, "caption_once", caption_once)
    monkeypatch.setattr(Steering, "caption", lambda *_: CaptionAnswer(caption="Written now."))
    (file := tmp_path / "empty.csv").write_text("image,caption,options,match\n")
    tab = visit(serve(captions=file), "steer")
    folder = write({"1.png": 1, "in/2.png": 2, "in/3.png": 3, "notes.txt": ""}, "trip")
    session, data = tab.context.new_cdp_session(tab.page), {"items": [], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send(
            "Input.dispatchDragEvent", {"type": kind, "x": 9, "y": 9, "data": data | {"files": [str(folder)]}}
        )
    editors = tab.locator(".listed .editor")
    tab.button("Caption 3 photos").press("Enter")
    go.release()
    expect(editors).to_have_text(["Number 1.", "", ""])
    editors.first.focus()
    go.release()
    expect(tab.locator("#batch")).to_contain_text("Captioning: 2 of 3")
    tab.button("Stop captioning").click()
    expect(tab.button("Caption 1 photo")).to_be_focused()
    go.release()
    expect(editors).to_have_text(["Number 1.", "", ""])
    tab.button("Show new").press("Enter")
    expect(editors).to_have_text(["Number 2.", "Number 1.", ""])
    tab.press("ArrowDown")  # a CSV file holds no candidates
    expect(editors.first).to_have_text("Written now.")
    tab.press("PageDown")
    expect(tab.locator("#captions-said")).to_have_text("Edited the caption of trip/in/2.png.")


@pytest.fixture
def nginx(tmp_path):
    """Starts nginx on loopback, before a server, and gives its port."""
    if not (program := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        pytest.skip("no nginx on the PATH")
    started = []

    def start(api):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, server=api.base_url))
        started.append(subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]))

        def listens():
            assert started[-1].poll() is None
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        api.wait_for(listens)
        return port

    yield start
    for process in started:
        process.terminate()
        process.wait()


def test_by_touch_behind_nginx(serve, visit, file, nginx):
    api = serve(captions=file, guard=Guard(["lab.localhost"]))
    port = nginx(api)
    for number, path in enumerate(["changes-host", "drops-port"]):
        tab = visit(api, "steer", phone=True, address=f"http://lab.localhost:{port}/{path}")
        tab.send_files("drop", {f"{path} {red}.png": api.png(red) for red in range(2)})
        expect(tab.locator("#captions-said")).to_have_text("Added 2 photos.")
        first = tab.locator(".listed").first
        if not number:
            tab.button("Another", first).tap()
        tab.button("Accept" if number else "Save", first).tap()
        expect(tab.locator(".listed").nth(1)).to_be_focused()
        assert tab.fits()
    assert saved(file)[1:3] == [("A man.", "edited"), ("A cat.", "accepted")]
