import json

import pytest

# By pycocoevalcap 1.2 with its Java tokeniser.
KNOWN_ANSWERS = {
    "puret": {"BLEU-1": 82.128, "BLEU-4": 40.887, "ROUGE-L": 60.125, "CIDEr-D": 138.160},
    "fakecap": {"BLEU-1": 57.940, "BLEU-4": 19.083, "ROUGE-L": 39.625, "CIDEr-D": 59.979},
}
DOG, CAT = "A dog runs on grass.", "The cat sleeps in bed."


@pytest.mark.parametrize("name", KNOWN_ANSWERS)
def test_known_answers(cli, real_data, coco_captions, monkeypatch, name):
    monkeypatch.setenv("PATH", "")  # no Java
    results, references = real_data / f"coco/results/{name}.json", coco_captions / "captions_val2014.json"
    scores = json.loads(cli("score", results, "--references", references, "--json").out)
    assert {key: scores[key] for key in KNOWN_ANSWERS[name]} == pytest.approx(KNOWN_ANSWERS[name], abs=0.02)


COCO = json.dumps({"annotations": [{"image_id": 1, "caption": DOG}, {"image_id": 2, "caption": CAT}]})


@pytest.fixture
def score(cli, tmp_path):
    def run(results, *options, references=COCO, code=0):
        (tmp_path / "references").write_text(references)
        (tmp_path / "results.json").write_text(
            json.dumps([{"image_id": i, "caption": c} for i, c in results])
        )
        files = (tmp_path / "results.json", "--references", tmp_path / "references")
        return cli("score", *files, "--json", *options, code=code)

    return run


@pytest.mark.parametrize(
    "references", [COCO, f"1#0\t{DOG}\n2#0\t{CAT}", f"# mine, #2\nimage,caption\n1,{DOG}\n2,{CAT}"]
)
def test_a_copy_of_the_references_scores_full_marks_in_any_order(score, references):
    scores = json.loads(score([("2", CAT.upper()), (1, DOG.replace(" ", "\r"))], references=references).out)
    full_marks = {f"BLEU-{order}": 100 for order in range(1, 5)} | {"ROUGE-L": 100, "CIDEr-D": 1000}
    assert scores == pytest.approx(full_marks)


def test_an_empty_candidate_scores_nothing(score):
    scores = json.loads(score([(1, DOG), (2, "")], "--metrics", "rouge,cider").out)
    assert scores == pytest.approx({"ROUGE-L": 50, "CIDEr-D": 500})


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ([(1, DOG), ("1", CAT)], (), "several captions for: 1"),
        ([(1, DOG), (7, CAT)], (), "no captions for: 7"),
        ([(1, DOG)], (), "at least two photos"),
        ([], (), "holds no results"),
        ([(1, DOG), (2, [CAT])], (), "entry 2"),
        ([(1, DOG), (2, CAT)], ("--metrics", "meteor"), "'meteor' is not available"),
    ],
)
def test_mistakes_are_named(score, results, options, message):
    assert message in score(results, *options, code=2).err
