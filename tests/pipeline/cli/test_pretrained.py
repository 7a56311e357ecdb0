"""The recipe `pretrained` on a tiny random SmolVLM, and training that starts from a folder."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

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
    settings |= {"train-xe.epochs": 1, "train-xe.learning_rate": 0.02, "predict.variation_photos": 2}

    def run(stage, **changes):
        return api.run(stage, "pretrained", data=folder, work=folder / "work", settings=settings | changes)

    return SimpleNamespace(folder=folder, run=run)


def test_it_learns_its_captions_with_their_capitals_and_punctuation(own):
    longer = {"train-xe.epochs": 2, "train-xe.decay": 1, "train-xe.batch_photos": 6}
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
