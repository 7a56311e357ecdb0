"""A run's figures for each epoch: on the screen, in log.jsonl and for TensorBoard."""

import json
from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard.summary import scalar

from capsteer.common.console import say
from capsteer.common.io.files import atomic_path
from capsteer.evaluate.artifacts import LOG
from capsteer.train.loop.state import EpochFigures

EVENTS = Path("tensorboard", "events.out.tfevents.capsteer")


def announce(figures: EpochFigures, epochs: int) -> None:
    shown = dict(figures)
    epoch, seconds = int(shown.pop("epoch")), shown.pop("seconds")
    left = f", about {(epochs - epoch) * seconds / 60:.1f} min left" if epoch < epochs else ""
    listed = ", ".join(f"{name} {value:.3g}" for name, value in shown.items())
    say(f"  epoch {epoch}/{epochs}: {listed} ({seconds:.0f} s{left})")


def write_logs(log: Sequence[EpochFigures], out: Path) -> None:
    """Both files are written whole, so that a resumed run shows each epoch once."""
    with atomic_path(out / LOG) as temporary:
        temporary.write_text("".join(json.dumps(figures) + "\n" for figures in log))
    (out / EVENTS).parent.mkdir(exist_ok=True)
    # In place, because a running TensorBoard holds the file open and reads on from where it was.
    with (out / EVENTS).open("wb") as file:
        writer, elapsed = RecordWriter(file), 0.0
        writer.write(Event(file_version="brain.Event:2").SerializeToString())
        for figures in log:
            elapsed += figures["seconds"]
            for name in (name for name in figures if name not in ("epoch", "seconds")):
                event = Event(
                    wall_time=elapsed, step=int(figures["epoch"]), summary=scalar(name, figures[name])
                )
                writer.write(event.SerializeToString())
