"""The list of captions, through the API."""

import csv
import io
import json
import threading
from pathlib import Path
from zipfile import ZipFile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsteer.pipeline.web import steering
from capsteer.train.inference.caption_list import CaptionList
from capsteer.train.inference.caption_table import CaptionTable
from capsteer.train.inference.request import PhotoCaption, PhotoFailure
from capsteer.train.inference.stamps import Stamps

DRAFTS = {
    "a.png": ("A man and a woman.", 0.9, []),
    "b.png": ("Man on a stop sign.", 0.4, ["a stop sign"]),
    "sub/c.png": ("=A café, with “a dog”", 0.7, []),
    "a.jpg": ("A cat.", None, []),
}


@pytest.fixture(params=["csv", "jsonl"])
def file(request, write, tmp_path, monkeypatch):
    """What `caption photos -o photos/captions.csv` would write, or .jsonl."""
    monkeypatch.chdir(tmp_path)
    write({name: red for red, name in enumerate(DRAFTS)}, "photos")
    path = Path(f"photos/captions.{request.param}")
    table = CaptionTable(path, Stamps({"model": "1a2b3c4d", "beam": 2}, strict=True))
    for name, (text, match, doubtful) in DRAFTS.items():
        result = PhotoCaption(
            f"photos/{name}", text, {}, {}, match=match, doubtful=doubtful, others=["A hen."]
        )
        table.add(Path("photos", name), result)
    return path


def rows(api, **query):
    return {row["image"].removeprefix("photos/"): row for row in api.call("captions", **query)["captions"]}


def states(api):
    return {name: row["state"] for name, row in rows(api).items()}


def edit(api, name, caption=None, seen=None):
    row = rows(api)[name]
    seen = row["caption"] if seen is None else seen
    return api.call(
        "captions/edit", {"id": row["id"], "seen": seen, "caption": seen if caption is None else caption}
    )


def add(api, red, name):
    return api.call("captions/add", {"photo": api.upload(red, name)})


def test_the_least_sure_come_first_and_edits_reach_the_file_and_init(serve, file, read_corpus, monkeypatch):
    api = serve(captions=file)
    assert [(name, row["caption"], row["match"], row["doubtful"]) for name, row in rows(api).items()] == [
        (name, *DRAFTS[name]) for name in ("b.png", "sub/c.png", "a.png", "a.jpg")
    ]
    assert list(rows(api, show="unsure")) == ["b.png", "sub/c.png"]
    assert list(rows(api, text="CAFE\u0301")) == ["sub/c.png"]
    untouched = file.read_text().splitlines()[-2:]
    assert edit(api, "a.png")["said"] == "accepted the caption of photos/a.png"
    assert edit(api, "a.png")["undo"] == ""
    edited = edit(api, "b.png", " A man,\n“Tom”; ")["row"]
    assert (edited["caption"], edited["state"], edited["match"]) == ("A man, “Tom”;", "edited", None)
    assert file.read_text().splitlines()[-2:] == untouched
    assert "control character" in edit(api, "a.jpg", "a\0b")["refusal"]
    found = read_corpus(file.parent, captions=[file.name]).rows
    assert [text for *_, text in found] == ["A man and a woman.", "A man, “Tom”;"]

    monkeypatch.chdir("photos/sub")
    again = serve(captions=Path("..", file.name))
    assert states(again) == {"sub/c.png": "draft", "a.jpg": "draft", "a.png": "accepted", "b.png": "edited"}
    assert again.call("photo", id=rows(again)["b.png"]["photo"])["width"] == 16


def test_a_spreadsheets_form_columns_and_edits_stay(serve, file):
    stamp = "model=1a2b3c4d beam=2 photo=0 text=0 format=2"
    lines = ["\ufeffNote;Caption;Image;Options;Match", f"mine;Edited there.;photos/a.png;{stamp};0,3"]
    lines += [
        "x;Of the last release.;photos/b.png;model=1a2b3c4d beam=2;0,25",
        ";;;;",
        "y;Typed.;photos/a.png;;",
    ]
    (path := Path("mine.csv")).write_bytes("\r\n".join(lines).encode())
    api = serve(captions=path)
    listed = api.call("captions")["captions"]
    assert [(row["state"], row["match"]) for row in listed] == [
        ("draft", 0.25),
        ("edited", None),
        ("accepted", None),
    ]
    api.call("captions/edit", {"id": listed[2]["id"], "seen": "Typed.", "caption": "One; two."})
    assert path.read_bytes().decode() == "\r\n".join(
        [*lines[:-1], 'y;"One; two.";photos/a.png;edited format=2;', ""]
    )
    assert api.caption_all(again=True)["total"] == 0  # the draft may have been edited, and does not show it
    path.write_text("image,caption,options\na.png,A dog.,accepted format=3\n")
    assert "Upgrade capsteer" in api.call("captions", status=422)["detail"]


def test_two_servers_lose_nothing_and_undo_outlasts_them(serve, file):
    one, other, before = serve(captions=file), serve(captions=file), file.read_bytes()
    draft = DRAFTS["b.png"][0]
    first = edit(one, "b.png", "Mine.")
    clash = edit(other, "b.png", "Theirs.", seen=draft)
    assert (clash["refusal"], clash["undo"]) == ("This caption has been changed elsewhere, to: Mine.", "")
    second = edit(other, "b.png", "Theirs.")
    assert "has been changed since" in one.call("captions/undo", {"undo": first["undo"]}, 422)["detail"]
    again = serve(captions=file)
    for step in (second, first):
        assert (
            again.call("captions/undo", {"undo": step["undo"]})["said"]
            == "edited the caption of photos/b.png"
        )
    assert file.read_bytes() == before
    assert "another file" in serve().call("captions/undo", {"undo": first["undo"]}, 422)["detail"]
    again.call("captions/undo", {"undo": "../captions"}, 422)

    listed = rows(again)
    for row_id in (listed["a.png"]["id"], None):
        step = again.call("captions/remove", {"id": row_id})
        assert len(rows(again)) == 4 - step["count"] == (3 if row_id else 0)
        again.call("captions/undo", {"undo": step["undo"]})
        assert rows(again) == listed


def test_replacing_takes_whole_words_and_leaves_a_draft_to_be_checked(serve, file):
    api = serve(captions=file)
    edit(api, "a.png")
    before, asked = rows(api), {"find": "man", "replacement": r"person \1"}
    assert (api.call("captions/replace", asked | {"dry_run": True})["count"], rows(api)) == (2, before)
    step = api.call("captions/replace", asked)
    assert [
        (row["caption"], row["state"], row["doubtful"]) for row in map(rows(api).get, ("a.png", "b.png"))
    ] == [
        (r"A person \1 and a woman.", "edited", []),
        (r"Person \1 on a stop sign.", "replaced", ["a stop sign"]),
    ]
    assert "b.png" in rows(api, show="unchecked")
    api.call("captions/undo", {"undo": step["undo"]})
    assert rows(api) == before
    api.call("captions/replace", {"find": "and a woman", "replacement": ""})
    assert rows(api)["a.png"]["caption"] == "A man."
    assert api.call("captions/replace", {"find": ".*", "replacement": ""})["count"] == 0


def test_exports_keep_text_as_text_and_a_models_captions_as_its_own(serve, file, read_corpus):
    api = serve(captions=file)
    edit(api, "a.png")
    edit(api, "a.jpg", "")
    add(api, 9, "../../holiday/-d.png")
    edit(api, "holiday/-d.png", "@Tom")

    def exported(kind):
        return api.get("/api/captions/export", params={"format": kind}).content

    table = list(csv.DictReader(io.StringIO(exported("csv").decode("utf-8-sig"))))
    assert [(row["image"], row["caption"], row["options"].split()[0]) for row in table] == [
        ("photos/a.png", "A man and a woman.", "accepted"),
        ("photos/b.png", "Man on a stop sign.", "model=1a2b3c4d"),
        ("photos/sub/c.png", "'=A café, with “a dog”", "model=1a2b3c4d"),
        ("holiday/-d.png", "'@Tom", "edited"),
    ]
    lines = list(map(json.loads, exported("jsonl").splitlines()))
    assert [row["caption"] for row in lines[2:]] == [DRAFTS["sub/c.png"][0], "@Tom"]
    Path("photos/a.jpg").unlink()
    ZipFile(io.BytesIO(exported("sidecars"))).extractall()
    assert Path("photos/sub/c.txt").read_text() == "=A café, with “a dog”\n"
    assert [text for *_, text in read_corpus(Path("photos"), format="sidecar").rows] == ["A man and a woman."]

    names = ["/mnt/x/a.png", "/mnt/x/a.jpg", "/mnt/x/y/../../z/b.png"]
    file.write_text(
        "".join(json.dumps({"image": name, "caption": "A.", "options": ""}) + "\n" for name in names)
        if file.suffix == ".jsonl"
        else "image,caption,options\n" + "".join(f"{name},A.,\n" for name in names)
    )
    assert ZipFile(io.BytesIO(exported("sidecars"))).namelist() == ["x/a.png.txt", "x/a.jpg.txt", "z/b.txt"]


def test_added_photos_are_kept_once_under_their_names_and_move_with_the_work_folder(serve, project, cli):
    api = serve()
    names = [add(api, red, name)["image"] for red, name in [(1, "x/a.png"), (1, "x\\a.png"), (2, "x/a.png")]]
    assert names == ["x/a.png", "x/a.png", "x/a (2).png"]
    api.call("captions/add", {"photo": "corpus:3.png"})
    for name in ("..", "a\n.png", "é" * 130):
        assert "plain one" in api.call("captions/add", {"photo": api.upload(0, name)}, 422)["detail"]
    api.stop()
    cli("gc", "--yes", "--models", "--other-recipes", "--unknown-origin", *project.options)
    project.work = project.work.rename(project.work.with_name("moved"))
    again = serve()
    assert [again.call("photo", id=row["photo"])["width"] for row in rows(again).values()] == [20, 200, 200]


def test_a_batch_writes_what_the_command_would_and_never_over_a_persons_text(serve, cli, project, tmp_path):
    cli("train-xe", *project.options)
    path, photos = tmp_path / "mine.csv", [project.data / f"images/{number}.png" for number in range(4)]
    cli("caption", *photos, *project.options, "--model", "train-xe", "-o", path, "--words", "3")
    api = serve("train-xe", captions=path)
    assert api.caption_all(words=3, strict=True, again=True)["total"] == 0
    first, second, *_ = rows(api)
    edit(api, first)
    edit(api, second, "My own.")
    assert api.caption_all(words=[5, 6], strict=True)["total"] == 0
    assert "1 to 14 words" in api.caption_all(words=99, again=True)["problem"]
    assert api.caption_all(words=[5, 6], strict=True, again=True)["done"] == 2
    assert [len(row["caption"].split()) for row in rows(api, show="checked").values()] == [3, 2]
    assert all(len(row["caption"].split()) in (5, 6) for row in rows(api, show="unchecked").values())
    continued = cli("caption", *photos, *project.options, "--model", "train-xe", "-o", path, "--words", "5-6")
    assert "4 of the photos have a caption already" in continued.err


def test_a_batch_gives_way_to_edits_reports_failures_and_continues_after_a_stop(serve, monkeypatch):
    api, asked, go = serve(), [], threading.Semaphore(0)
    for red, name in enumerate("abcd"):
        add(api, red, name)

    def caption_once(self, model, photo, request):
        asked.append(photo.name)
        assert go.acquire(timeout=60)
        return (
            PhotoFailure("", f"{photo}: no.") if photo.name == "c" else PhotoCaption("", "A draft.", {}, {})
        )

    monkeypatch.setattr(steering.Steering, "caption_once", caption_once)
    api.call("captions/batch", {})
    api.wait_for(lambda: asked)
    assert "already" in api.call("captions/batch", {}, 422)["detail"]
    for name in "ab":  # the one that is being captioned, and the next
        edit(api, name, "Mine.")
    go.release(2)
    api.wait_for(lambda: asked == ["a", "c", "d"])
    stopped = api.call("captions/batch/stop", {})
    assert [stopped[key] for key in ("running", "done", "total", "failed")] == [False, 3, 4, 1]
    assert [(row["caption"], row["failure"]) for row in map(rows(api).get, "abc")] == [
        *[("Mine.", "")] * 2,
        ("", "c: no."),
    ]
    go.release(3)
    api.caption_all()
    assert states(api) == {"d": "draft", "c": "empty", "a": "edited", "b": "edited"}
    assert "needs 10 checked photos, not 2" in api.call("captions/teach", {}, 422)["detail"]


@given(
    st.lists(st.sampled_from([None, 0.5, 0.9]), min_size=1, max_size=15), st.randoms(use_true_random=False)
)
def test_any_mix_of_edits_and_paging_shows_every_row_once(tmp_path_factory, matches, random):
    path = tmp_path_factory.mktemp("list") / "captions.jsonl"
    fields = {"caption": "A dog.", "options": "model=1a2b3c4d"}
    path.write_text(
        "".join(json.dumps({"image": f"{n}.png", "match": m} | fields) + "\n" for n, m in enumerate(matches))
    )
    captions, shown, after = CaptionList(path), [], ""
    while after is not None:
        page = captions.search(shown="unchecked", after=after, limit=random.randint(1, 4))
        for row_id in page.rows:
            shown.append(int(row_id[2:-4]))
            if (action := random.choice(["A dog.", "A cat.", "remove", ""])) == "remove":
                captions.remove(row_id)
            elif action:
                captions.edit(row_id, "A dog.", action)
        after = page.next
    assert shown == sorted(range(len(matches)), key=lambda n: (matches[n] or 2, f"{n}.png"))
