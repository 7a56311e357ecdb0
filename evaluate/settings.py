"""Settings of the evaluate stage."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from capsteer.common.errors import suggest
from capsteer.common.settings import Settings
from capsteer.evaluate.metrics.registry import METRICS, OBJECTS, SIGLIP, setting_names


class EvaluateSettings(Settings):
    """Which metrics run, what they may know of the photos, and where their Java programs are."""

    metrics: list[str] = []  # none means all that can run
    with_photos: bool = False  # whether that includes SigLIPScore and self-retrieval; CLIPScore must be named
    boxes: list[str] = []  # COCO instances files, for CHAIR
    synonyms: str = ""  # a table of their classes' synonyms; empty means that of CHAIR's authors
    clip: str = ""  # CLIPScore's model; empty means openai/clip-vit-base-patch32
    siglip: str = ""  # that of SigLIPScore and self-retrieval; empty means the checker's
    tokenizer: Literal["python", "java"] = "python"
    java_timeout: float = Field(default=300, gt=0, le=1e6)  # seconds to wait for one answer
    corenlp: str = ""  # the folder of CoreNLP 3.6.0, for SPICE
    spice_java: str = ""  # the `java` that runs SPICE, if not the usual one

    @field_validator("metrics")
    @classmethod
    def _known_metrics(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in setting_names():
                raise ValueError(f"There is no metric '{name}'. {suggest(name, setting_names())}")
        return names

    @model_validator(mode="after")
    def _chair_has_boxes(self) -> Self:
        if OBJECTS in self.sight and not self.boxes:
            raise ValueError("CHAIR needs to know the photos' objects. Name a COCO file in evaluate.boxes")
        return self

    @property
    def sight(self) -> list[str]:
        """What the chosen metrics must know of the photos."""
        if not self.metrics:
            return [OBJECTS] * bool(self.boxes) + [SIGLIP] * self.with_photos
        return sorted({metric.sees for metric in METRICS.values() if metric.setting in self.metrics} - {""})
