"""CHAIR, on captions that are counted by hand."""

import json

import pytest

from capsteer.evaluate.metrics.chair import Synonyms

SYNONYMS = "person, man, baby\ndog, puppy\nhot dog\nchair, seat\ntoilet\nbench\n"
CLASSES = [{"id": number, "name": name} for number, name in enumerate(["person", "dog", "bench"])]
INSTANCES = {
    "images": [
        {"id": number, "file_name": f"{number}.png", "width": 16, "height": 12} for number in (1, 2, 3)
    ],
    "categories": CLASSES,
    "annotations": [
        {"image_id": photo, "category_id": kind, "bbox": [0, 0, 4, 4]}
        for photo, kind in [(1, 0), (1, 1), (2, 2)]
    ],
}
REFERENCES = "image,caption\n1.png,Two friends.\n2.png,A puppy on the grass.\n3.png,The sky.\n"
RESULTS = "image,caption\n1.png,A man and two dogs.\n2.png,A dog by a man and a chair.\n3.png,Clouds.\n"


@pytest.fixture
def folder(write, monkeypatch):
    files = {"synonyms.txt": SYNONYMS, "boxes.json": INSTANCES, "refs.csv": REFERENCES, "ours.csv": RESULTS}
    monkeypatch.chdir(folder := write(files))
    return folder


OPTIONS = "--references=refs.csv", "--metrics=chair", "--boxes=boxes.json", "--synonyms=synonyms.txt"


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("Two Men, and a man's puppies.", ["person", "person", "dog"]),
        ("a hot dog", ["hot dog"]),
        ("a baby dog", ["dog"]),
        ("the seat of a toilet", ["toilet"]),
    ],
)
def test_words_mean_their_classes(folder, text, classes):
    assert Synonyms.read(folder / "synonyms.txt").named_in(text) == classes


def test_a_photo_has_the_classes_of_its_boxes_and_of_its_references(cli, folder):
    scores = json.loads(cli("score", "ours.csv", *OPTIONS, "--json").out)
    # Only the second caption invents anything: two of all five mentions. It names one of its two classes.
    expected = {"CHAIRs": 100 / 3, "CHAIRi": 200 / 5, "object_recall": (100 + 50 + 0) / 3}
    assert {key: scores[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("synonyms.txt", "person, man\ndog\n", "lacks the class 'bench'"),
        ("synonyms.txt", "person\ndog\n", "has no synonyms"),
        (
            "boxes.json",
            json.dumps(INSTANCES | {"images": INSTANCES["images"][:2]}),
            "does not list these photos: 3.png",
        ),
    ],
)
def test_files_that_would_give_a_wrong_score_are_refused(cli, folder, name, content, message):
    (folder / name).write_text(content)
    assert message in cli("score", "ours.csv", *OPTIONS, code=2).err


def test_files_of_results_are_compared_with_a_paired_test(cli, folder):
    (folder / "theirs.csv").write_text(RESULTS.replace("Clouds", "A bench"))
    paired = json.loads(cli("compare", "ours.csv", "theirs.csv", *OPTIONS, "--json").out)["paired"]
    [test] = [each for each in paired if each["metric"] == "CHAIRs"]
    assert (test["model"], test["against"]) == ("theirs.csv", "ours.csv")
    assert test["difference"] == pytest.approx(100 / 3) and test["p"] > 0.3


def test_a_model_is_compared_with_a_file_on_its_own_corpus(cli, project, tmp_path):
    (theirs := tmp_path / "theirs.csv").write_text("image,caption\n10.png,A cat.\n11.png,A bird.\n")
    found = json.loads(cli("compare", theirs, "train-xe", *project.options, "--metrics=rouge", "--json").out)
    assert found["models"][str(theirs)]["ROUGE-L"] == 100
    assert "steered" in " ".join(found["models"]["train-xe"]["caveats"])
