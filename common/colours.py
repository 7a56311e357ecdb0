"""The colours of boxes and of their words, which drawings and the report share."""

# Okabe and Ito's palette, which colour-blind readers can tell apart. Black text is legible on each.
COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#D55E00", "#CC79A7")


def colour_of(number: int) -> str:
    """The colour of a caption's chunk with that number. The palette repeats."""
    return COLOURS[number % len(COLOURS)]
