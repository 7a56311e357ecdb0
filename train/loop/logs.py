"""A run's figures for each epoch: on the screen, in log.jsonl and for TensorBoard."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from torch.utils.tensorboard import SummaryWriter

from capsteer.common.console import say
from capsteer.common.io.files import atomic_path
from capsteer.evaluate.artifacts import LOG
from capsteer.train.loop.state import EpochFigures

EVENTS = Path("tensorboard", "events.out.tfevents.capsteer")


def announce(figures: EpochFigures, epochs: int) -> None:
    """Show an epoch's figures, and how long the remaining epochs will take."""
    shown = dict(figures)
    epoch = int(shown.pop("epoch"))
    seconds = shown.pop("seconds")
    left = f", about {(epochs - epoch) * seconds / 60:.1f} min left" if epoch < epochs else ""
    listed = ", ".join(f"{name} {value:.3g}" for name, value in shown.items())
    say(f"  epoch {epoch}/{epochs}: {listed} ({seconds:.0f} s{left})")


def write_logs(log: Sequence[EpochFigures], out: Path) -> None:
    """Write log.jsonl and TensorBoard's file, both whole, so that a resumed run shows each epoch once."""
    with atomic_path(out / LOG) as temporary:
        temporary.write_text("".join(json.dumps(figures) + "\n" for figures in log))
    (out / EVENTS).parent.mkdir(exist_ok=True)
    # In place, because a running TensorBoard holds the file open and reads on from where it was.
    (out / EVENTS).write_bytes(_events(log))


def _events(log: Sequence[EpochFigures]) -> bytes:
    """The content of an event file.

    The writer gets a folder of its own, because it starts a new file each time, named after the host and the
    clock.
    """
    with TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            elapsed = 0.0
            for figures in log:
                elapsed += figures["seconds"]
                for name, value in figures.items():
                    if name not in ("epoch", "seconds"):
                        writer.add_scalar(name, value, int(figures["epoch"]), walltime=elapsed)
        [file] = Path(scratch).iterdir()
        return file.read_bytes()
