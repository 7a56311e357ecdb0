"""Settings of the evaluate stage."""

from typing import Literal

from pydantic import Field

from capsteer.common.settings import Settings

Metric = Literal["bleu", "rouge", "cider", "meteor", "spice"]


class EvaluateSettings(Settings):
    metrics: list[Metric] = []  # none means all that can run
    tokenizer: Literal["python", "java"] = "python"
    java_timeout: float = Field(default=300, gt=0, le=1e6)
    corenlp: str = ""
    spice_java: str = ""
