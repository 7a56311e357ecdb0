"""The short way round: caption a folder, edit the file, learn from it, and hand the model on."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard
from peft import PeftModel
from PIL import Image
from tokenizers import Tokenizer

from capsteer.annotate.stages.corpus import GENERATED
from capsteer.common.stamps import is_generated
from capsteer.extract.detectors.smolvlm import load_smolvlm
from capsteer.pipeline import api
from capsteer.pipeline.recipes.loader import load_recipe
from capsteer.train import distillation
from capsteer.train.data import keywords
from capsteer.train.inference.caption_table import CaptionTable
from capsteer.train.inference.request import CaptionRequest, PhotoCaption
from capsteer.train.inference.sidecars import Sidecars
from capsteer.train.inference.stamps import Stamps
from capsteer.train.models.vision_language import AFTER_PHOTO, BEFORE_PHOTO

OWN = ("ohwx, a dog is running", "ohwx, a cat is sitting")


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Fourteen photos, black and white in turn, below the current folder."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    paths = [Path(f"photos/{number}.png") for number in range(14)]
    for number, path in enumerate(paths):
        Image.new("RGB", (20 + number, 10), ("black", "white")[number % 2]).save(path)
    return paths


def captioned(photos, name=""):
    """Write what `caption -o NAME` would, or else `caption --sidecar`."""
    stamps = Stamps({"model": "1a2b3c4d", "beam": 2}, strict=True)
    file = CaptionTable(Path(name), stamps) if name else Sidecars(photos, stamps)
    for number, photo in enumerate(photos):
        file.add(photo, PhotoCaption(str(photo), f"Thing number {number}.", {}, {}, [], [], CaptionRequest()))


def edit(paths, count):
    for path in map(Path, paths):
        text = path.read_text()
        for number in range(count):
            own = OWN[number % 2]
            text = text.replace(f"Thing number {number}.", f'"{own}"' if path.suffix == ".csv" else own)
        path.write_text(text)


@pytest.mark.parametrize(
    ("name", "folder"),
    [("mine.csv", "."), ("mine.jsonl", "mine.jsonl"), ("photos/mine.csv", "photos"), ("", "photos")],
)
def test_only_the_edited_captions_of_a_models_file_are_a_corpus(cli, photos, name, folder):
    captioned(photos, name)
    assert "once you have edited it" in cli("init", folder, code=2).err
    files = [name] if name else [photo.with_suffix(".txt") for photo in photos]
    edit(files, 9)
    assert "needs 10 captioned photos, not 9. A model's caption counts" in cli("init", folder, code=2).err
    edit(files, 10)
    found = cli("init", folder, "--json")
    printed = json.loads(found.out)
    assert f"Left out: 4 {GENERATED}" in found.err and "missing" not in found.err
    *sizes, captions = printed["counts"].values()
    assert (sum(sizes), captions, min(sizes), printed["next"][1]) == (10, 10, 2, "adapt")


def test_a_models_caption_is_accepted_by_deleting_its_stamp(photos, read_corpus):
    captioned(photos, "captions.csv")
    rows = list(csv.reader(Path("captions.csv").read_text().splitlines()))
    rows[3][2] = ""
    Path("captions.csv").write_text("\n".join(map(",".join, rows)))
    assert [text for *_, text in read_corpus(Path()).rows] == ["Thing number 2."]

    captioned(photos)
    edit(["photos/0.txt"], 1)
    Path("sidecars.toml").write_text('corpus = {format = "sidecar"}')
    counts = []
    for _ in range(2):
        manifest = api.run("corpus", "sidecars.toml", data="photos") / "manifest.json"
        counts.append(json.loads(manifest.read_text())["counts"]["captions"])
        Path("photos/.capsteer-captions.jsonl").unlink(missing_ok=True)
    assert counts == [1, 14]


def test_an_editors_quotes_and_spaces_are_no_edit():
    stamps = Stamps({"model": "1a2b3c4d"}, strict=True)
    assert is_generated("A cafe\u0301.", stamps.write("none", "A café."))
    stamp = stamps.write("none", 'A man\'s "Open" sign.')
    assert is_generated("A\xa0man’s “Open” sign.", stamp) and not is_generated('a man\'s "Open" sign', stamp)


def test_the_recipe_starts_from_the_starter_only_on_its_base_model():
    assert load_recipe("pretrained").train_xe.start == "starter"
    for other in (
        "model.base=HuggingFaceTB/SmolVLM-500M-Instruct",
        "model.rank=4",
        "model.architecture=aoanet",
    ):
        assert load_recipe("pretrained", [other]).train_xe.start == ""


@pytest.fixture
def base(tiny_smolvlm, tmp_path):
    """The tiny model with logits that can be sharp, as a real one's can, without the help of controls."""
    model = load_smolvlm("", str(tiny_smolvlm))
    model.model.text_model.norm.weight *= 4
    model.save_pretrained(shutil.copytree(tiny_smolvlm, tmp_path / "base"))
    return tmp_path / "base"


def test_from_an_edited_file_to_an_adapter_that_peft_runs(cli, photos, base, monkeypatch):
    monkeypatch.setattr(keywords, "PLAIN", 1)  # keywords would be too much for a model with random weights
    captioned(photos, "photos/mine.csv")
    edit(["photos/mine.csv"], 14)
    command = json.loads(cli("init", "photos", "--json").out)["next"]
    with Path("photos/recipe.toml").open("a") as recipe:
        recipe.write(
            f"[model]\nbase = '{base}'\nmax_words = 9\n"
            "[evaluate]\nmetrics = 'cider'\n"
            "[train-xe]\n"
            "epochs = 15\nattention_dropout = 0.1\nbatch_photos = 1\nlearning_rate = 0.005\n"
            "precision = 'float32'\n"
        )
    trained = cli(*command[1:])
    assert "will begin with 'ohwx,'; have no capital at their start; have no full stop." in trained.err
    assert "95 % interval" in trained.err and "nearest training photo scores" in trained.err
    assert "more captions" not in trained.err and "such captions" not in trained.err
    listed = cli("runs").out
    assert "95 % interval" in listed and "nearest training photo scores" in listed
    assert "best val" not in listed

    options = "--recipe", "photos/recipe.toml"
    cli("caption", *photos[:2], *options, "-o", "new.jsonl")
    cli("caption", *photos[:2], "--model", trained.out.strip(), "-o", "new.jsonl")  # it is the same model
    assert [json.loads(row)["caption"] for row in Path("new.jsonl").read_text().splitlines()] == list(OWN)
    short = cli("caption", photos[0], *options, "--words", "4").out
    assert short.startswith("ohwx, ") and len(short.split()) == 4
    assert "has learned from these test photos" in cli("evaluate", *options, "--model=adapt", code=2).err
    cli("gc", "--yes", *options, "--set=train-xe.seed=1")

    cli("export-model", "adapt", "own", *options)
    assert ModelCard.load("own/README.md").data.base_model is None
    assert "--photos DIR" in cli("export-model", "own", "adapter", "--format=peft", code=2).err
    monkeypatch.setattr(distillation, "LEARNING_RATE", 0.02)  # as in its training
    monkeypatch.setattr(distillation, "COLLAGES", 4)
    cli("export-model", "adapt", "adapter", "--format=peft", *options)
    assert ModelCard.load("adapter/README.md").data.library_name == "peft"
    assert not any(str(base).encode() in file.read_bytes() for file in Path("adapter").iterdir())
    model = PeftModel.from_pretrained(load_smolvlm("", str(base)), "adapter")
    tokenizer = Tokenizer.from_file(str(base / "tokenizer.json"))
    ids = torch.tensor([tokenizer.encode(BEFORE_PHOTO + 4 * "<image>" + AFTER_PHOTO).ids])
    end = tokenizer.token_to_id("<end_of_utterance>")
    for shade, caption in ((-1.0, " A dog is running."), (1.0, " A cat is sitting.")):
        pixels = torch.full((1, 1, 3, 32, 32), shade)
        [written] = model.generate(input_ids=ids, pixel_values=pixels, max_new_tokens=30, eos_token_id=end)
        assert tokenizer.decode(written[ids.shape[1] :].tolist(), False) == f"{caption}<end_of_utterance>"


def test_a_model_without_adapters_has_no_peft_form(cli, project, tmp_path):
    cli("train-xe", *project.options)
    refused = cli("export-model", "train-xe", tmp_path / "out", "--format=peft", *project.options, code=2)
    assert "adapts no pretrained model" in refused.err and not (tmp_path / "out").exists()
