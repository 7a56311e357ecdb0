import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from capsteer.annotate.corrections.checked import CHECKED
from capsteer.common.parquet import read_table
from capsteer.pipeline.job import JobOptions

LONG = "a dog sitting on a bench in the park"
LEFT = [0, 0, 10, 10]


def find(api, **wanted):
    return api.call("review/search", {"filter": wanted, "limit": 200})["captions"]


def correct(api, image_id, written, after, before=None, **others):
    body = {"image_id": image_id, "written": written, "before": before or {}, "after": after}
    return api.call("review/correct", body | others)


def test_filters(serve, project):
    with (project.data / "captions.csv").open("a") as file:
        file.write("10.png,An Émeu with a,test\n0.png,a dog on a a dog on a bench,train\n")
        file.write(f"1.png,{' '.join([LONG, 'is running in a park sitting'])},train\n")
    (project.data / "images/10.png").unlink()
    api = serve()
    assert list(api.call("review")["warnings"].values()) == [1, 1, 1, 1]
    assert [each["text"] for each in find(api, warning="bad ending")] == ["An Émeu with a"]
    assert (
        find(api, warning="word outside the vocabulary")
        == find(api, text="E\u0301MEU")
        == find(api, warning="bad ending")
    )
    assert [each["image_id"] for each in find(api, warning="repeated trigram")] == ["0.png"]
    assert [each["image_id"] for each in find(api, warning="too long to train on")] == ["1.png"]
    [found] = find(api, split="val", levels={"tense": "be", "length": "1-8"}, text="dog")
    assert (found["image_id"], found["tokens"], found["tags"][0]) == (
        "9.png",
        ["a", "dog", "is", "running"],
        "DT",
    )
    assert (len(find(api, text="11.png")), find(api, text=".*")) == (3, [])
    page = api.call("review/search", {"filter": {"split": "test"}, "offset": 2, "limit": 2})
    assert (page["total"], len(page["captions"]), page["photos"]) == (7, 2, {"11.png": "corpus:11.png"})
    for wanted in (
        {"levels": {"tense": "future"}},
        {"levels": {"mood": "a"}},
        {"warning": "a"},
        {"score_below": 1},
        {"match_below": 1},
    ):
        api.call("review/search", {"filter": wanted}, 422)


def test_corrections_reach_annotate_unasked_and_can_be_undone_after_a_restart(serve, cli, project, built):
    cli("train-xe", *project.options)
    before, api = built(), serve()
    assert api.call("review/plan")["stages"] == []
    label = {"labels": {"tense": "ed"}}
    assert correct(api, "0.png", "A dog.", label)["caption"]["pending"]
    plan = api.call("review/plan")
    assert (plan["pending"], [each["stage"] for each in plan["stages"]]) == (1, ["annotate", "train-xe"])
    assert [each["text"] for each in find(api, levels={"tense": "ed"})] == ["A dog."]

    text = {"new_caption": "a cat is running"}  # which the photo has already
    correct(api, "1.png", "A cat.", text)
    gone = [each["written"] for each in find(api, text="2.png")]
    for written in gone:
        correct(api, "2.png", written, {"drop": True})
    folder = Path(cli(*shlex.split(api.call("review/plan")["command"])[1:]).out.strip())
    after = built()
    assert read_table(folder / "annotations.parquet").to_pylist() == list(after.values())
    assert (after["0.png#0"]["tense"], after["1.png#0"]["tense"], len(after)) == ("ed", "be", 33)

    again = serve()
    corrected = find(again, corrected=True)
    assert [(each["written"], each["pending"]) for each in corrected] == [
        (each, False) for each in ("A dog.", "A cat.", *gone)
    ]
    assert corrected[0]["levels"]["tense"] == "none"
    for each in corrected:
        assert not correct(again, each["image_id"], each["written"], {}, each["correction"])["refusal"]
    assert built() == before
    assert again.call("review/apply", {})["captions"] == 36
    assert again.call("review/plan")["stages"] == []


def test_two_tabs_and_two_servers_lose_nothing(serve, built):
    one, other = serve(), serve()
    assert not correct(one, "0.png", LONG, {"labels": {"tense": "ed"}})["refusal"]
    assert not correct(other, "0.png", LONG, {"new_caption": "a dog sat"})["refusal"]
    clash = correct(other, "0.png", LONG, {"labels": {"tense": "be"}})
    assert "corrected elsewhere" in clash["refusal"]
    assert clash["caption"]["correction"] == {
        "new_caption": "a dog sat",
        "drop": False,
        "labels": {"tense": "ed"},
        "boxes": {},
    }

    def mark(number, caption):
        return correct(
            (one, other)[number % 2], caption["image_id"], caption["written"], {"labels": {"tense": "ed"}}
        )

    with ThreadPoolExecutor(4) as pool:
        assert not any(each["refusal"] for each in pool.map(mark, range(12), find(one, text="running")))
    assert sum(row["tense"] == "ed" for row in built().values()) == 13


def test_what_a_stage_would_refuse_is_never_written(serve, project):
    api = serve()
    for after, message in [
        ({"labels": {"tense": "future"}}, "no level 'future'"),
        ({"labels": {"length": "9"}}, "the length is counted"),
        ({"labels": {"caption": "a"}}, "no signal 'caption'"),
        ({"new_caption": "..."}, "Either write a caption"),
        ({"new_caption": "a" * 20_001}, "the limit is 20,000"),
        ({"boxes": {"a dog": [LEFT]}}, "no phrase 'a dog'"),
    ]:
        refusal = correct(api, "0.png", "A dog.", after)["refusal"]
        assert message in refusal
        assert not (project.data / "capsteer-corrections.csv").exists()
    api.call(
        "review/correct",
        {"image_id": "0.png", "written": "A hen.", "before": {}, "after": {"drop": True}},
        422,
    )


def test_grounded_boxes_are_filtered_and_corrected_without_locating_again(serve, built, owl):
    assert serve().call("review")["boxes"] == ""
    threshold = "ground.threshold=0.2"  # above the bench's score
    built("ground", "--set", threshold)
    api = serve(overrides=[threshold])
    assert api.call("review")["boxes"] == "model-labelled"
    caption = find(api, text=LONG)[0]
    assert [(each["name"], each["boxes"]) for each in caption["phrases"]] == [
        ("a dog", [LEFT]),
        ("a bench", []),
    ]
    assert (caption["chunk_ends"], caption["size"]) == ([2], [20, 10])
    assert [len(find(api, score_below=score)) for score in (0, 0.2, 0.6)] == [0, 12, 36]
    assert len(find(api, warning="phrase without a box")) == 12

    assert (
        "outside the photo" in correct(api, "0.png", LONG, {"boxes": {"a dog": [[30, 0, 40, 5]]}})["refusal"]
    )
    correct(api, "0.png", LONG, {"boxes": {"a dog": [[1, 2, 3, 4], [5, 5, 10, 10]], "a bench": [LEFT]}})
    both = {"new_caption": "A hound.", "boxes": {"a dog": []}}
    assert "would lack those words" in correct(api, "0.png", "A dog.", both)["refusal"]
    correct(api, "0.png", "a dog is running", {"boxes": {"a dog": []}})
    assert [each["stage"] for each in api.call("review/plan")["stages"]] == ["annotate", "ground"]
    rows = built("ground", "--set", threshold)
    assert [rows[f"0.png#{n}"]["boxes"] for n in range(3)] == [
        [[LEFT]],
        [],
        [[[1, 2, 3, 4], [5, 5, 10, 10]], [LEFT]],
    ]
    assert rows["0.png#2"]["chunk_ends"] == [2, 6]
    assert rows["0.png#2"]["region_ids"][1] == rows["0.png#0"]["region_ids"][0]
    assert owl.seen == 12


def test_marked_boxes_of_generated_scenes_are_corrected(serve, cli, tmp_path):
    work, settings = tmp_path / "scenes", ["scenes.count=20"]
    api = serve(options=JobOptions(work=work, overrides=settings))
    caption = next(each for each in find(api) if len(each["chunk_ends"]) == len(each["phrases"]) == 2)
    key, (first, second) = (caption["image_id"], caption["written"]), caption["phrases"]
    assert "marked phrase" in correct(api, *key, {"new_caption": "Nothing"})["refusal"]
    correct(api, *key, {"boxes": {first["name"]: [[1, 2, 30, 40]], second["name"]: []}})
    others = [each for each in find(api) if (each["image_id"], each["written"]) != key]

    cli("annotate", "--work", work, "--set", *settings)
    assert api.call("review/plan")["stages"] == []
    api.call("review/apply", {})
    [now] = find(api, corrected=True)
    assert [each["boxes"] for each in now["phrases"]] == [[[1, 2, 30, 40]], []]
    assert now["chunk_ends"] == caption["chunk_ends"][:1]
    assert [each for each in find(api) if each != now] == others


def test_a_hand_written_label_is_shown_and_changed_whatever_its_case(serve, project, cli):
    table = project.data / "capsteer-corrections.csv"
    table.write_text("Image,Caption,Tense,Remarks\n0.png,A dog.,ED,mine\n1.png,A cat.,,fine\n")
    api = serve(overrides=["corpus.captions=*.csv"])
    [caption] = find(api, corrected=True)
    assert caption["correction"]["labels"] == {"tense": "ed"}
    assert not correct(api, "0.png", "A dog.", {"labels": {"tense": "be"}}, caption["correction"])["refusal"]
    assert "0.png,A dog.,be,mine" in table.read_text()
    recipe = project.work / "found.toml"
    cli("init", project.data, "-o", recipe)  # which does not take the table for captions
    assert "1 labels" in cli("annotate", "--recipe", recipe, *project.options[2:]).err


def test_the_recipes_table_is_shown_and_applies_but_is_never_written(serve, project, built, cli):
    table = project.data / "mine.csv"
    table.write_text("image,caption,drop,note\n1.png,A cat.,yes,дубль\n2.png,A bird.,yes,\n", "cp1251")
    content, settings = table.read_bytes(), ["corpus.corrections=mine.csv", "corpus.encoding=cp1251"]
    api = serve(overrides=settings)
    assert [each["written"] for each in find(api, corrected=True)] == ["A cat.", "A bird."]
    assert not correct(api, "0.png", "A dog.", {"new_caption": "A café dog."})["refusal"]
    assert not correct(api, "2.png", "A bird.", {}, {"drop": True})["refusal"]
    rows = built("annotate", *(f"--set={each}" for each in settings))
    assert (rows["0.png#0"]["tokens"][1], "1.png#0" in rows, "2.png#0" in rows) == ("café", False, True)
    assert table.read_bytes() == content


def test_equal_captions_are_corrected_one_by_one(serve, project, built, owl):
    with (project.data / "captions.csv").open("a") as file:
        file.write("0.png,A dog.,train\n0.png,A dog.,train\n0.png,a dog is runnig,train\n")
    built("ground")
    api = serve()
    correct(api, "0.png", "A dog.", {"drop": True})
    correct(api, "0.png", "A dog.", {"boxes": {"a dog": [[1, 2, 3, 4]]}}, occurrence=3)
    correct(api, "0.png", "a dog is runnig", {"new_caption": "a dog is running", "boxes": {"a dog": []}})
    api.call("review/apply", {})
    shown = [
        each for each in find(api, text="0.png") if (each["image_id"], each["written"]) == ("0.png", "A dog.")
    ]
    assert [(each["occurrence"], each["correction"]["drop"]) for each in shown] == [
        (1, True),
        (2, False),
        (3, False),
    ]
    rows = built("ground")
    assert [rows[f"0.png#{n}"]["boxes"] for n in (1, 3, 4, 5)] == [[[LEFT]], [[LEFT]], [[[1, 2, 3, 4]]], []]


def name_of(caption):
    return {key: caption[key] for key in ("image_id", "written", "occurrence")}


def test_any_mix_of_corrections_and_paging_shows_every_caption_once(
    serve, cli, project, tiny_siglip, siglip_too
):
    with (project.data / "captions.csv").open("a") as file:
        file.write("0.png,a dog is running,train\n11.png,a bird is running,test\n")  # equal ones
    cli("audit", *project.options)
    api = serve()
    filters = [{}, {"levels": {"tense": "be"}}, {"text": "running"}, {"split": "train"}, {"match_below": 1}]
    changes = [{"labels": {"tense": "ed"}}, {"new_caption": "A dog."}, {"drop": True}, "check", None, None]

    @settings(max_examples=8, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(filters), st.sampled_from(["file", "match"]), st.randoms(use_true_random=True))
    def walk(wanted, order, random):
        for name in ("capsteer-corrections.csv", CHECKED):
            (project.data / name).unlink(missing_ok=True)
        api.call("review/apply", {})
        asked = {"filter": wanted | {"checked": False}, "order": order}
        expected = [
            each["caption_id"] for each in api.call("review/search", asked | {"limit": 200})["captions"]
        ]
        shown, after = [], ""
        while after is not None:
            page = api.call("review/search", asked | {"after": after, "limit": random.randint(3, 9)})
            for caption in page["captions"]:
                shown.append(caption["caption_id"])
                if (change := random.choice(changes)) == "check":
                    api.call("review/check", name_of(caption))
                elif change:
                    body = name_of(caption) | {"before": {}, "after": change}
                    assert not api.call("review/correct", body)["refusal"]
            if random.random() < 0.2:
                api.call("review/apply", {})
            after = page["next"]
        assert len(expected) >= 12 and shown == expected

    walk()


def test_the_audits_match_orders_and_filters_as_soon_as_there_is_one(
    serve, cli, project, tiny_siglip, siglip_too
):
    api = serve()
    assert not api.call("review")["has_matches"]
    scored = read_table(Path(cli("audit", *project.options).out.strip()) / "captions.parquet").to_pylist()
    matches = {row["caption_id"]: row["match"] for row in scored}
    assert api.call("review")["has_matches"]
    correct(api, "0.png", "A dog.", {"new_caption": "A hound."})
    correct(api, "1.png", "A cat.", {"drop": True})
    api.call("review/apply", {})
    found = api.call("review/search", {"order": "match", "limit": 200})["captions"]
    assert [(each["caption_id"], each["match"]) for each in found] == sorted(
        matches.items(), key=lambda x: x[1]
    )
    limit = found[10]["match"]
    assert len(find(api, match_below=limit)) == sum(match < limit for match in matches.values()) > 0


def test_what_is_checked_outlasts_the_server_and_reruns_nothing(serve, project, cli):
    one, other = serve(), serve()
    first, second, third = map(name_of, find(one, text="0.png")[:3])
    assert one.call("review/check", first)["said"] == "accepted “A dog.” of 0.png"
    assert other.call("review/check", first)["said"] == ""
    other.call("review/check", second)
    with (project.data / CHECKED).open("a") as log:
        log.write('{"image_id": "0.png", "wri')  # as a crash leaves it
    one.call("review/check", third)
    one.call("review/check", second | {"checked": False})
    again = serve()
    assert list(map(name_of, find(again, checked=True))) == [first, third]
    assert (again.call("review")["checked"], len(find(again, checked=False))) == (2, 34)
    assert again.call("review/plan")["stages"] == []
    cli("init", project.data, "-o", project.work / "found.toml")  # which does not take the log for captions


def test_a_changed_corpus_is_read_again_and_its_stale_corrections_can_be_removed(serve, project):
    api, path = serve(), project.data / "captions.csv"
    version, label = api.call("review")["version"], {"labels": {"tense": "ed"}}
    correct(api, "0.png", "A dog.", label)
    path.write_text(
        path.read_text().replace("0.png,A dog.", "0.png,A hound.").replace("1.png,A cat.,train\n", "")
    )
    gone = {"image_id": "1.png", "written": "A cat.", "before": {}, "after": label}
    assert "no longer" in api.call("review/correct", gone, 422)["detail"]
    assert [each["text"] for each in find(api, text="hound")] == ["A hound."]
    overview = api.call("review")
    [stale] = overview["stale"]
    assert overview["version"] != version and (stale["written"], stale["correction"]["labels"]) == (
        "A dog.",
        {"tense": "ed"},
    )
    assert "can only be removed" in correct(api, "0.png", "A dog.", {"drop": True}, label)["refusal"]
    assert (
        correct(api, "0.png", "A dog.", {}, label)["said"] == "removed the corrections of “A dog.” of 0.png"
    )
    assert api.call("review")["stale"] == []
    assert not correct(api, "0.png", "A dog.", label)["refusal"]  # which undoes that


@pytest.mark.parametrize("table", ["capsteer-corrections.csv", "mine.csv"])
def test_a_dropped_caption_keeps_its_text_boxes_split_and_place(serve, project, built, owl, table):
    (project.data / table).write_text("image,caption,new_caption\n9.png,a dog is running,a bird is running\n")
    setting = f"corpus.corrections={table}"
    built("ground", "--set", setting)
    api, key = serve(overrides=[setting]), ("9.png", "a dog is running")
    order = [(each["caption_id"], each["split"]) for each in find(api)]
    text = {"new_caption": "a bird is running"}
    moved = text | {"boxes": {"a bird": [[1, 2, 3, 4]]}}
    assert correct(api, *key, moved, text)["said"] == "changed the boxes of “a dog is running” of 9.png"
    assert not correct(api, *key, moved | {"drop": True}, moved)["refusal"]
    for written in ("A dog.", LONG):  # so that the photo has none left
        correct(api, "9.png", written, {"drop": True})
    api.call("review/apply", {})
    assert [(each["caption_id"], each["split"]) for each in find(api)] == order
    assert [each["correction"]["drop"] for each in find(api, split="val")] == [False] * 3 + [True] * 3

    # A result of the last release does not record them.
    corpus = max(project.work.glob("corpus/*/dropped.json"), key=lambda path: path.stat().st_mtime).parent
    manifest = json.loads((corpus / "manifest.json").read_text())
    del manifest["files"]["dropped.json"]
    (corpus / "manifest.json").write_text(json.dumps(manifest))
    (corpus / "dropped.json").unlink()
    api = serve(overrides=[setting])
    assert [(each["caption_id"], each["split"]) for each in find(api)] == order
    assert not correct(api, *key, moved, moved | {"drop": True})["refusal"]
    row = built("ground", "--set", setting)["9.png#1"]
    assert (row["tokens"][1], row["boxes"]) == ("bird", [[[1, 2, 3, 4]]])
