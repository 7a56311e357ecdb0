"""The recipe `pretrained` on a tiny random SmolVLM, and training that starts from a folder."""

import csv
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from capsteer.annotate.grounding.checker import Checker
from capsteer.common.errors import UserError
from capsteer.common.parquet import read_table
from capsteer.pipeline import api
from capsteer.pipeline.recipes.loader import load_recipe
from capsteer.train.checkpoint import Checkpoint

CAPTIONS = [
    "A dog is running, and the man's cat sits.",
    "A red bird sits in a park. Two dogs run on the grass.",
]


@pytest.fixture(scope="module")
def own(tmp_path_factory, tiny_smolvlm):
    """Twelve photos with one caption each, and a function that runs a stage on them."""
    folder = tmp_path_factory.mktemp("own")
    (folder / "images").mkdir()
    rows = ["image,caption,split"]
    for number, split in enumerate(["train"] * 6 + ["val"] * 2 + ["test"] * 4):
        size = (20 + number, 10)  # so that none is a copy of another
        Image.new("RGB", size, ("black", "white")[number % 2]).save(folder / "images" / f"{number}.png")
        rows.append(f'{number}.png,"{CAPTIONS[number % 2]}",{split}')
    (folder / "captions.csv").write_text("\n".join(rows))
    settings = {"model.base": tiny_smolvlm, "model.max_words": 14, "evaluate.metrics": "cider"}
    settings |= {
        f"{stage}.precision": "float32" for stage in ("train-xe", "train-sat", "finetune", "predict")
    }
    settings |= {"train-sat.epochs": 1, "train-sat.open_share": 0.5}
    settings |= {"train-xe.epochs": 1, "train-xe.learning_rate": 0.02, "predict.variation_photos": 2}

    def run(stage, **changes):
        return api.run(stage, "pretrained", data=folder, work=folder / "work", settings=settings | changes)

    return SimpleNamespace(folder=folder, run=run)


def test_it_learns_its_captions_with_their_capitals_and_punctuation(own):
    longer = {
        "train-xe.epochs": 3,
        "train-xe.adapter_gain": 1,
        "train-xe.attention_dropout": 0,
        "train-xe.decay": 1,
        "train-xe.batch_photos": 6,
    }
    longer["model.takes_words"] = (
        False  # the tiny tokeniser would spell the names of its variants by the letter
    )
    for copy in range(120):  # many steps in few epochs, because each epoch is also validated
        shutil.copy(own.folder / f"images/{copy % 2}.png", own.folder / f"images/copy{copy}.png")
    rows = [f'copy{copy}.png,"{CAPTIONS[copy % 2]}",train' for copy in range(120)]
    (own.folder / "more.csv").write_text("\n".join([(own.folder / "captions.csv").read_text(), *rows]))
    folder = own.run(
        "predict",
        **longer | {"corpus.captions": "more.csv", "predict.model": "train-xe", "train-xe.batch_photos": 1},
    )
    assert read_table(folder / "predictions.parquet")["caption"].to_pylist() == 2 * CAPTIONS
    assert len(set(read_table(folder / "variations.parquet")["image_id"].to_pylist())) == 2


def test_one_caption_a_photo_is_enough_for_every_stage(own):
    report = own.run("report", **{"predict.model": "finetune"})
    assert "repeated trigrams" in (report / "report.html").read_text()


def test_a_model_is_found_again_after_its_base_has_moved(cli, own, tiny_smolvlm, tmp_path):
    model = shutil.copytree(own.run("train-xe"), tmp_path / "model")
    photo = own.folder / "images/0.png"
    expected = cli("caption", photo, "--model", model).out
    config = model / "model.json"
    config.write_text(config.read_text().replace(str(tiny_smolvlm), str(tmp_path / "gone")))
    error = cli("caption", photo, "--model", model, code=2).err
    assert "no such folder" in error and "--set features.weights=PATH" in error
    assert (
        cli("caption", photo, "--model", model, "--set", f"features.weights={tiny_smolvlm}").out == expected
    )


@pytest.mark.parametrize("stage", ["train-xe", "train-sat"])
def test_a_stage_starts_from_a_folder_which_counts_by_content(own, tmp_path, stage):
    first = shutil.copytree(own.run("train-xe"), tmp_path / "first")
    still = {f"{stage}.learning_rate": 1e-12, f"{stage}.seed": 7, f"{stage}.epochs": 1}
    further = own.run(stage, **still, **{f"{stage}.start": first})
    torch.testing.assert_close(*(load_file(folder / "model.safetensors") for folder in (first, further)))
    assert own.run(stage, **still, **{f"{stage}.start": first.rename(tmp_path / "moved")}) == further


def test_a_start_that_no_epoch_beats_stays_also_in_the_model_for_use(own, tmp_path):
    first = shutil.copytree(own.run("train-xe"), tmp_path / "first")
    ruinous = {"train-xe.start": first, "train-xe.learning_rate": 1, "train-xe.epochs": 9}
    for stage in ("adapt", "train-xe"):
        kept = own.run(stage, **ruinous)
        torch.testing.assert_close(*(load_file(folder / "model.safetensors") for folder in (first, kept)))
    assert len((kept / "log.jsonl").read_text().splitlines()) < 9


def test_other_features_are_refused_with_the_recipe_to_use(cli, own, project):
    refused = cli("train-xe", *project.options, "--set", "model.architecture=pretrained", code=2)
    assert "features.detector=smolvlm" in refused.err
    start = own.run("train-xe")
    for stage in ("train-xe", "train-sat"):
        assert "recipe pretrained" in cli(stage, *project.options, f"--set={stage}.start={start}", code=2).err


def test_either_setting_names_the_base_model():
    for setting in ("model.base", "features.weights"):
        recipe = load_recipe("pretrained", [f"{setting}=HuggingFaceTB/SmolVLM-500M-Instruct"])
        assert recipe.model.base == recipe.features.weights == "HuggingFaceTB/SmolVLM-500M-Instruct"
    with pytest.raises(UserError, match="name two models"):
        load_recipe("pretrained", ["model.base=a/b", "features.weights=c/d"])


def test_a_word_model_keeps_its_words_and_levels_by_name_on_another_corpus(cli, project):
    first = Path(cli("train-xe", *project.options).out.strip())
    captions = project.data / "captions.csv"
    captions.write_text(captions.read_text().replace("cat", "aardvark cat"))
    changes = [f"train-xe.start={first}", "train-xe.learning_rate=1e-12", "annotate.length_edges=4,8,9"]
    second = Path(cli("train-xe", *project.options, *(f"--set={c}" for c in changes)).out.strip())
    old, new = (Checkpoint.load(folder, torch.device("cpu")) for folder in (first, second))
    assert "aardvark" in new.config.words
    assert old.config.words.index("dog") != new.config.words.index("dog")
    torch.testing.assert_close(*(c.model.output.weight[c.config.words.index("dog")] for c in (old, new)))
    # The level "9" was the second, and is now the third.
    torch.testing.assert_close(old.model.embed_levels.table.weight[1], new.model.embed_levels.table.weight[2])
    assert (
        "train-xe.start" in cli("train-sat", *project.options, f"--set=train-sat.start={first}", code=2).err
    )


def test_limits_on_a_split_keep_evenly_spaced_photos(cli, project):
    [built] = json.loads(cli("corpus", *project.options, "--set=corpus.most_train_photos=4", "--json").out)
    kept = read_table(Path(built["path"], "images.parquet"))["image_id"].to_pylist()
    assert kept == [f"{number}.png" for number in (0, 2, 4, 6, 8, 9, 10, 11)]
    assert built["skipped"] == {"photos beyond corpus.most_train_photos": 4}


def test_evaluate_and_the_report_have_the_metrics_that_see(own):
    (own.folder / "synonyms.txt").write_text("dog, puppy\ncat\n")
    images = [{"id": number, "file_name": f"{number}.png", "width": 20, "height": 10} for number in range(12)]
    (own.folder / "boxes.json").write_text(
        json.dumps({"images": images, "categories": [], "annotations": []})
    )
    settings = {"evaluate.metrics": "cider,chair,siglipscore,retrieval", "evaluate.boxes": "boxes.json"}
    settings["evaluate.synonyms"] = "synonyms.txt"
    scores = read_table(own.run("evaluate", **settings) / "scores.parquet")
    assert {"CHAIRs", "SigLIPScore", "RefSigLIPScore", "self_retrieval"} <= set(scores.column_names)
    table = (own.run("report", **settings) / "tables/truth.csv").read_text()
    assert (
        all(name in table for name in ("CHAIRs", "SigLIPScore", "self-retrieval"))
        and "CLIPScore" not in table
    )


def test_a_caption_has_its_match_in_every_output_unless_it_is_not_checked(cli, own, tmp_path):
    photos, model = (
        (own.folder / "images/0.png", own.folder / "images/1.png"),
        f"--model={own.run('train-xe')}",
    )
    said = cli("caption", *photos, model, "--json", "-o", tmp_path / "new.csv")
    records, rows = json.loads(said.out), list(csv.DictReader((tmp_path / "new.csv").open()))
    assert all(0 <= record["match"] < 0.8 for record in records)  # its model writes nonsense
    assert "deserve a look: 2 of 2" in said.err
    assert [(float(row["match"]), row["doubtful"]) for row in rows] == [
        (record["match"], "; ".join(record["doubtful"])) for record in records
    ]
    quick = cli("caption", *photos, model, "--json", "--candidates=0", "--set=check.weights=/no/such/folder")
    assert [record["match"] for record in json.loads(quick.out)] == [None, None] and "look" not in quick.err
    assert "--candidates 0" in cli("caption", *photos, model, f"--set=check.weights={tmp_path}", code=2).err


def test_the_checker_chooses_among_the_captions_that_meet_the_request(own, monkeypatch):
    captioner, offered = api.load_captioner(own.run("train-xe"), "cpu"), []

    def prefers_the_last(_, photo, texts):
        offered.append(texts)
        return 1e3 * (np.arange(len(texts)) == len(texts) - 1)

    monkeypatch.setattr(Checker, "__call__", prefers_the_last)
    result = captioner.caption(own.folder / "images/0.png", avoid=["dog"], candidates=5)
    assert 1 < len(set(offered[0])) <= 5 and (result.caption, result.match) == (offered[0][-1], 1)
    assert all("dog" not in text.split() for text in offered[0])


def test_sat_learns_from_photos_without_captions_but_not_from_held_out_ones(own):
    more = own.folder / "more"
    more.mkdir()
    shutil.copy(own.folder / "images/11.png", more / "held out.png")
    settings = {
        "train-sat.more_photos": "more",
        "train-sat.batch_photos": 1,
    }
    with pytest.raises(UserError, match="holds no photo that the corpus lacks"):
        own.run("train-sat", **settings)
    for colour in ("red", "blue"):
        Image.new("RGB", (9, 9), colour).save(more / f"{colour}.png")
    folder = own.run("train-sat", **settings)
    adam = torch.load(folder / "resume.pt")["optimiser"]["state"]
    assert {int(each["step"]) for each in adam.values()} == {6 + 2}
    log = json.loads((folder / "log.jsonl").read_text())
    assert log["val_reward"] == pytest.approx(log["val_cider"] + 10 * log["val_logit"] + log["val_control"])


def test_sat_keeps_its_start_unless_validation_improves(own):
    kept = own.run("train-sat", **{"train-sat.learning_rate": 1e-7})
    start = load_file(own.run("train-xe") / "model.safetensors")
    torch.testing.assert_close(load_file(kept / "model.safetensors"), start, rtol=0, atol=0)


def test_drawn_pictures_join_the_training_photos(own):
    folder = own.run(
        "train-xe", **{"train-xe.drawn_pictures": 13, "train-xe.batch_photos": 1, "model.max_words": 30}
    )
    adam = torch.load(folder / "resume.pt")["optimiser"]["state"]
    assert {int(each["step"]) for each in adam.values()} == {6 + 13}
    [drawn] = (own.folder / "work/pictures").glob("*/captions.parquet")
    texts = " ".join(read_table(drawn)["text"].to_pylist())
    assert all(kind in texts for kind in ("screenshot", "sign that says", "drawing", "diagram", "page of"))
