import hashlib
import io
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from types import SimpleNamespace

import pytest

from capsteer.common import fetching

CONTENT = Random(0).randbytes(3_000)


@pytest.fixture
def server(monkeypatch):
    """Serves `content`, at most `limit` bytes a request, and notes where each answer started."""
    state = SimpleNamespace(content=CONTENT, limit=10**9, ranges=True, starts=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if "absent" in self.path:
                return self.send_error(404)
            tag, size = f'"{hash(state.content)}"', len(state.content)
            asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
            start = int(asked[1]) if asked and state.ranges and self.headers["If-Range"] == tag else 0
            state.starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("ETag", tag)
            self.send_header("Content-Length", size - start)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
            self.end_headers()
            self.wfile.write(state.content[start : start + state.limit])

        def log_message(self, *_):
            pass

    monkeypatch.setattr(fetching, "PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        state.url = f"http://127.0.0.1:{running.server_port}"
        yield state
        running.shutdown()


@pytest.fixture
def download(cli, tmp_path, server):
    def run(entry='gives = ["file"]', name="file", code=0):
        recipe = tmp_path / "recipe.toml"
        recipe.write_text(f'extends = "flickr8k"\n[[download.files]]\nurl = "{server.url}/{name}"\n{entry}')
        return cli("download", "--recipe", recipe, "--data", tmp_path / "data", code=code)

    return run


def archive(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        for name, text in files.items():
            file.writestr(name, text)
    return content.getvalue()


def test_a_broken_download_continues_also_in_the_next_run(download, server, tmp_path):
    entry, server.limit = f'gives = ["file"]\nsha256 = "{hashlib.sha256(CONTENT).hexdigest()}"', 500
    assert "the connection broke" in download(entry, code=2).err
    assert not (tmp_path / "data/file").exists()
    assert "Ask Julia Hockenmaier" in download(entry).out
    assert "present" in download(entry).out
    assert server.starts == [0, 500, 1_000, 1_500, 2_000, 2_500]
    assert (tmp_path / "data/file").read_bytes() == CONTENT


@pytest.mark.parametrize("change", [{"ranges": False}, {"content": CONTENT[::-1]}])
def test_a_part_is_dropped_if_the_server_cannot_continue_it(download, server, tmp_path, change):
    server.limit = 500
    download(code=2)
    vars(server).update(change, limit=10**9)
    download()
    assert (tmp_path / "data/file").read_bytes() == server.content


def test_only_the_named_parts_are_unpacked_and_nothing_is_overwritten(download, server, tmp_path):
    server.content = archive(
        {"a/1": "1", "a/../../../../../escaped": "", "ab/2": "", "c/x": "new", "c/y": "y"}
    )
    (tmp_path / "data/c").mkdir(parents=True)
    (tmp_path / "data/c/x").write_text("mine")
    download('gives = ["a", "c/x", "c/y"]\nunpack = true')
    files = {str(p.relative_to(tmp_path)): p.read_text() for p in tmp_path.rglob("*/[!.]*") if p.is_file()}
    assert files == {"data/a/1": "1", "data/a/escaped": "", "data/c/x": "mine", "data/c/y": "y"}


@pytest.mark.parametrize(
    ("name", "content", "entry", "message"),
    [
        ("absent", b"", "", "404"),
        ("file", b"abc", f'sha256 = "{"0" * 64}"', "SHA-256 is not"),
        ("file", b"<!DOCTYPE html><p>Log in", "", "a web page"),
        ("a.zip", archive({"file": "right"}).replace(b"right", b"wrong"), "unpack = true", "damaged archive"),
        ("a.zip", archive({"file": "right"}).replace(b"right", b"wrong"), "", "damaged archive"),
        ("a.zip", archive({"other": ""}), "unpack = true", "holds no file"),
    ],
)
def test_a_wrong_file_is_never_put_in_place(download, server, tmp_path, name, content, entry, message):
    server.content = content
    assert message in download(f'gives = ["file"]\n{entry}', name, code=2).err
    assert not (tmp_path / "data/file").exists()


def test_a_recipe_cannot_write_outside_the_data_folder(download, server):
    assert "inside the data folder" in download('gives = ["../file"]', code=2).err
    assert server.starts == []


def test_a_dry_run_names_cocos_files(cli, tmp_path):
    (tmp_path / "val2014").mkdir()
    lines = cli("download", "--recipe", "coco", "--data", tmp_path, "--dry-run").out.splitlines()
    assert ["would be downloaded" in line for line in lines] == [True, True, True, False, True]
    assert [path.name for path in tmp_path.iterdir()] == ["val2014"]
