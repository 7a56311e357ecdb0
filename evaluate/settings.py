"""Settings of the evaluate stage."""

from typing import Literal

from pydantic import Field

from capsteer.common.settings import Settings

Metric = Literal["bleu", "rouge", "cider", "meteor", "spice"]


class EvaluateSettings(Settings):
    """Which metrics run, and where their Java programs are."""

    metrics: list[Metric] = []  # none means all that can run
    tokenizer: Literal["python", "java"] = "python"
    java_timeout: float = Field(default=300, gt=0, le=1e6)  # seconds to wait for one answer
    corenlp: str = ""  # the folder of CoreNLP 3.6.0, for SPICE
    spice_java: str = ""  # the `java` that runs SPICE, if not the usual one
