"""What a release offers and writes, observed in the same way when it is pinned and when it is tested.

To pin a release, run this file with that release installed, in its checkout:

    python tests/release/snapshots.py tests/release/COMMIT

The folder must hold a recipe.toml. It gets work.tar.xz, a work folder of generated scenes, and the JSON pins.
"""

import ast
import inspect
import json
import pkgutil
import subprocess
import sys
import tarfile
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from capsteer.extract.identity import fingerprint
from capsteer.extract.settings import FeatureSettings
from capsteer.pipeline import api, building
from capsteer.pipeline.cli import app
from capsteer.pipeline.options import make_job
from capsteer.pipeline.recipe import Recipe, built_in_recipes, load_recipe

PACKAGES = ("annotate", "common", "evaluate", "extract", "pipeline", "train")
# By name: the training stage, and the settings that differ from the recipe's.
MODELS = {
    "aoanet": ("train-xe", {}),
    "updown": ("train-xe", {"model.architecture": "updown"}),
    "transformer": ("train-xe", {"model.architecture": "transformer"}),
    "rl": ("train-rl", {}),
    "sat": ("train-sat", {}),
    "finetune": ("finetune", {}),
    "pointer": ("train-pointer", {}),
}
IMPORTED = {"features.detector": "imported", "features.source": "features.tsv"}
LOCAL_FILES = {"weights.pkl": "weights", "net.yaml": "MODEL: {}", "objects_vocab.txt": "cat"}
EXTRACTORS = {
    "detr": {"backbone": "timm/resnet50.a1_in1k"},
    "detr in bfloat16": {"backbone": "timm/resnet50.a1_in1k", "precision": "bfloat16", "grid": 3},
    "detr with another backbone": {"backbone": "timm/resnet18.a1_in1k"},
    "faster-rcnn-vg": {"detector": "faster-rcnn-vg"},
    "faster-rcnn-vg, 36 regions": {"detector": "faster-rcnn-vg", "min_regions": 36, "max_regions": 36},
    "faster-rcnn-vg, local weights": {"detector": "faster-rcnn-vg", "weights": "weights.pkl"},
    "detectron2": {"detector": "detectron2", "weights": "weights.pkl", "config": "net.yaml"},
}


def commands():
    """Each command's arguments and options, with their defaults."""
    return {
        name: {flag: str(option.default) for option in command.params for flag in option.opts}
        for name, command in typer.main.get_command(app).commands.items()
    }


def recipes():
    """Every setting's default, and what each built-in recipe changes. Addresses may be mended at any time."""
    changes = {
        name: load_recipe(name).model_dump(exclude_defaults=True, exclude={"description", "download"})
        for name in built_in_recipes()
    }
    return {"defaults": _flat(Recipe(scenes={}).model_dump())} | {n: _flat(c) for n, c in changes.items()}


def _flat(sections):
    return {
        f"{section}.{key}": value
        for section, settings in sections.items()
        if isinstance(settings, dict)
        for key, value in settings.items()
    }


def parameters(value):
    """The names of a function's or constructor's parameters, with '=' after the optional ones."""
    if not (inspect.isroutine(value) or inspect.isclass(value)):
        return []
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name + ("" if each.default is each.empty else "=") for each in found]


def python_names():
    """By module: the public functions, classes, methods and constants that it defines."""
    names = {}
    for package in (import_module(f"capsteer.{name}") for name in PACKAGES):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            names[found.name] = dict(_defined(import_module(found.name)))
    return names


def _defined(module):
    source = "\n" + inspect.getsource(module)
    statements = (node for node in ast.parse(source).body if isinstance(node, ast.Assign | ast.AnnAssign))
    targets = (node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name))
    assigned = {node.id for node in targets if isinstance(node.ctx, ast.Store)}
    for name, value in vars(module).items():
        if name.startswith("_") or inspect.ismodule(value):
            continue
        if f"\ndef {name}(" in source:
            yield name, " ".join(parameters(value))
        elif f"\nclass {name}(" in source or f"\nclass {name}:" in source:
            yield name, " ".join(parameters(value))
            for member in (member for member in vars(value) if not member.startswith(("_", "model_"))):
                method = getattr(value, member, None)
                if inspect.isroutine(method) or isinstance(method, property):
                    yield f"{name}.{member}", " ".join(parameters(method))
        elif name in assigned:
            yield name, ""


def extractors():
    """Each extractor's fingerprint, and the key of its store of the scenes."""
    for name, content in LOCAL_FILES.items():
        Path(name).write_text(content)
    found = {}
    for name, settings in EXTRACTORS.items():
        overrides = [f"features.{key}={value}" for key, value in settings.items()]
        step = building.plan(make_job("recipe.toml", None, Path("work"), overrides), ["features"])["features"]
        found[name] = [fingerprint(FeatureSettings(**settings)), step.folder.name]
    return found


def run(stage, settings, **options):
    return api.run(stage, "recipe.toml", settings=settings, device="cpu", **options)


def losses(folder):
    return [json.loads(line)["loss"] for line in (folder / "log.jsonl").read_text().splitlines()]


def new_captions(folder):
    """A model's captions of three scenes, from the photos."""
    captioner = api.load_captioner(folder, "cpu")
    photos = sorted(Path("work/scenes").glob("*/images/*.jpg"))[:3]
    if "pointer" in folder.parent.name:
        asked = {"regions": [[(10, 10, 120, 150)], [(130, 40, 300, 200)]]}
    else:
        asked = {"levels": {"length": 10, "tense": "ing"}}
    return [captioner.caption(photo, **asked).caption for photo in photos]


def write_work_folder():
    models = {}
    for name, (stage, settings) in MODELS.items():
        folder, predicted = run(stage, settings), run("predict", settings, model=stage)
        models[name] = {
            "folder": f"{stage}/{folder.name}",
            "predictions": f"predict/{predicted.name}",
            "scores": f"evaluate/{run('evaluate', settings, model=stage).name}",
            "losses": losses(folder),
            "captions": new_captions(folder),
        }
    export = ["export-features", "--format", "tsv10", "features.tsv", "--recipe", "recipe.toml"]
    subprocess.run([Path(sys.executable).with_name("capsteer"), *export], check=True)
    imported = run("features", IMPORTED)
    return {
        "models": models,
        "report": f"report/{run('report', {}).name}",
        "imported": f"features/{imported.name}",
        "extractors": extractors(),
    }


def main(out):
    listed = subprocess.run(["make", "-s", "help"], check=True, capture_output=True, text=True).stdout
    pins = {
        "commands": commands(),
        "targets": listed.partition("Targets:")[2].split(),
        "recipes": recipes(),
        "python": python_names(),
    }
    with TemporaryDirectory() as scratch, chdir(scratch):
        Path("recipe.toml").write_bytes((out / "recipe.toml").read_bytes())
        pins["results"] = write_work_folder()
        with tarfile.open(out / "work.tar.xz", "w:xz") as archive:
            for name in ("work", "features.tsv"):
                archive.add(name)
    for name, pin in pins.items():
        (out / f"{name}.json").write_text(json.dumps(pin, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
