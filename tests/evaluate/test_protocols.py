import pytest

from capsteer.common.files import read_document, write_document
from capsteer.common.tables import read_columns, write_table
from capsteer.evaluate.protocols import evaluate_predictions


def test_protocols_and_control_precision_by_hand(tmp_path):
    ids = {"caption_id": ["a#0", "a#1", "b#0", "b#1"], "image_id": ["a", "a", "b", "b"]}
    texts = ["A dog.", "The puppy is running", "A cat.", "The kitten is sleeping"]
    write_table(tmp_path / "captions.parquet", ids | {"text": texts})
    # Asked: short without a verb, then long with "be". The second misses both, the fourth its length.
    captions = ["a dog", "a dog", "a cat", "kitten is"]
    predictions = {"tokens": [caption.split() for caption in captions], "levels": [[0, 0], [1, 1]] * 2}
    write_table(tmp_path / "predictions.parquet", ids | predictions)
    scheme = {"tagger": "textblob", "length_edges": [3]}
    write_document(
        tmp_path / "request.json", {"split": "test", "controls": ["length", "tense"], "scheme": scheme}
    )

    evaluate_predictions(tmp_path, tmp_path, tmp_path)

    metrics = read_document(tmp_path / "metrics.json")
    assert metrics["control_precision"] == 50
    assert metrics["control_precision_by_signal"] == {"length": 50, "tense": 75}
    assert read_columns(tmp_path / "scores.parquet", "control_met") == [[True, False, True, False]]
    partial = (1 + 1.2**2) * 0.5 / (0.5 + 1.2**2)  # precision 1, recall 1/2
    assert metrics["ROUGE-L"] == pytest.approx(100 * (3 + partial) / 4)
    assert metrics["one_reference"]["ROUGE-L"] == pytest.approx(100 * (2 + partial) / 4)
