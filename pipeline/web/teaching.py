"""Teaching a model the list's checked captions, with what `capsteer init` and its next command do.

Each lesson is a data folder, and its model a run of the same name. It is trained in a process of its own,
which holds up no edit, saves its steps when it is stopped, and gives its memory back.
"""

import json
import multiprocessing
import os
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from capsteer.annotate.layout.detect import detect_layout
from capsteer.annotate.text.tokenizers import capitalised
from capsteer.common.console import announce, listening
from capsteer.common.errors import UserError, plain_failures, some_of
from capsteer.common.files import file_digest, replace_content
from capsteer.common.interrupts import interruptible
from capsteer.pipeline.api import build_stage
from capsteer.pipeline.cache.names import run_names
from capsteer.pipeline.fitting import FEWEST_PHOTOS, check_trainable, fit_corpus, recipe_text, training_stage
from capsteer.pipeline.job import OWN_RECIPE, JobOptions
from capsteer.pipeline.web.workbench import Workbench
from capsteer.train.inference.caption_list import CHECKED, name_of, printable

LESSON = "taught-"  # and a number
SECONDS_TO_SAVE = 20  # for a training process that is stopped

Examples = list[tuple[Path, str]]  # photos and their captions


@dataclass(frozen=True)
class TeachingProgress:
    """How far the latest lesson has come. `total` is 0 if the amount is unknown."""

    running: bool = False
    doing: str = ""
    done: int = 0
    total: int = 0
    problem: str = ""  # what has ended it
    model: str = ""  # the id of the newest model that has been taught


class Teaching:
    """One lesson at a time."""

    def __init__(self, options: JobOptions, workbench: Workbench) -> None:
        # Changes to a recipe that the user has named do not fit the one that is written here.
        overrides = () if options.names_recipe else options.overrides
        self._options = replace(options, overrides=[each for each in overrides if "scenes." not in each])
        self._workbench = workbench
        self._progress = TeachingProgress()
        self._process: BaseProcess | None = None
        self._follower = threading.Thread()
        self._lock = threading.Lock()

    @property
    def progress(self) -> TeachingProgress:
        progress = self._progress  # before the names, or a model that has just been named could be missed
        numbers = _numbers(run_names(self._options.work_folder))
        return replace(progress, model=f"{LESSON}{max(numbers)}" if numbers else "")

    def start(self) -> None:
        """Start to train on the captions that are checked now."""
        captions = self._workbench.list
        rows = [row for row in captions.rows().values() if row.state in CHECKED]
        if missing := [name_of(row) for row in rows if not captions.photo(row).is_file()]:
            raise UserError(f"These photos are not found: {some_of(missing)}. Put them back, or remove them.")
        if (count := len({row.image for row in rows})) < FEWEST_PHOTOS:
            raise UserError(
                f"Teaching needs {FEWEST_PHOTOS} checked photos, not {count}. Accept or edit more."
            )
        examples = [(captions.photo(row).absolute(), row.text("caption")) for row in rows]
        with self._lock:
            if self._progress.running:
                raise UserError("A model is being taught already. Stop that first.")
            context = multiprocessing.get_context("spawn")
            receiving, sending = context.Pipe(duplex=False)
            arguments = self._options, self._workbench.folder, examples, sending
            self._process = context.Process(target=_teach, args=arguments, daemon=True)
            with sending:
                self._process.start()
            self._progress = TeachingProgress(running=True, doing="Starting")
            self._follower = threading.Thread(
                target=self._follow, args=[self._process, receiving], daemon=True
            )
            self._follower.start()

    def stop(self) -> None:
        """End the training. The same captions continue it."""
        with self._lock:
            if (process := self._process) and self._progress.running:
                self._process = None
                process.terminate()
                self._follower.join(SECONDS_TO_SAVE)
                process.kill()
                self._follower.join()

    def _follow(self, process: BaseProcess, receiving: Connection) -> None:
        with receiving, suppress(EOFError):
            while True:
                self._progress = replace(self._progress, **receiving.recv())
        process.join()
        has_crashed = process.exitcode and process is self._process
        crash = "Training has failed, perhaps for lack of memory. The server's terminal may show why."
        self._progress = TeachingProgress(problem=self._progress.problem or (crash if has_crashed else ""))


def _teach(options: JobOptions, folder: Path, examples: Examples, server: Connection) -> None:
    """The training process. It ends with its next report if the server has gone."""

    def report(doing: str, done: int, total: int) -> None:
        server.send({"doing": capitalised(doing), "done": done, "total": total})

    os.nice(10)
    with suppress(KeyboardInterrupt, BrokenPipeError), interruptible():
        try:
            with listening(report), plain_failures():
                data = _write_lesson(folder, examples, options)
                corpus, trial = fit_corpus(detect_layout(data), data)
                check_trainable(trial)
                replace_content(data / OWN_RECIPE, recipe_text(corpus, trial).encode())
                lesson = replace(options, recipe=str(data / OWN_RECIPE), data=data)
                build_stage(lesson, training_stage(trial), name=data.name)
        except (UserError, OSError) as error:
            server.send({"problem": printable(str(error))})


def _write_lesson(folder: Path, examples: Examples, options: JobOptions) -> Path:
    """The data folder of the examples: the latest if it has just these, and else a new one.

    Its photos are links that are named by their content, so a copy is never held out from its original.
    """
    announce("Reading the photos")
    names = {photo: file_digest(photo)[:16] + photo.suffix.lower() for photo, _ in examples}
    rows = sorted({json.dumps({"image": names[photo], "caption": text}) for photo, text in examples})
    content = "\n".join([*rows, ""]).encode()
    earlier = _numbers([*(each.name for each in folder.glob(f"{LESSON}*")), *run_names(options.work_folder)])
    number = max(earlier, default=0)
    latest = folder / f"{LESSON}{number}" / "captions.jsonl"
    data = folder / f"{LESSON}{number + (not latest.exists() or latest.read_bytes() != content)}"
    (data / "images").mkdir(parents=True, exist_ok=True)
    for photo, name in names.items():
        (data / "images" / name).unlink(missing_ok=True)
        (data / "images" / name).symlink_to(photo)
    replace_content(data / "captions.jsonl", content)
    return data


def _numbers(names: list[str]) -> list[int]:
    """The numbers of the lessons among the names."""
    return [int(name[len(LESSON) :]) for name in names if re.fullmatch(rf"{LESSON}[0-9]+", name)]
