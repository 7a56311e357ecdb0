"""The one training loop. It runs any objective, keeps the best validated weights, and resumes."""

import json
import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.common.ahead import prepare_ahead
from capsteer.common.devices import autocast
from capsteer.common.errors import UserError
from capsteer.common.files import FORMAT_VERSION, atomic_path, check_version, damaged
from capsteer.common.progress import progress, say
from capsteer.evaluate.files import LOG
from capsteer.train.batches import Batch, make_batch
from capsteer.train.checkpoints import Checkpoint
from capsteer.train.models.base import Captioner
from capsteer.train.objectives import Objective
from capsteer.train.schedules import learning_rate
from capsteer.train.settings import LoopSettings
from capsteer.train.splits import Photos
from capsteer.train.validation import CRITERION

RESUME = "resume.pt"
BATCHES_AHEAD = 2
STEPS_BETWEEN_CHECKS = 50  # a look at the loss waits for the GPU

Figures = dict[str, float]


def fit(
    checkpoint: Checkpoint,
    objective: Objective,
    settings: LoopSettings,
    photos: Photos,
    validate: Callable[[], Figures],
    out: Path,
) -> Figures:
    """Train, save the best epoch's model in `out`, and return that epoch's figures."""
    model = checkpoint.model
    optimiser = make_optimiser(model, settings)
    log: list[Figures] = []
    best_weights: dict[str, Any] = {}
    if (out / RESUME).exists():
        state = _load_state(out / RESUME)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        log, best_weights = state["log"], state["best"]
        say(f"  resuming after epoch {len(log)}")

    for epoch in range(len(log) + 1, settings.epochs + 1):
        started = time.monotonic()
        scores = [earlier[CRITERION] for earlier in log]
        figures = _train_epoch(checkpoint, objective, optimiser, settings, photos, scores) | validate()
        if all(figures[CRITERION] > score for score in scores):
            best_weights = {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}
        log.append({"epoch": epoch, **figures, "seconds": round(time.monotonic() - started, 1)})
        state = {"model": model.state_dict(), "optimiser": optimiser.state_dict(), "best": best_weights}
        with atomic_path(out / RESUME) as temporary, temporary.open("wb") as file:
            torch.save({"format_version": FORMAT_VERSION, "log": log, **state}, file)
        _report(log, settings.epochs, out)

    _write_log(log, out)
    checkpoint.save(out, best_weights)
    return max(log, key=lambda figures: figures[CRITERION])


def _train_epoch(
    checkpoint: Checkpoint,
    objective: Objective,
    optimiser: torch.optim.Optimizer,
    settings: LoopSettings,
    photos: Photos,
    scores: Sequence[float],
) -> Figures:
    """One more epoch, after those whose validation scores are given."""
    # All randomness follows from seed and epoch, so a resumed run equals an unbroken one.
    epoch = len(scores) + 1
    random = np.random.default_rng([settings.seed, epoch])
    torch.manual_seed(int(random.integers(2**62)))
    order = [photos.annotated[index] for index in random.permutation(len(photos.annotated))]
    groups = [
        order[start : start + settings.batch_photos] for start in range(0, len(order), settings.batch_photos)
    ]

    def prepare(chosen: Sequence[AnnotatedPhoto]) -> Batch:
        limit = checkpoint.card.model.max_words
        return make_batch(chosen, photos.features, checkpoint.vocabulary, limit, checkpoint.device)

    model = checkpoint.model.train()
    history = defaultdict(list)
    with progress(f"epoch {epoch}/{settings.epochs}", len(order)) as advance:
        for step, (chosen, batch) in enumerate(prepare_ahead(groups, prepare, BATCHES_AHEAD), 1):
            for group in optimiser.param_groups:
                group["lr"] = learning_rate(settings, scores, len(scores) * len(groups) + step)
            for name, value in train_step(
                model, objective, optimiser, settings, batch.result(), epoch
            ).items():
                history[name].append(value)
            if step % STEPS_BETWEEN_CHECKS == 0 or step == len(groups):
                _check_finite(history["loss"][-STEPS_BETWEEN_CHECKS:], epoch)
            advance(len(chosen))
    return {name: float(np.mean([float(value) for value in values])) for name, values in history.items()}


def _check_finite(losses: list[torch.Tensor], epoch: int) -> None:
    if not torch.stack(losses).isfinite().all():
        raise UserError(f"The loss stopped being finite in epoch {epoch}. Lower the learning_rate.")


def make_optimiser(model: Captioner, settings: LoopSettings) -> torch.optim.Optimizer:
    betas = 0.9, settings.adam_beta2
    return torch.optim.Adam(
        model.parameters(), settings.learning_rate, betas, settings.adam_epsilon, fused=True
    )


def train_step(
    model: Captioner,
    objective: Objective,
    optimiser: torch.optim.Optimizer,
    settings: LoopSettings,
    batch: Batch,
    epoch: int = 1,
) -> dict[str, Any]:
    """Update the model on one batch. The loss is returned as a tensor, so that a GPU is not waited for."""
    with autocast(batch.features.device, settings.precision):
        loss, figures = objective(model, batch, epoch)
    optimiser.zero_grad()
    loss.backward()
    if settings.clip:
        torch.nn.utils.clip_grad_value_(model.parameters(), settings.clip)
    optimiser.step()
    return {"loss": loss.detach(), **figures}


def _load_state(path: Path) -> dict[str, Any]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        raise damaged(path) from None
    check_version(path, state["format_version"])
    return state


def _report(log: list[Figures], epochs: int, out: Path) -> None:
    figures = dict(log[-1])
    epoch, seconds = int(figures.pop("epoch")), figures.pop("seconds")
    left = f", about {(epochs - epoch) * seconds / 60:.1f} min left" if epoch < epochs else ""
    shown = ", ".join(f"{name} {value:.3g}" for name, value in figures.items())
    say(f"  epoch {epoch}/{epochs}: {shown} ({seconds:.0f} s{left})")
    _write_log(log, out)
    with SummaryWriter(str(out / "tensorboard")) as writer:
        for name, value in figures.items():
            writer.add_scalar(name, value, epoch)


def _write_log(log: list[Figures], out: Path) -> None:
    with atomic_path(out / LOG) as temporary:
        temporary.write_text("".join(json.dumps(figures) + "\n" for figures in log))
