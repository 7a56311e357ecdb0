"""The one training loop. It runs any objective, keeps the best validated weights, and resumes.

All randomness follows from the seed, the epoch and the step, so a resumed run equals an unbroken one.
"""

import io
import json
import math
import shutil
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from capsteer.common.console import progress, say
from capsteer.common.errors import UserError, some_of
from capsteer.common.files import FORMAT_VERSION, atomic_path, check_version, require_space
from capsteer.common.interrupts import deferred_interrupts
from capsteer.common.prefetch import prefetch
from capsteer.evaluate.artifacts import LOG
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import Batch, SplitPhotos, make_batch
from capsteer.train.distributed import World
from capsteer.train.objectives import Objective
from capsteer.train.optimizer import Updater, learning_rate
from capsteer.train.settings import LoopSettings
from capsteer.train.validation import Criterion, EpochMetrics

RESUME = "resume.pt"

EVENTS = Path("tensorboard", "events.out.tfevents.capsteer")
FEWEST_EPOCHS = 2  # under a budget of steps, which a large corpus would use up in a part of one
PATIENCE_AT_START = 0.4  # the share of `stop_after` in which a run must pass the model that it starts from
PREFETCHED_BATCHES = 2
STEPS_BETWEEN_CHECKS = 50  # a look at the loss waits for the GPU
COPIES_IN_A_SAVE = 4  # of the model's size: its weights, its best weights and Adam's two moments
COPIES_ON_DISK = 2 * COPIES_IN_A_SAVE + 1  # an old and a new save, and the final model

Group = Sequence[int]  # a step's photos, by their place in the split


@dataclass
class TrainingState:
    """How far a run has come. With the weights and the optimiser, that is all that it needs to resume."""

    log: list[EpochMetrics] = field(default_factory=list)  # of the finished epochs
    best: dict[str, Any] = field(default_factory=dict)  # the weights of the best of them
    step: int = 0  # steps taken in the next epoch
    totals: EpochMetrics = field(default_factory=dict)  # of those steps' metrics, and their seconds
    start: EpochMetrics = field(default_factory=dict)  # of the model before training, if it may stay
    average: dict[str, Any] = field(default_factory=dict)  # of the recent weights, if that is the model

    @property
    def epoch(self) -> int:
        """The epoch in progress, counted from 1."""
        return len(self.log) + 1

    def save(self, folder: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        """Write this state, the weights and the optimiser to the folder's resume.pt."""
        saved = {"model": model.state_dict(), "optimiser": optimiser.state_dict(), **vars(self)}
        content = io.BytesIO()  # torch.save would report a full disk as an obscure RuntimeError
        torch.save({"format_version": FORMAT_VERSION, **saved}, content)
        with atomic_path(folder / RESUME) as temporary:
            temporary.write_bytes(content.getbuffer())

    @classmethod
    def restore(cls, folder: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> "TrainingState":
        """Load the folder's save into the model and the optimiser, and return its state or a new one."""
        if not _is_intact(folder / RESUME):
            return cls()
        saved = torch.load(folder / RESUME, map_location="cpu", weights_only=True)
        check_version(folder / RESUME, saved.pop("format_version"))
        model.load_state_dict(saved.pop("model"))
        optimiser.load_state_dict(saved.pop("optimiser"))
        state = cls(**saved)
        steps = f" and {state.step:,} steps" if state.step else ""
        say(f"  resuming after {len(state.log)} epochs{steps}")
        return state


def adopt_saved_state(earlier: Sequence[Path], out: Path) -> None:
    """Unless `out` has a run of its own, give it the first intact one among the earlier folders."""
    if (out / RESUME).exists():
        return
    for path in (folder / RESUME for folder in earlier):
        if _is_intact(path):
            with atomic_path(out / RESUME) as temporary:
                shutil.copyfile(path, temporary)
            return


def _is_intact(path: Path) -> bool:
    """Whether a save exists and passes the archive's own checksums, which torch.load does not read."""
    if not path.exists():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:
                return True
    except (zipfile.BadZipFile, ValueError, NotImplementedError, EOFError):
        pass
    say(f"warning: {path} is damaged, so training cannot resume from it.")
    return False


def fit(
    checkpoint: Checkpoint,
    objective: Objective,
    settings: LoopSettings,
    photos: SplitPhotos,
    validate: Callable[[], EpochMetrics],
    criterion: Criterion,
    out: Path,
    may_stay: bool = False,
) -> EpochMetrics:
    """Train, save in `out` the model of the best epoch by `criterion`, and return that epoch's metrics.

    A model that `may_stay` as it is competes as epoch 0.
    """
    model = checkpoint.model
    world = World.current()
    if world.size > settings.batch_photos:
        raise UserError(
            f"{world.size} processes cannot share a batch of {settings.batch_photos} photos. "
            "Raise the stage's batch_photos, or use fewer."
        )
    size = sum(weight.nbytes for weight in model.parameters())
    copies_written = COPIES_IN_A_SAVE if (out / RESUME).exists() else 0
    require_space(out, size * (COPIES_ON_DISK - copies_written), "Training")
    update = Updater(model, objective, settings)
    state = TrainingState.restore(out, model, update.optimiser)
    world.gather(None)  # all have read the save before one replaces or moves it
    run = _Run(checkpoint, update, photos, criterion, state, out)
    first_epoch = state.epoch
    if (may_stay or not settings.epochs) and not state.start:
        state.start, state.best = {"epoch": 0, **validate()}, _copied(model)

    while not run.is_over():
        run.train_epoch(estimate=state.epoch == first_epoch)
        started = time.monotonic()
        with run.averaged():
            validated = {"epoch": state.epoch, **validate()}
            if criterion.best([*state.log, validated], state.start) is validated:
                state.best = _copied(model)
        seconds = round(state.totals.pop("seconds") + time.monotonic() - started, 1)
        means = {name: total / state.step for name, total in state.totals.items()}
        state.log.append({"epoch": state.epoch, **means, **validated, "seconds": seconds})
        state.step = 0
        state.totals = {}
        run.save()
        _announce(state.log[-1], run.epochs, may_stop=bool(settings.stop_after))
        if world.writes:
            write_logs(state.log, out)

    if world.writes:
        write_logs(state.log, out)
        checkpoint.save(out, state.best)
    return criterion.best(state.log, state.start)


def _copied(model: nn.Module) -> dict[str, Any]:
    return {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}


@dataclass(frozen=True)
class _Run:
    """The steps of one training run, with the checks and saves between them."""

    checkpoint: Checkpoint
    update: Updater
    photos: SplitPhotos
    criterion: Criterion
    state: TrainingState
    out: Path

    @property
    def epochs(self) -> int:
        """The most epochs that the run may take."""
        settings = self.update.settings
        if not settings.steps:
            return settings.epochs
        return min(settings.epochs, max(FEWEST_EPOCHS, math.ceil(settings.steps / len(self._groups()))))

    def is_over(self) -> bool:
        """Whether the last epoch is done, or validation has not improved for as long as is allowed."""
        log, start, allowed = self.state.log, self.state.start, self.update.settings.stop_after
        if len(log) >= self.epochs:
            return True
        if not (log and allowed):
            return False
        peak = self.criterion.peak([start, *log] if start else log)["epoch"]
        return len(log) - peak >= allowed * (1 if peak else PATIENCE_AT_START)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """A block in which the model has the average of its recent weights, if the run keeps one."""
        model, average = self.checkpoint.model, self.state.average
        own = _copied(model) if average else {}
        model.load_state_dict(average, strict=False)
        try:
            yield
        finally:
            model.load_state_dict(own, strict=False)

    def _add_to_average(self, step: int) -> None:
        """Move the average towards the weights. At first it follows them closely."""
        if span := self.update.settings.average_steps:
            share = max(1 / span, 2 / (step + 1))
            for name, weight in self.checkpoint.model.named_parameters():
                earlier = self.state.average.get(name, weight).detach().to(weight.device)
                self.state.average[name] = earlier.lerp(weight.detach(), share)

    def train_epoch(self, estimate: bool) -> None:
        """Take the epoch's remaining steps, and with `estimate` say how long training will take.

        It saves after the last step, so that a stop during validation loses none.
        """
        settings = self.update.settings
        world = self.update.world
        state = self.state
        groups = self._groups()
        scores = self.criterion.scores(state.log)
        remaining = groups[state.step :]
        unchecked = []  # the metrics of steps whose loss has not been looked at
        checked = saved = time.monotonic()
        title = f"epoch {state.epoch}/{self.epochs}"

        with deferred_interrupts() as signals, progress(title, sum(map(len, remaining))) as advance:
            for group, batch in prefetch(remaining, self._prepare, PREFETCHED_BATCHES):
                state.step += 1
                step = len(scores) * len(groups) + state.step
                torch.manual_seed(_seed(settings.seed, step, world.rank))
                rate = learning_rate(settings, scores, step)
                has_photos = bool(world.share(group))
                unchecked.append(self.update(batch.result(), rate, state.epoch, has_photos))
                self._add_to_average(step)
                advance(len(group))

                # The ranks must agree on when to save and stop, whichever of them got the signal.
                overdue = time.monotonic() - saved >= settings.save_seconds
                stops, overdue_ranks = zip(*world.gather((max(signals, default=0), overdue)), strict=True)
                saving = any(stops) or any(overdue_ranks) or state.step == len(groups)
                if saving or len(unchecked) == STEPS_BETWEEN_CHECKS:
                    seconds = time.monotonic() - checked
                    checked += seconds
                    self._add_up(unchecked, seconds)
                    if estimate and not saving:
                        left = (self.epochs * len(groups) - step) * seconds / len(unchecked)
                        say(f"  training will take about {timedelta(seconds=round(left))}, validation aside")
                        estimate = False
                    unchecked.clear()
                if saving:
                    # A finite loss can still have an infinite gradient.
                    if not all(weight.isfinite().all() for weight in self.checkpoint.model.parameters()):
                        raise self._diverged("The weights", state.step)
                    self.save()
                    saved = time.monotonic()
                if any(stops):
                    signals.append(max(stops))
                    world.gather(None)  # no rank leaves before the save is whole
                    say(f"  saved at step {state.step:,} of {title}; the same command continues from there")
                    break

    def save(self) -> None:
        if self.update.world.writes:
            self.state.save(self.out, self.checkpoint.model, self.update.optimiser)

    def _groups(self) -> list[Group]:
        """The photos of each step of the epoch in progress."""
        settings = self.update.settings
        random = np.random.default_rng([settings.seed, self.state.epoch])
        order = random.permutation(len(self.photos.annotated))[: settings.epoch_photos or None].tolist()
        size = settings.batch_photos
        return [order[start : start + size] for start in range(0, len(order), size)]

    def _prepare(self, group: Group) -> Batch:
        """This rank's batch of a step. A rank without photos borrows one, because all must take the step."""
        checkpoint = self.checkpoint
        own = self.update.world.share(group) or group[:1]
        photos = [self.photos.annotated[place] for place in own]
        seeds = [_seed(self.update.settings.seed, self.state.epoch, place) for place in own]
        if self.photos.augment:
            photos = list(map(self.photos.augment, photos, seeds))
        limit = checkpoint.config.model.max_words
        batch = make_batch(
            photos, self.photos.features, checkpoint.vocabulary, limit, checkpoint.device, checkpoint.codec
        )
        return replace(batch, seeds=seeds)

    def _add_up(self, steps: Sequence[dict[str, Any]], seconds: float) -> None:
        """Add all ranks' metrics of the latest steps to the epoch's, and stop if a loss was not finite."""
        own = [{name: float(value) for name, value in metrics.items()} for metrics in steps]
        totals = self.state.totals
        first = self.state.step - len(steps) + 1
        for step, parts in enumerate(zip(*self.update.world.gather(own), strict=True), first):
            for name in parts[0]:
                totals[name] = totals.get(name, 0.0) + sum(part[name] for part in parts)
            if not math.isfinite(totals["loss"]):
                raise self._diverged("The loss", step)
        totals["seconds"] = totals.get("seconds", 0.0) + seconds

    def _diverged(self, what: str, step: int) -> UserError:
        """Keep the best model so far, and return the error that says where training diverged."""
        if self.state.best and self.update.world.writes:
            self.checkpoint.save(self.out, self.state.best)
        ids = some_of((self.photos.annotated[place].image_id for place in self._groups()[step - 1]), 100)
        kept = (
            f" The best model so far, and the last good save, are in {self.out}." if self.state.best else ""
        )
        return UserError(
            f"{what} stopped being finite at step {step:,} of epoch {self.state.epoch}, on the photos "
            f"{ids}.{kept} Lower the stage's learning_rate, or set its precision to float32."
        )


def _seed(*numbers: int) -> int:
    """A seed that depends on all the numbers."""
    return int(np.random.SeedSequence(numbers).generate_state(1, np.uint64)[0])


def _announce(metrics: EpochMetrics, epochs: int, may_stop: bool) -> None:
    """Show an epoch's metrics, and how long the remaining epochs will take."""
    shown = dict(metrics)
    epoch = int(shown.pop("epoch"))
    seconds = shown.pop("seconds")
    about = "at most" if may_stop else "about"
    left = f", {about} {(epochs - epoch) * seconds / 60:.1f} min left" if epoch < epochs else ""
    listed = ", ".join(f"{name} {value:.3g}" for name, value in shown.items())
    say(f"  epoch {epoch}/{epochs}: {listed} ({seconds:.0f} s{left})")


def write_logs(log: Sequence[EpochMetrics], out: Path) -> None:
    """Write log.jsonl and TensorBoard's file, both whole, so that a resumed run shows each epoch once."""
    with atomic_path(out / LOG) as temporary:
        temporary.write_text("".join(json.dumps(metrics) + "\n" for metrics in log))
    (out / EVENTS).parent.mkdir(exist_ok=True)
    # In place, because a running TensorBoard holds the file open and reads on from where it was.
    (out / EVENTS).write_bytes(_events(log))


def _events(log: Sequence[EpochMetrics]) -> bytes:
    """The content of an event file.

    The writer gets a folder of its own, because it starts a new file each time, named after the host and the
    clock.
    """
    with TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            elapsed = 0.0
            for metrics in log:
                elapsed += metrics["seconds"]
                for name, value in metrics.items():
                    if name not in ("epoch", "seconds"):
                        writer.add_scalar(name, value, int(metrics["epoch"]), walltime=elapsed)
        [file] = Path(scratch).iterdir()
        return file.read_bytes()
