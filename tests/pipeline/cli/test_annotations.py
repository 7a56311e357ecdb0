import io
import json
import sys
from pathlib import Path

import pytest

from capsteer.annotate.corpus.photo_lookup import find_photos
from capsteer.common.parquet import read_table
from capsteer.pipeline.recipes.loader import load_recipe


def annotate(cli, project, *settings):
    result = cli("annotate", *project.options, *(part for item in settings for part in ("--set", item)))
    result.folder = Path(result.out.strip())
    return result


def test_chunks_marks_the_papers_example(cli, monkeypatch):
    captions = "A child in a striped shirt walks by some red chairs.\n\nA dog next to a boy"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(captions.encode())))
    assert [line.split("\t")[:2] for line in cli("chunks", "--tagger", "textblob").out.splitlines()] == [
        ["3", "a child NEXT in a striped shirt NEXT walks by some red chairs NEXT"],
        ["0", ""],
        ["2", "a dog NEXT next to a boy NEXT"],
    ]


def test_a_corpus_without_markup_can_be_chunked_without_tagging_again(cli, project):
    annotate(cli, project)
    result = annotate(cli, project, "annotate.chunks=pos")
    assert "tag: cached" in result.err
    assert read_table(result.folder / "annotations.parquet")["chunk_ends"][1].as_py() == [
        2
    ]  # a dog NEXT is running


def test_the_summary_shows_levels_drops_and_warnings_also_when_cached(cli, project, monkeypatch):
    monkeypatch.setattr("capsteer.annotate.stages.label.FEW_CAPTIONS", 20)
    with (project.data / "captions.csv").open("a") as file:
        file.write("0.png,,train\n0.png,犬,train\n1.png,a cat,test\n")
    annotate(cli, project, "annotate.tokenizer=entities")
    summary = annotate(cli, project, "annotate.tokenizer=entities").err
    assert "annotate: cached" in summary
    assert ["be", "12", "32.4", "%"] in [line.split()[:4] for line in summary.splitlines()]
    assert "Left out: 1 captions without a word, such as 0.png#3" in summary
    assert "Left out: 1 captions that the tokeniser leaves empty, such as 0.png#4" in summary
    assert "1.png (train and test)" in summary
    assert "tense levels have almost no training captions: verb (0), ed (0)" in summary


def test_words_that_look_special_stay_ordinary(cli, project):
    (project.data / "captions.csv").write_text(
        "image,caption,split\n007,Next <unk> <end> naïve собака,train\n"
    )
    folder = annotate(cli, project).folder
    assert read_table(folder / "annotations.parquet")["tokens"].to_pylist() == [
        ["next", "unk", "naïve", "собака"]
    ]


def test_an_export_replaces_a_file_only_when_told(cli, project, tmp_path):
    out = tmp_path / "mine.jsonl"
    out.write_text("mine")
    arguments = "export-annotations", "--format=jsonl", out, *project.options
    assert "--overwrite" in cli(*arguments, code=2).err
    assert out.read_text() == "mine"
    cli(*arguments, "--overwrite")
    assert len(out.read_text().splitlines()) == 36


def test_diff_counts_what_changed(cli, project):
    old = annotate(cli, project).folder
    captions = project.data / "captions.csv"
    captions.write_text(
        captions.read_text().replace("0.png,A dog.", "0.png,A dog runs.", 1) + "0.png,A pup,train\n"
    )
    new = annotate(cli, project, "annotate.length_edges=[2,9]").folder
    found = json.loads(cli("diff", old, new, "--json").out)
    assert (found["shared_captions"], found["added_captions"]["examples"]) == (36, ["0.png#3"])
    assert found["added_words"]["examples"] == ["pup", "runs"]
    # The twelve four-word captions and the edited one move up; those of nine words stay in level 1.
    changed = {name: column["changed"] for name, column in found["columns"].items()}
    assert changed == {"split": 0, "tokens": 1, "pos": 1, "length_level": 13, "tense": 1}
    assert "0.png#0  none -> verb  a dog runs" in cli("diff", old, new).out
    assert "has no annotations.parquet" in cli("diff", old, project.data, code=2).err


COCO = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{"image_id": 1, "caption": "a dog"}]}
KARPATHY = {"images": [{"filename": "a.jpg", "split": "test", "sentences": [{"raw": "a dog"}]}]}
FOLDERS = {
    "kaggle": {"captions.txt": "image,caption\na.jpg,a dog", "Images/a.jpg": "", "readme.txt": "Hello"},
    "quoted name": {'my "labels".jsonl': '{"file": "x/a.jpg", "text": "a dog"}', "pics/all/x/a.jpg": ""},
    "flickr": {
        "text/F.token.txt": "a.jpg#0\ta dog",
        "text/F.lemma.token.txt": "a.jpg#0\ta lemma",
        "text/F_8k.testImages.txt": "a.jpg",
        "Dataset/a.jpg": "",
    },
    "coco": {"annotations/captions_val.json": json.dumps(COCO), "test_ids.txt": "1", "val/a.jpg": ""},
    "karpathy": {"dataset_x.json": json.dumps(KARPATHY), "results.json": "[]", "a.jpg": ""},
    "entities": {
        "Sentences/a.txt": "[/EN#1/animals a dog]",
        "Annotations/a.xml": "<a><size><width>1</width><height>1</height></size></a>",
        "dataset_flickr30k.json": json.dumps(KARPATHY),
        "photos/a.jpg": "",
    },
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


@pytest.mark.parametrize("layout", FOLDERS)
def test_init_writes_a_recipe_that_finds_captions_splits_and_photos(cli, tmp_path, layout):
    data = write(tmp_path / "data", FOLDERS[layout])
    recipe = cli("init", data).out.strip()
    options = ("--recipe", recipe, "--data", data, "--work", tmp_path / "work")
    [row] = read_table(Path(cli("annotate", *options).out.strip()) / "annotations.parquet").to_pylist()
    assert row["tokens"] == ["a", "dog"]
    # These two give no split. The SHA-256 of a.jpg and of x/a.jpg falls in the tenths 6 and 9, which train.
    assert row["split"] == ("train" if layout in ("kaggle", "quoted name") else "test")
    [photo] = (
        find_photos(load_recipe(recipe).corpus, data, Path(cli("corpus", *options).out.strip()))
        .photos()
        .values()
    )
    assert photo.is_file()
    assert "exists already" in cli("init", data, code=2).err


def test_init_keeps_a_named_encoding_in_the_recipe(cli, tmp_path):
    (tmp_path / "captions.csv").write_bytes("image,caption\na.jpg,собака бежит".encode("cp1251"))
    assert "cp-none" in cli("init", tmp_path, "--encoding", "cp-none", code=2).err
    recipe = cli("init", tmp_path, "--encoding", "cp1251").out.strip()
    corpus = cli("corpus", "--recipe", recipe, "--data", tmp_path, "--work", tmp_path / "work").out.strip()
    assert read_table(Path(corpus) / "captions.parquet")["text"].to_pylist() == ["собака бежит"]


def test_init_does_not_guess(cli, tmp_path):
    assert "no captions and no photos" in cli("init", tmp_path, code=2).err
    write(tmp_path, {"a.jpg": ""})
    assert load_recipe(cli("init", tmp_path, "-o", tmp_path / "p.toml").out.strip()).corpus.format == "photos"
    write(tmp_path, {"one.csv": "what,size\na.jpg,12"})
    assert "one.csv, line 1" in cli("init", tmp_path, code=2).err
    write(tmp_path, dict.fromkeys(("one.csv", "two.csv"), "image,caption\na.jpg,a dog"))
    assert "--captions NAME" in cli("init", tmp_path, code=2).err
    assert load_recipe(cli("init", tmp_path, "--captions", "two.csv").out.strip()).corpus.captions == [
        "two.csv"
    ]
