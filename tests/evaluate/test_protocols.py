import pyarrow as pa
import pytest

from capsteer.common.files import read_document, write_document
from capsteer.common.parquet import read_columns, write_table
from capsteer.evaluate.protocols import evaluate_predictions
from capsteer.evaluate.settings import EvaluateSettings

IDS = {"caption_id": ["a#0", "a#1", "a#2", "b#0", "b#1"], "image_id": ["a", "a", "a", "b", "b"]}
PARTIAL = (1 + 1.2**2) * 0.5 / (0.5 + 1.2**2)  # ROUGE-L at precision 1 and recall 1/2


def marked(captions):
    """Tokens and chunk ends, from captions with | for NEXT."""
    parts = [caption.split("|") for caption in captions]
    ends = [[len(" ".join(chunks[:n]).split()) for n in range(1, len(chunks))] for chunks in parts]
    return {"tokens": [" ".join(chunks).split() for chunks in parts], "chunk_ends": ends}


def answers(by_caption, **columns):
    ids = {"caption_id": list(by_caption), "image_id": [name[0] for name in by_caption]}
    ids["caption"] = [text.replace("|", "") for text in by_caption.values()]
    return pa.table(ids | marked(by_caption.values()) | {"levels": [[]] * len(by_caption)} | columns)


@pytest.fixture
def evaluate(tmp_path):
    def run(references, main, varied, request, **columns):
        write_table(
            tmp_path / "captions.parquet", IDS | {"text": [text.replace("|", "") for text in references]}
        )
        unused = {"length_level": [0] * 5, "tense": ["none"] * 5}
        splits = {"split": ["test", "test", "train" if request["controls"] else "test", "test", "test"]}
        lower = [text.lower().rstrip(".") for text in references]
        write_table(tmp_path / "annotations.parquet", IDS | splits | marked(lower) | unused | columns)
        write_table(tmp_path / "predictions.parquet", main)
        write_table(tmp_path / "variations.parquet", varied)
        scheme = {"tagger": "textblob", "length_edges": [3]}
        write_document(
            tmp_path / "request.json", {"split": "test", "strict": False, "scheme": scheme, **request}
        )
        evaluate_predictions(EvaluateSettings(metrics=["rouge"]), tmp_path, tmp_path, tmp_path, tmp_path)
        return read_document(tmp_path / "metrics.json")

    return run


def test_reference_protocols_and_control_precision_by_hand(evaluate, tmp_path):
    references = ["A dog.", "The puppy is running", "A cat.", "A cat.", "The kitten is sleeping"]
    # Asked: short without a verb, then long with "be". The second misses both, the fourth its length.
    main = answers(
        {"a#0": "a dog", "a#1": "a dog", "b#0": "a cat", "b#1": "kitten is"}, levels=[[0, 0], [1, 1]] * 2
    )
    fixed = answers(
        {"a#0": "the puppy is running", "b#0": "cow"}, levels=[[1, 1]] * 2, variation=["length=4+"] * 2
    )
    metrics = evaluate(references, main, fixed, {"architecture": "aoanet", "controls": ["length", "tense"]})

    assert metrics["control_precision"] == 50
    assert metrics["control_precision_by_signal"] == {"length": 50, "tense": 75}
    assert metrics["control_precision_by_level"] == {
        "length": {"1-3": 100, "4+": 0},
        "tense": {"none": 100, "be": 50},
    }
    assert metrics["level_matrices"]["length"] == {"levels": ["1-3", "4+"], "counts": [[2, 0], [2, 0]]}
    assert read_columns(tmp_path / "scores.parquet", "control_met") == [[True, False, True, False]]
    assert metrics["intervals"] == {"control_precision": [50, 50]}  # both photos have one of two
    assert metrics["ROUGE-L"] == pytest.approx(100 * (3 + PARTIAL) / 4)
    assert metrics["one_reference"]["ROUGE-L"] == pytest.approx(100 * (2 + PARTIAL) / 4)
    assert metrics["fixed_levels"] == {
        "length=4+": {"ROUGE-L": 50, "bad_endings": 0, "repeated_trigrams": 0, "control_precision": 50}
    }
    scores = [metrics[name] for name in ("bad_endings", "diversity", "novelty", "vocabulary", "length")]
    assert scores == [25, 75, 75, 5, 2]


def test_region_sequences_by_hand(evaluate):
    references = ["dog | on grass |", "lawn | under puppies |", "hound | in field |", "cat |", "so sleepy"]
    chains = [["1", "2"], ["2", "1"], ["1", "2"], ["1"], []]
    boxes = [[[int(chain)] for chain in sequence] for sequence in chains]
    counts = {"next_wanted": [2, 2, 1, 0], "next_predicted": [3, 2, 1, 2], "next_agreed": [2, 1, 1, 0]}
    # The second is a reference of its photo, but of another sequence. The third names its region too late.
    written = {"a#0": "hound | in field |", "a#1": "dog | on grass |", "b#0": "one | cat", "b#1": "so sleepy"}
    shuffled = written | {"a#0": "grass | with puppy |"}
    request = {"architecture": "pointer", "controls": []}
    shuffled = answers(shuffled, variation=["shuffled"] * 4)
    metrics = evaluate(
        references, answers(written, **counts), shuffled, request, region_ids=chains, region_boxes=boxes
    )

    half_precise = (1 + 1.2**2) * 0.5 / (1 + 1.2**2 * 0.5)
    assert metrics["ROUGE-L"] == pytest.approx(100 * (1 + 0 + half_precise + 1) / 4)
    assert (metrics["next_precision"], metrics["next_recall"]) == (50, 80)
    assert (metrics["adherence"], metrics["shuffled"]["adherence"]) == (40, 0)
    assert "one_reference" not in metrics
