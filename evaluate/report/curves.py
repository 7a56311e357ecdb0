"""Training curves, as SVG."""

import io
from collections.abc import Iterator, Sequence

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from capsteer.evaluate.report.runs import ReportRow

CURVES = {
    "val_cider": "Validation CIDEr-D",
    "val_control": "Validation control precision",
    "loss": "Cross-entropy loss",
    "reward": "Reward of samples",
    "control_precision": "Control precision of samples",
    "bad_endings": "Bad endings of samples",
}
LINE_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def training_curves(models: Sequence[ReportRow]) -> Iterator[tuple[str, bytes]]:
    """A title and a drawing for each figure that some model logged."""
    for key, title in CURVES.items():
        figure = Figure((4.2, 2.8), layout="constrained")
        axes = figure.subplots()
        for number, model in enumerate(models):
            log = model.first.log
            # A policy loss has no scale.
            if log and key in log[0] and not (key == "loss" and "reward" in log[0]):
                epochs, values = ([entry[name] for entry in log] for name in ("epoch", key))
                colour = LINE_COLOURS[number % len(LINE_COLOURS)]
                axes.plot(epochs, values, ".-", color=colour, label=model.name.replace("$", r"\$"))
        if axes.lines:
            axes.set_xlabel("epoch of the stage")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.25)
            axes.legend(frameon=False, fontsize="small")
            drawing = io.BytesIO()
            with rc_context({"svg.hashsalt": "capsteer"}):  # the same results give the same file
                figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
            yield title, drawing.getvalue()
