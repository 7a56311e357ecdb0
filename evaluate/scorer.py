"""The scorer, which tokenises captions and runs the metrics that the settings ask for."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import numpy as np

from capsteer.annotate.languages import ENGLISH, segment
from capsteer.annotate.records import normalised
from capsteer.annotate.text.tokenizers import ptb_tokens
from capsteer.evaluate.java import JavaTools, UnavailableError, java_tokens
from capsteer.evaluate.metrics.registry import Examples, Metric, Resources, Sight, running_order
from capsteer.evaluate.settings import EvaluateSettings


@dataclass(frozen=True)
class Scores:
    """The scores of one set of captions, times 100, by the metric's key."""

    overall: dict[str, float] = field(default_factory=dict)
    per_example: dict[str, np.ndarray] = field(default_factory=dict)


class Scorer(ExitStack):
    """Scores sets of captions inside a `with` block, which keeps the Java tools for all of them."""

    def __init__(
        self, settings: EvaluateSettings, language: str = ENGLISH, sight: Sight | None = None
    ) -> None:
        super().__init__()
        self.unavailable: dict[str, str] = {}  # the reason and remedy, by the metric's key
        self._settings = settings
        java = JavaTools(settings.java_timeout, settings.corenlp, settings.spice_java)
        self._resources = Resources(self.enter_context(java), language, sight or {})

    def tokenize(self, texts: Sequence[str]) -> list[list[str]]:
        """The tokens that the texts are scored on, from the tokeniser that the settings name.

        Both of those are made for English. Another language is divided into the words that its models write.
        """
        texts = list(map(normalised, texts))
        if self._resources.language != ENGLISH:
            return [segment(self._resources.language, text) for text in texts]
        if self._settings.tokenizer == "java":
            return java_tokens(texts, self._settings.java_timeout)
        return list(map(ptb_tokens, texts))

    def score(self, examples: Examples) -> Scores:
        """The examples' scores.

        A metric that cannot run is an error if the settings name it. Otherwise it is noted in `unavailable`,
        and not tried again.
        """
        named = self._settings.metrics
        scores = Scores()
        for key, metric in running_order().items():
            if key in self.unavailable or (named and metric.setting not in named):
                continue
            if metric.sees and not (examples.texts and metric.sees in self._resources.sight):
                continue
            assert metric.compute, f"{key} has a setting, and so needs a function"
            try:
                self.check_needs(metric)
                score = metric.compute(examples, self._resources)
            except UnavailableError as error:
                if named:
                    raise UnavailableError(f"{key} is unavailable. {error}") from None
                self.unavailable[key] = str(error)
                continue
            scores.overall[key] = 100 * score.overall
            if score.per_example is not None:
                scores.per_example[key] = 100 * score.per_example
        return scores

    def check_needs(self, metric: Metric) -> None:
        """Refuse a metric if something that it needs is missing. No program is started to find out."""
        for need in metric.needs:
            need(self._resources)


def installed_metrics(settings: EvaluateSettings) -> list[str]:
    """The settings' names of the metrics that need something, such as Java, and find it here."""
    names = []
    with Scorer(settings) as scorer:
        for metric in running_order().values():
            if metric.needs and not metric.sees and metric.setting not in names:
                with suppress(UnavailableError):
                    scorer.check_needs(metric)
                    names.append(metric.setting)
    return names
