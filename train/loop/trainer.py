"""The one training loop. It runs any objective, keeps the best validated weights, and resumes.

All randomness follows from the seed, the epoch and the step, so a resumed run equals an unbroken one.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capsteer.common.console import progress, say
from capsteer.common.errors import UserError, some_of
from capsteer.common.interrupts import deferred_interrupts
from capsteer.common.io.prefetch import prefetch
from capsteer.common.resources import require_space
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import Batch, make_batch
from capsteer.train.data.splits import SplitPhotos
from capsteer.train.loop.distributed import World
from capsteer.train.loop.logs import announce, write_logs
from capsteer.train.loop.optimizer import Updater
from capsteer.train.loop.schedules import learning_rate
from capsteer.train.loop.state import RESUME, EpochFigures, TrainingState
from capsteer.train.loop.validate import CRITERION
from capsteer.train.objectives.base import Objective
from capsteer.train.settings import LoopSettings

PREFETCHED_BATCHES = 2
STEPS_BETWEEN_CHECKS = 50  # a look at the loss waits for the GPU
COPIES_ON_DISK = 9  # the best weights, and an old and a new save of weights, best weights and Adam's two

Group = Sequence[int]  # a step's photos, by their place in the split


def fit(
    checkpoint: Checkpoint,
    objective: Objective,
    settings: LoopSettings,
    photos: SplitPhotos,
    validate: Callable[[], EpochFigures],
    out: Path,
) -> EpochFigures:
    """Train, save the best epoch's model in `out`, and return that epoch's figures."""
    model, team = checkpoint.model, World.current()
    if team.size > settings.batch_photos:
        raise UserError(
            f"{team.size} processes cannot share a batch of {settings.batch_photos} photos. "
            "Raise the stage's batch_photos, or use fewer."
        )
    size = sum(weight.nbytes for weight in model.parameters())
    require_space(out, size * (COPIES_ON_DISK - 4 * (out / RESUME).exists()), "Training")
    update = Updater(model, objective, settings, team)
    standing = TrainingState.restore(out, model, update.optimiser)
    team.gather(None)  # all have read the save before one replaces or moves it
    run, first_epoch = _Run(checkpoint, update, photos, standing, out), standing.epoch

    while standing.epoch <= settings.epochs:
        run.train_epoch(estimate=standing.epoch == first_epoch)
        started = time.monotonic()
        validated = validate()
        seconds = round(standing.totals.pop("seconds") + time.monotonic() - started, 1)
        means = {name: total / standing.step for name, total in standing.totals.items()}
        if all(validated[CRITERION] > earlier[CRITERION] for earlier in standing.log):
            standing.best = {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}
        standing.log.append({"epoch": standing.epoch, **means, **validated, "seconds": seconds})
        standing.step, standing.totals = 0, {}
        run.save()
        announce(standing.log[-1], settings.epochs)
        if team.writes:
            write_logs(standing.log, out)

    if team.writes:
        write_logs(standing.log, out)
        checkpoint.save(out, standing.best)
    return max(standing.log, key=lambda figures: figures[CRITERION])


@dataclass(frozen=True)
class _Run:
    checkpoint: Checkpoint
    update: Updater
    photos: SplitPhotos
    standing: TrainingState
    out: Path

    def train_epoch(self, estimate: bool) -> None:
        """The epoch's remaining steps. It saves at their end, so a stop in validation loses none."""
        settings, team, standing = self.update.settings, self.update.team, self.standing
        order = np.random.default_rng([settings.seed, standing.epoch]).permutation(len(self.photos.annotated))
        groups = [
            order[start : start + settings.batch_photos].tolist()
            for start in range(0, len(order), settings.batch_photos)
        ]
        scores = [earlier[CRITERION] for earlier in standing.log]
        remaining, unchecked = groups[standing.step :], []
        checked = saved = time.monotonic()
        title = f"epoch {standing.epoch}/{settings.epochs}"

        with deferred_interrupts() as signals, progress(title, sum(map(len, remaining))) as advance:
            for group, batch in prefetch(remaining, self._prepare, PREFETCHED_BATCHES):
                standing.step += 1
                step = len(scores) * len(groups) + standing.step
                torch.manual_seed(_seed(settings.seed, step, team.rank))
                rate, counts = learning_rate(settings, scores, step), bool(team.share(group))
                unchecked.append(self.update(batch.result(), rate, standing.epoch, counts))
                advance(len(group))

                # Members must agree on when to save and stop, whichever of them got the signal.
                overdue = time.monotonic() - saved >= settings.save_seconds
                stops, clocks = zip(*team.gather((max(signals, default=0), overdue)), strict=True)
                saving = any(stops) or any(clocks) or standing.step == len(groups)
                if saving or len(unchecked) == STEPS_BETWEEN_CHECKS:
                    seconds, checked = time.monotonic() - checked, time.monotonic()
                    self._add_up(unchecked, groups, seconds)
                    if estimate and not saving:
                        left = (settings.epochs * len(groups) - step) * seconds / len(unchecked)
                        say(f"  training will take about {timedelta(seconds=round(left))}, validation aside")
                        estimate = False
                    unchecked.clear()
                if saving:
                    self._check_weights(groups)
                    self.save()
                    saved = time.monotonic()
                if any(stops):
                    signals.append(max(stops))
                    team.gather(None)  # no member leaves before the save is whole
                    say(
                        f"  saved at step {standing.step:,} of {title}; the same command continues from there"
                    )
                    break

    def save(self) -> None:
        if self.update.team.writes:
            self.standing.save(self.out, self.checkpoint.model, self.update.optimiser)

    def _prepare(self, group: Group) -> Batch:
        own, checkpoint = self.update.team.share(group) or group[:1], self.checkpoint
        photos, limit = [self.photos.annotated[place] for place in own], checkpoint.card.model.max_words
        batch = make_batch(photos, self.photos.features, checkpoint.vocabulary, limit, checkpoint.device)
        return replace(batch, seeds=[_seed(self.update.settings.seed, self.standing.epoch, p) for p in own])

    def _add_up(self, steps: Sequence[dict[str, Any]], groups: Sequence[Group], seconds: float) -> None:
        """Add the latest steps' figures to the epoch's."""
        own = [{name: float(value) for name, value in figures.items()} for figures in steps]
        totals, first = self.standing.totals, self.standing.step - len(steps) + 1
        for step, parts in enumerate(zip(*self.update.team.gather(own), strict=True), first):
            for name in parts[0]:
                totals[name] = totals.get(name, 0.0) + sum(part[name] for part in parts)
            if not math.isfinite(totals["loss"]):
                raise self._diverged("The loss", step, groups)
        totals["seconds"] = totals.get("seconds", 0.0) + seconds

    def _check_weights(self, groups: Sequence[Group]) -> None:
        """A finite loss can still have an infinite gradient."""
        if not all(weight.isfinite().all() for weight in self.checkpoint.model.parameters()):
            raise self._diverged("The weights", self.standing.step, groups)

    def _diverged(self, what: str, step: int, groups: Sequence[Group]) -> UserError:
        if self.standing.best and self.update.team.writes:
            self.checkpoint.save(self.out, self.standing.best)
        ids = some_of((self.photos.annotated[place].image_id for place in groups[step - 1]), 100)
        kept = f" The best model so far, and the last good save, are in {self.out}." * bool(
            self.standing.best
        )
        return UserError(
            f"{what} stopped being finite at step {step:,} of epoch {self.standing.epoch}, on the photos "
            f"{ids}.{kept} Lower the stage's learning_rate, or set its precision to float32."
        )


def _seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1, np.uint64)[0])
