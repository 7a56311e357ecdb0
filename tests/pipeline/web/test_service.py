import io
import re
import signal
import socket
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import httpx
from PIL import Image

from capsteer.pipeline.web import guard, photo_library
from capsteer.pipeline.web.app import STATIC
from capsteer.pipeline.web.guard import Guard


def test_other_sites_and_hosts_are_refused(serve):
    api, open_api = serve(), serve(guard=Guard(["Lab.example", "one.example:8443"], any_address=True))
    port = api.base_url.port
    for client, headers, status in [
        (api, {"Host": f"localhost:{port}"}, 200),
        (api, {"Host": "[::1]:9000", "Origin": "http://[::1]:9000"}, 200),  # through a tunnel
        (api, {"Host": "other.example"}, 400),
        (api, {"Host": "localhost.other.example"}, 400),
        (api, {"Host": "192.0.2.1"}, 400),
        (api, {"Host": "[broken"}, 400),
        (api, {"Origin": "http://other.example"}, 403),
        (api, {"Origin": "null"}, 403),
        (api, {"Origin": f"http://127.0.0.1:{port + 1}"}, 403),
        (api, {"Sec-Fetch-Site": "cross-site"}, 403),
        (open_api, {"Host": "192.0.2.1"}, 200),
        (open_api, {"Host": "lab.example:80"}, 200),
        (open_api, {"Host": "other.example"}, 400),
        # Through a proxy that changes Host, or drops its port:
        (open_api, {"Origin": "https://lab.example"}, 200),
        (open_api, {"Host": "lab.example", "Origin": "http://lab.example:8080"}, 200),
        (open_api, {"Origin": "https://one.example:8443"}, 200),
        (api, {"Origin": "http://localhost:8080", "Sec-Fetch-Site": "same-origin"}, 200),
        (open_api, {"Origin": "https://one.example"}, 403),
        (open_api, {"Origin": "http://192.0.2.1"}, 403),
        (open_api, {"Host": "lab.example:8080", "Origin": "http://lab.example:9090"}, 403),
        (open_api, {"Origin": "https://lab.example:9090", "Sec-Fetch-Site": "same-site"}, 403),
        (api, {"Origin": "https://other.example", "Sec-Fetch-Site": "same-origin"}, 403),
    ]:
        assert client.post("/api/photos", content=api.png(), headers=headers).status_code == status, headers
    page = api.get("/", headers={"Sec-Fetch-Site": "cross-site"})  # a link to it
    assert page.status_code == 200
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]


def test_only_known_photos_are_served_and_as_new_upright_jpegs(serve, project):
    api = serve()
    (project.data / "images/unlisted.png").write_bytes(api.png())
    assert [each["id"] for each in api.call("photos", text="1.PNG")["photos"]] == [
        "corpus:1.png",
        "corpus:11.png",
    ]
    for unknown in (
        "corpus:unlisted.png",
        "corpus:../captions.csv",
        "bundled:camera.png",
        "0.png",
        "upload:",
    ):
        api.call("photo.jpg", status=404, id=unknown)
    api.call("caption", {"photo": str(project.data / "images/0.png")}, 404)
    assert api.get("/%2e%2e/app.py").status_code == 404

    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    Image.new("RGB", (400, 100)).save(stream := io.BytesIO(), "JPEG", exif=exif)
    added = api.post("/api/photos", content=stream.getvalue()).json()
    assert (added["width"], added["height"]) == (100, 400)
    shown = Image.open(io.BytesIO(api.get("/api/photo.jpg", params={"id": added["id"], "side": 40}).content))
    assert (shown.format, shown.size, dict(shown.getexif())) == ("JPEG", (10, 40), {})


def test_bad_uploads_and_requests_get_one_clear_message(serve, monkeypatch):
    api = serve()
    Image.new("1", (8001, 8000)).save(huge := io.BytesIO(), "PNG")
    Image.new("RGB", (8, 8)).save(program := io.BytesIO(), "EPS")
    monkeypatch.setattr(guard, "MAX_UPLOAD_BYTES", 10**6)
    for content, status, message in [
        (b"", 422, "a b.png cannot be read as a photo (its format is unknown)"),
        (program.getvalue(), 422, "its format is unknown"),
        (api.png()[:80], 422, "a b.png cannot be read as a photo"),
        (huge.getvalue(), 422, "a b.png has over 64,000,000 pixels"),
        (bytes(10**6 + 1), 413, "the limit is 1 MB"),
        (iter([api.png()]), 411, "Content-Length"),
    ]:
        response = api.post("/api/photos", content=content, params={"name": "a b.png"})
        assert response.status_code == status
        assert message in response.json()["detail"]
    for body, message in [
        ('{"photo": "a", "tense": "ing"}', "body.tense: Extra inputs"),
        ('{"photo": "a", "regions": [[[0, 0, NaN, 1]]]}', "finite number"),
        ('{"photo": "bundled:coffee.png", "model": "\\ud800"}', "model"),
        ("{", "JSON"),
    ]:
        response = api.post("/api/caption", content=body, headers={"Content-Type": "application/json"})
        assert response.status_code == 422
        assert message in response.json()["detail"]


def test_old_uploads_make_room_and_none_outlasts_the_server(serve, monkeypatch):
    monkeypatch.setattr(photo_library, "KEPT_UPLOAD_BYTES", 2 * photo_library.LEAST_COUNTED_BYTES)
    api = serve()
    first, second, third = (api.upload(red) for red in range(3))
    assert "Add it again" in api.call("photo", status=404, id=first)["detail"]
    kept = {api.service.photos[each].source for each in (second, third)}
    [folder] = {path.parent for path in kept}
    assert set(folder.iterdir()) == kept
    api.service.close()
    assert not folder.exists()


def test_the_schema_describes_every_route_that_the_page_uses(serve):
    paths = serve().get("/openapi.json").json()["paths"]
    assert all(route["description"].endswith(".") for path in paths.values() for route in path.values())
    scripts = "".join(path.read_text() for path in STATIC.glob("*.js"))
    used = set(re.findall(r"""(?<!#)(?:ask|send|change|question)\(\s*["`]([a-z/]+)""", scripts))
    assert len(used) > 18
    assert {f"/api/{path}" for path in used} <= paths.keys()
    assert not re.search(r"innerHTML|insertAdjacentHTML|https?://", scripts)


def test_a_port_that_is_taken_or_a_missing_model_is_refused(cli, project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port N" in cli("serve", "--port", taken.getsockname()[1], *project.options, code=2).err
    for name, message in (
        ("absent.csv", "is no file"),
        (project.data / "captions.csv", "add the column options"),
    ):
        assert message in cli("serve", "--port", 0, "--captions", name, *project.options, code=2).err
    assert "Did you mean" in cli("serve", "--port", 0, "--model", "startr", *project.options, code=2).err


def test_without_training_the_command_captions_an_upload_with_the_starter(tmp_path):
    command = [Path(sys.executable).with_name("capsteer"), "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")
            with httpx.Client(base_url=f"{address}api", timeout=600, trust_env=False) as api:
                photo = api.post(
                    "/photos", content=(files("skimage.data") / "coffee.png").read_bytes()
                ).json()
                request = {"photo": photo["id"], "words": 12, "levels": {"tense": "ing"}, "strict": True}
                plain = api.post("/caption", json=request).json()
                regions = [[[170, 15, 410, 305]], [[0, 0, 600, 400]]]  # the cup, and then the table
                pointed = api.post("/caption", json={"photo": photo["id"], "regions": regions}).json()
        finally:
            server.send_signal(signal.SIGINT)
    assert (len(plain["caption"].split()), plain["produced"]["tense"]) == (12, "ing")
    assert "cup" in plain["caption"]
    assert "cup" in pointed["pieces"][0]["text"]
    assert [piece["boxes"] for piece in pointed["pieces"]] == [*regions, []]
    assert not list(tmp_path.iterdir())
