import json
import os
import re
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random
from tempfile import mkdtemp
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image
from support.coco_captions import CAPTION_FILES, caption_file

from capsteer.annotate.corpus.photo_lookup import find_photos
from capsteer.annotate.settings import CorpusSettings
from capsteer.annotate.stages.corpus import build_corpus
from capsteer.common import download
from capsteer.common.parquet import read_columns
from capsteer.extract.decode import open_photo
from capsteer.extract.detectors import registry
from capsteer.extract.detectors.rcnn_weights import cached_default_weights
from capsteer.extract.regions import ClassNames, Labels, Regions
from capsteer.pipeline.cli import main

DATA_VARIABLE = "CAPSTEER_TEST_DATA"

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if (
        report.skipped
        and os.environ.get(DATA_VARIABLE)
        and not any(map(item.get_closest_marker, ("gpu", "spice", "weights")))
    ):
        report.outcome = "failed"
        report.longrepr = f"Skipped although {DATA_VARIABLE} is set: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get(DATA_VARIABLE):
        pytest.skip(f"set {DATA_VARIABLE} to the folder of real data")
    return Path(os.environ[DATA_VARIABLE]).absolute()


@pytest.fixture(scope="session")
def published_weights():
    """The real Visual Genome checkpoint. No test downloads it."""
    weights = os.environ.get("CAPSTEER_TEST_WEIGHTS") or cached_default_weights()
    if not weights:
        pytest.skip("the Visual Genome weights are not downloaded, and CAPSTEER_TEST_WEIGHTS names no file")
    return str(weights)


@pytest.fixture
def server(monkeypatch):
    """Serves `files` by name, or else `content`, on loopback, and notes where each answer started.

    An answer breaks off after `limit` bytes. `refusals` holds the next answers' error codes, or None.
    """
    state = SimpleNamespace(content=Random(0).randbytes(3_000), files={}, limit=10**9, ranges=True)
    vars(state).update(refusals=[], retry_after="", starts=[], requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            refusal = state.refusals.pop(0) if state.refusals else None
            if refusal or "absent" in self.path:
                self.send_response(refusal or 404)
                self.send_header("Retry-After", state.retry_after)
                return self.end_headers()
            content = state.files.get(self.path[1:], state.content)
            tag, size = f'"{hash(content)}"', len(content)
            asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
            start = int(asked[1]) if asked and state.ranges and self.headers["If-Range"] == tag else 0
            state.starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("ETag", tag)
            self.send_header("Content-Length", size - start)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
            self.end_headers()
            self.wfile.write(content[start : start + state.limit])

        def log_message(self, *_):
            pass

    monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        state.url = f"http://127.0.0.1:{running.server_port}"
        yield state
        running.shutdown()


@pytest.fixture(scope="session")
def coco_captions(tmp_path_factory):
    """A folder with COCO's two 2014 caption files, which pycocoevalcap ships inside a jar."""
    folder = tmp_path_factory.mktemp("coco")
    for name in CAPTION_FILES:
        (folder / name).write_bytes(caption_file(name))
    return folder


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""

    def run(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert stop.value.code == code, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def write(tmp_path):
    """Writes files into tmp_path/data: text, bytes, a value as JSON, or a number as a photo of that red."""

    def write_files(files, folder="data"):
        (tmp_path / folder).mkdir(exist_ok=True)
        for name, content in files.items():
            path = tmp_path / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, int):
                Image.new("RGB", (16, 12), (content, 0, 0)).save(path, "PNG")
            elif isinstance(content, bytes):
                path.write_bytes(content)
            else:
                path.write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / folder

    return write_files


@pytest.fixture
def read_corpus(tmp_path):
    """Reads a data folder. A row is a caption's photo id, split and text; a red is that of a photo."""

    def read(data, settings=None, **values):
        settings = settings or CorpusSettings(**values)
        out = Path(mkdtemp(dir=tmp_path))
        outcome = build_corpus(settings, data, out)
        splits = dict(zip(*read_columns(out / "images.parquet", "image_id", "split"), strict=True))
        texts = zip(*read_columns(out / "captions.parquet", "image_id", "text"), strict=True)

        def reds():
            photos = find_photos(settings, data, out).photos().items()
            return {name: open_photo(photo).getpixel((0, 0))[0] for name, photo in photos if photo.is_file()}

        rows = [(photo, splits[photo], text) for photo, text in texts]
        return SimpleNamespace(
            rows=rows, splits=splits, reds=reds, skipped=outcome.skipped, said=outcome.details
        )

    return read


class ColourDetector:
    """One to three regions that hold the colour of a photo's first pixel."""

    names = ClassNames(["thing"], [])
    batch_photos = 8

    def __init__(self):
        self.seen = 0

    def resize(self, photo):
        return np.asarray(photo)

    def detect(self, photos):
        self.seen += len(photos)
        return [self._regions(photo) for photo in photos]

    def _regions(self, photo):
        colour = photo.pixels[0, 0].tolist()
        boxes = photo.boxes
        if boxes is None:
            boxes = np.tile(np.float32([0, 0, *photo.size]), (1 + colour[0] % 3, 1))
        count = len(boxes)
        features = np.float16([[*colour, region] for region in range(count)])
        return Regions(
            photo.size, boxes, features, Labels(np.zeros(count, int), np.ones(count)), Labels.none(count)
        )


@pytest.fixture
def detector(monkeypatch):
    """Stands in for DETR where a test is about the cache, not the features."""
    fake = ColourDetector()
    monkeypatch.setattr(registry, "load_detector", lambda *_: fake)
    return fake


TINY_RECIPE = """
extends = "custom"
annotate = {min_count = 1}
model = {width = 16, heads = 2, refiner_layers = 1, max_words = 14}
train-xe = {fewest_photos = 0, epochs = 2, batch_photos = 4, learning_rate = 0.01, precision = "float32"}
train-sat = {epochs = 1, batch_photos = 4, learning_rate = 0.001, precision = "float32"}
train-rl = {epochs = 1, batch_photos = 4, learning_rate = 0.001, precision = "float32"}
finetune = {epochs = 1, batch_photos = 4, learning_rate = 0.001, precision = "float32"}
pointer = {width = 16, dropout = 0.1, max_words = 14}
train-pointer = {fewest_photos = 0, epochs = 2, batch_photos = 4, learning_rate = 0.01, precision = "float32"}
predict = {model = "train-sat"}
evaluate = {metrics = ["bleu", "rouge", "cider"]}
"""


@pytest.fixture
def project(tmp_path, detector):
    """Twelve plain photos with three captions each, a tiny recipe, and the options that name them."""
    data, work, recipe = tmp_path / "data", tmp_path / "work", tmp_path / "tiny.toml"
    (data / "images").mkdir(parents=True)
    rows = ["image,caption,split"]
    for number, split in enumerate(["train"] * 8 + ["val"] * 2 + ["test"] * 2):
        Image.new("RGB", (20, 10), (number, 2, 3)).save(data / "images" / f"{number}.png")
        animal = ("dog", "cat", "bird")[number % 3]
        captions = (f"A {animal}.", f"a {animal} is running", f"a {animal} sitting on a bench in the park")
        rows += [f"{number}.png,{caption},{split}" for caption in captions]
    (data / "captions.csv").write_text("\n".join(rows) + "\n")
    recipe.write_text(TINY_RECIPE)
    options = ("--recipe", recipe, "--data", data, "--work", work)
    return SimpleNamespace(data=data, work=work, recipe=recipe, options=options, detector=detector)


@pytest.fixture(autouse=True)
def photo_cache(tmp_path_factory, monkeypatch):
    """Gives each test a cache of features of its own, since many have a stand-in for a detector."""
    folder = tmp_path_factory.mktemp("features")
    monkeypatch.setenv("CAPSTEER_FEATURE_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def tiny_checker(request, monkeypatch):
    """Makes the tiny SigLIP the default checker, in a test that has it or the tiny SmolVLM."""
    if {"tiny_siglip", "tiny_smolvlm"} & set(request.fixturenames):
        weights = str(request.getfixturevalue("tiny_siglip"))
        monkeypatch.setitem(
            registry.DETECTORS, "siglip", replace(registry.DETECTORS["siglip"], default_weights=weights)
        )


TINY_TEXT = """Caption this image. User: Assistant: A dog is running on the grass, and the man's cat sits in a
park with a red bird. Two dogs don't run. a dog is running, a cat is running, a bird sitting on a bench"""


@pytest.fixture(scope="session")
def tiny_smolvlm(tmp_path_factory):
    """The folder of a SmolVLM with random weights: two layers of width 16, and 2 x 2 vision tokens."""
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import Idefics3Config, Idefics3ForConditionalGeneration

    folder = tmp_path_factory.mktemp("smolvlm")
    tokenizer = ByteLevelBPETokenizer()
    special = ["<|im_start|>", "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
    tokenizer.train_from_iterator([TINY_TEXT], min_frequency=1, special_tokens=special, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    shared = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4, "initializer_range": 0.3}
    text = {"vocab_size": tokenizer.get_vocab_size(), "num_hidden_layers": 2, "num_key_value_heads": 2}
    config = Idefics3Config(
        text_config={"model_type": "llama", "pad_token_id": 0, **shared, **text},
        vision_config={"num_hidden_layers": 1, "image_size": 32, "patch_size": 8, **shared},
        image_token_id=1,
        pad_token_id=0,
        scale_factor=2,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_owls(tmp_path_factory):
    """The folders of an OWL-ViT and an OWLv2 with random weights and 4 x 4 boxes, by `model_type`."""
    import string

    import torch
    from transformers import AutoConfig, AutoModelForZeroShotObjectDetection, CLIPTokenizer

    # As in the real vocabulary, the end token has the highest id, by which the text model finds it.
    pieces = ["!", *(c + end for c in string.ascii_lowercase for end in ("", "</w>"))]
    vocabulary = {piece: index for index, piece in enumerate([*pieces, "<|startoftext|>", "<|endoftext|>"])}
    shared = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 1}
    folders = {}
    for kind in ("owlvit", "owlv2"):
        folders[kind] = tmp_path_factory.mktemp(kind)
        CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!").save_pretrained(folders[kind])
        config = AutoConfig.for_model(
            kind,
            text_config={"vocab_size": len(vocabulary), **shared},
            vision_config={"image_size": 32, "patch_size": 8, **shared},
            projection_dim=16,
        )
        torch.manual_seed(0)
        network = AutoModelForZeroShotObjectDetection.from_config(config)
        for weight in (*network.box_head.parameters(), *network.class_head.parameters()):
            torch.nn.init.normal_(weight, std=0.1)
        network.save_pretrained(folders[kind])
    return folders


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    """The folder of a SigLIP with random weights and 4 x 4 patches, whose tokens are letters."""
    import string

    import torch
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipModel

    folder = tmp_path_factory.mktemp("siglip")
    letters = Tokenizer(models.BPE({c: index for index, c in enumerate("_ .-" + string.ascii_lowercase)}, []))
    PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="_").save_pretrained(folder)
    shared = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 1}
    text = {"vocab_size": 30, "max_position_embeddings": 32, "bos_token_id": 0, "eos_token_id": 0}
    config = SiglipConfig(
        text_config=text | shared, vision_config={"image_size": 32, "patch_size": 8, **shared}
    )
    torch.manual_seed(0)
    SiglipModel(config).save_pretrained(folder)
    return folder
