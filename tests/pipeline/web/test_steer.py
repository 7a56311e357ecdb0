import json
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from capsteer.common.console import progress
from capsteer.common.errors import RequestError
from capsteer.pipeline.web import steering, worker
from capsteer.pipeline.web.pieces import pieces_of
from capsteer.train.inference.request import Chunk, PhotoCaption
from capsteer.train.models.base import Captioner


@pytest.fixture
def api(cli, project, serve):
    cli("train-xe", *project.options)
    return serve("train-xe")


def test_a_photo_is_encoded_once_and_the_command_gives_its_caption(api, cli, project, monkeypatch, tmp_path):
    name = "-it's $HOME; <b>.png"
    photo, seen = api.upload(1, name), project.detector.seen
    requests = [{"words": 5}, {"words": [2, 3], "max_chars": 20}, {"levels": {"length": "9", "tense": "be"}}]
    answers = [api.call("caption", {"photo": photo, "strict": True, **each}) for each in requests]
    grid = api.call("variations", {"photo": photo})["captions"]
    assert project.detector.seen == seen + 1
    assert [len(answers[place]["caption"].split()) for place in (0, 2)] == [5, 9]
    assert len({(each["asked"]["length"], each["asked"]["tense"]) for each in grid}) == 25

    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(api.png(1))
    for answer in [*answers, grid[7]]:
        assert cli(*shlex.split(answer["command"])[1:]).out.strip() == answer["caption"]


def test_words_are_met_and_the_command_asks_the_same(api, cli, monkeypatch, tmp_path):
    words = {"include": ["park"], "avoid": ["cat"], "prefix": "-it's $HOME:", "call": {"park": "Hyde Park"}}
    answer = api.call("caption", {"photo": api.upload(1, "a.png"), "strict": True, **words})
    assert answer["caption"].startswith("-it's $HOME: ")
    assert ("Hyde Park" in answer["caption"], "cat" in answer["caption"], answer["notes"]) == (
        True,
        False,
        [],
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.png").write_bytes(api.png(1))
    assert cli(*shlex.split(answer["command"])[1:]).out.strip() == answer["caption"]


def test_what_cannot_be_met_is_a_note_without_flags(api):
    photo = api.upload()
    for request, about in [
        ({"words": 99}, "size"),
        ({"words": 9, "max_chars": 10}, "size"),
        ({"words": 4, "levels": {"length": "9"}}, "size"),
        ({"levels": {"tense": "future"}}, "tense"),
        ({"levels": {"mood": "glad"}}, "mood"),
        ({"regions": [[[0, 0, 5, 5]]]}, "regions"),
        ({"regions": [{"boxes": [[0, 0, 5, 5]], "name": "dog"}]}, "regions"),
        ({"include": ["dog"], "avoid": ["dogs"]}, "include"),
    ]:
        answer = api.call("caption", {"photo": photo, **request})
        [note] = answer["notes"]
        assert (answer["caption"], note["about"]) == (None, about)
        assert " --" not in f"{note['problem']} {note['remedy']}"
    missed = api.call("caption", {"photo": photo, "levels": {"tense": "ed"}, "strict": True})
    assert missed["caption"]  # no word of the vocabulary is in that tense
    assert [note["about"] for note in missed["notes"]] == ["tense"]
    assert str(RequestError("size", "Too long.", "Shorten it.", "Use --words.")) == "Too long. Use --words."


def test_the_work_folders_models_are_offered_with_their_controls(cli, project, owl, serve):
    api = serve()
    assert [(each["id"], each["lacks"]) for each in api.call("setup")["models"]] == [("starter", {})]
    cli("train-pointer", *project.options, "--name", "mine")
    cli("train-xe", *project.options)
    _, plain, pointer = api.call("setup")["models"]
    assert (list(plain["lacks"]), list(pointer["lacks"])) == (["regions"], ["length", "tense"])

    request = {"photo": "corpus:0.png", "model": "mine"}
    answer = api.call("caption", {**request, "regions": ["a bench", [[1, 1, 5, 5], [6, 1, 9.5, 5]]]})
    assert [each["boxes"] for each in answer["pieces"]] == [
        [[10, 5, 20, 10]],
        [[1, 1, 5, 5], [6, 1, 9.5, 5]],
        [],
    ]
    assert "".join(each["text"] for each in answer["pieces"]) == answer["caption"]
    assert (
        json.loads(cli(*shlex.split(answer["command"])[1:], "--json").out)[0]["caption"] == answer["caption"]
    )
    assert api.call("regions", request)["regions"] == [
        {"name": "thing", "boxes": [[0, 0, 20, 10]], "score": 1}
    ]
    [note] = api.call("regions", {**request, "name": "a giraffe"})["notes"]
    assert "does not find 'a giraffe'" in note["problem"]
    assert "ground." not in note["remedy"]
    folder = cli("path", "train-xe", *project.options).out.strip()
    assert "There is no model" in api.call("caption", {**request, "model": folder}, 422)["detail"]


def test_pieces_keep_the_captions_case_and_punctuation():
    box = [(0, 0, 1, 1)]
    chunks = [Chunk("a man's café", box), Chunk("", box), Chunk("with t-shirts", box), Chunk("on", [])]
    pieces = pieces_of(PhotoCaption("", "A man's café, with T-shirts on.", {}, {}, chunks), {})
    assert [each.text for each in pieces] == ["A man's café", "", ", with T-shirts", " on."]


def test_a_piece_has_a_phrase_only_if_it_names_its_region():
    box = [(0, 0, 1, 1)]
    texts = ["rex", "with a cat sitting on a red couch", "next to two small dogs", "near a window"]
    chunks = [Chunk(text, box, name) for text, name in zip(texts, ["dog", "couch", "", ""], strict=True)]
    result = PhotoCaption(
        "", "Rex with a cat sitting on a red couch, next to two small dogs near a window.", {}, {}, chunks
    )
    pieces = pieces_of(result, {2: "the brown dog", 3: "the lamp"})
    assert [each.phrase for each in pieces] == ["Rex", "a red couch", "two small dogs", "", ""]
    assert pieces_of(replace(result, missed=["regions"]), {})[0].phrase == ""


def test_a_newer_request_cancels_the_running_and_the_waiting_one_of_its_page(api, monkeypatch):
    photo, go, steps = api.upload(), threading.Event(), []
    step = Captioner.step

    def held_step(*arguments):
        steps.append(go.is_set())
        with progress("counting", 8) as advance:
            advance(3)
            assert go.wait(60)
        return step(*arguments)

    monkeypatch.setattr(Captioner, "step", held_step)
    with ThreadPoolExecutor(4) as pool:
        answers = []
        for waiting, page in enumerate(["one", "one", "other", "one"]):
            body = {"photo": photo, "page": page, "words": 3 + waiting}
            answers.append(pool.submit(api.post, "/api/caption", json=body))
            state = {"doing": "Counting", "done": 3, "total": 8, "waiting": waiting}
            api.wait_for(lambda state=state: api.call("activity")["captioning"] == state)
        go.set()
    assert [each.result().status_code for each in answers] == [409, 409, 200, 200]
    assert [len(each.result().json()["caption"].split()) for each in answers[2:]] == [5, 6]
    assert api.call("activity")["captioning"]["doing"] == ""


def test_a_full_queue_refuses_at_once(cli, project, serve, monkeypatch):
    monkeypatch.setattr(worker, "MOST_WAITING", 1)
    api, started, go = serve(), threading.Event(), threading.Event()
    monkeypatch.setattr(api.service.steering, "caption", lambda _: (started.set(), go.wait(60), {})[2])
    with ThreadPoolExecutor(2) as pool:
        pool.submit(api.call, "caption", {"photo": "a"})
        assert started.wait(60)
        pool.submit(api.call, "caption", {"photo": "b"})
        api.wait_for(lambda: api.call("activity")["captioning"]["waiting"])
        assert "Try again" in api.call("caption", {"photo": "c"}, 503)["detail"]
        go.set()


def test_clients_at_once_get_their_own_photos_captions(api, monkeypatch):
    def echo(self, photo, *_, **__):
        [[red, *_], *_] = photo.regions(self.finder.detectors, self.features).features.tolist()
        return PhotoCaption(photo.name, f"{photo.name} {red:.0f}", {}, {})

    def ask(red):
        return api.call("caption", {"photo": api.upload(red, "same.png")})["caption"]

    monkeypatch.setattr(steering.PhotoCaptioner, "attempt", echo)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(40))) == [f"same.png {red}" for red in range(40)]
    assert len(api.service.steering._opened) == steering.KEPT_PHOTOS
