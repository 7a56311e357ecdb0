"""Beam search, for any captioner. Token rows close with END and are padded with PAD.

Shapes: N captions, K beams, H hypotheses a caption, T steps, V token ids.
"""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from capsteer.annotate.text.vocabulary import END, PAD
from capsteer.common.interrupts import check_cancelled
from capsteer.train.decode.constraints import HOPELESS, Constraint, Tracker
from capsteer.train.decode.rules import Rules
from capsteer.train.models.base import Captioner
from capsteer.train.models.context import Context, Reading, pick

# A caption of pieces can grow without gaining words, so a search for one without a penalty might go on for
# long. It is given up when its hypotheses' log-probabilities are this far below a finished caption's.
PATIENCE = 12.0
# A guided search weighs so many of the likeliest steps for each beam, and of each hypothesis's own.
STEPS_A_BEAM, OWN_STEPS = 4, 2
FARTHEST = 6.0  # how far a runner-up's score may lie below the best one's


class Finalists:
    """The finished hypotheses of any number of searches. Each caption is to have `count` good ones."""

    def __init__(self, count: int) -> None:
        self._count = count
        # By caption and tokens, the score and the log-probability. They differ by any penalty.
        self._found: defaultdict[int, dict[tuple[int, ...], tuple[float, float]]] = defaultdict(dict)

    def add(self, captions: Sequence[int], tokens: Tensor, scores: Tensor, log_probabilities: Tensor) -> None:
        """Note those of a step's hypotheses (N, K, T) that have a finite score (N, K)."""
        for caption, *beams in zip(
            captions, tokens.tolist(), scores.tolist(), log_probabilities.tolist(), strict=True
        ):
            for row, score, log_probability in zip(*beams, strict=True):
                if math.isfinite(score):
                    self._found[caption][tuple(row)] = score, log_probability

    def bar(self, caption: int) -> float:
        """The score that a further hypothesis has to beat."""
        scores = sorted((score for score, _ in self._found[caption].values()), reverse=True) or [-math.inf]
        return max([scores[0] - FARTHEST, *scores[self._count - 1 : self._count]])

    def beside(self, caption: int, best: Sequence[int]) -> dict[tuple[int, ...], float]:
        """The log-probabilities of a search's result, which comes first, and of the runners-up, by tokens."""
        found, bar = self._found[caption], self.bar(caption)
        ranked = [row for row in sorted(found, key=found.__getitem__, reverse=True) if found[row][0] >= bar]
        rows = list(dict.fromkeys([tuple(token for token in best if token != PAD), *ranked]))[: self._count]
        return {row: found[row][1] if row in found else -math.inf for row in rows}


@torch.no_grad()
def beam_search(
    model: Captioner,
    context: Context,
    rules: Rules,
    beam: int,
    constraints: Sequence[Constraint] = (),
    captions: Sequence[int] | None = None,
    guided: bool = False,
    finalists: Finalists | None = None,
) -> Tensor:
    """The best tokens (N, T) by summed log-probability, less any penalties. A beam of 1 is greedy search.

    `captions` are the numbers by which the constraints know the N captions, if those are not 0 to N - 1. A
    `guided` search also follows the constraints' progress, and finds nothing but PAD if all its hypotheses
    become hopeless. With `finalists`, it goes on until those have their runners-up too.
    """
    count = len(context)
    device = context.device
    best = torch.full((count, rules.steps), PAD, device=device)
    best_score = torch.full((count,), -math.inf, device=device)

    likeliest = best_score.clone()  # of the finished captions, before their penalties
    patience = math.inf if rules.word_counts is None else PATIENCE

    live = torch.arange(count, device=device)  # the captions still being searched
    # All of a caption's beams would read the start token alike, so the first step has one.
    beam_context = context.repeat(beam)
    beam_rules = rules.pick(live.repeat_interleave(beam))
    state = model.initial_state(context)
    reading = Reading.start(count, device)
    tokens = best.new_empty(count, 0)
    scores = torch.zeros(count, 1, device=device)
    numbers = captions or range(count)
    tracker = Tracker(constraints, numbers) if constraints else None

    for step in range(rules.steps):
        check_cancelled()
        output, state = model.step(context, state, reading)
        log_probabilities = model.log_probabilities(output)
        rules.block(log_probabilities, reading)
        rules.bound(log_probabilities, reading)
        wanted = tracker.restrict(log_probabilities) if tracker else []
        if step == rules.steps - 1 and rules.word_counts is not None:
            # Pieces can use up the steps before the words, and the caption is then cut.
            log_probabilities.fill_(-math.inf)[:, END] = 0
        totals = (scores.view(-1, 1) + log_probabilities).unflatten(0, scores.shape)
        if tracker and guided:
            totals = _only_promising(totals, beam, tracker, wanted)
        scores, parents, chosen = _extend(totals, beam)
        tokens = torch.cat([tokens[parents], chosen.view(-1, 1)], 1)
        if not step:
            context, rules = beam_context, beam_rules

        # Record the hypotheses that ended, and free their slots.
        rows = torch.arange(len(live) * beam, device=device).view(-1, beam)
        final = scores.masked_fill(chosen != END, -math.inf)
        likeliest[live] = torch.maximum(likeliest[live], final.max(1).values)
        if tracker:
            final -= tracker.advance(parents, chosen.flatten(), scores.flatten()).view_as(final)
        final_score, slot = final.max(1)
        better = final_score > best_score[live]
        best[live[better], : step + 1] = tokens[(rows[:, 0] + slot)[better]]
        best_score[live[better]] = final_score[better]
        bar = best_score[live]
        if finalists:
            searched = [numbers[row] for row in live.tolist()]
            finalists.add(searched, tokens.unflatten(0, final.shape), final, scores)
            bar = torch.minimum(bar, bar.new_tensor(list(map(finalists.bar, searched))))
        scores = scores.masked_fill(chosen == END, -math.inf)
        chosen = chosen.flatten()

        # Scores only fall, so a search is over once no open hypothesis leads.
        still_open = scores.max(1).values > torch.maximum(bar, likeliest[live] - patience)
        if not still_open.all():
            kept = rows[still_open].flatten()
            live, scores = live[still_open], scores[still_open]
            context, rules = context.pick(kept), rules.pick(kept)
            tokens, parents, chosen = tokens[kept], parents[kept], chosen[kept]
            if tracker:
                tracker.keep(kept)
        if not len(live):
            break
        state = pick(state, parents)
        reading = reading.pick(parents).then(chosen, rules.word_counts)
    return best


def _extend(totals: Tensor, beam: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best of the steps' scores (N, H, V): scores (N, K), parent rows (N K,) and tokens (N, K)."""
    count, hypotheses, words = totals.shape
    candidates = totals.flatten(1)
    if candidates.shape[1] < beam:
        candidates = functional.pad(candidates, (0, beam), value=-math.inf)
    scores, choices = candidates.topk(beam)
    first_rows = torch.arange(count, device=totals.device)[:, None] * hypotheses
    parents = first_rows + (choices // words).clamp(max=hypotheses - 1)  # padding has no parent of its own
    return scores, parents.flatten(), choices % words


def _only_promising(totals: Tensor, beam: int, tracker: Tracker, wanted: Sequence[tuple[int, int]]) -> Tensor:
    """The steps' scores (N, H, V), with all but a beam of them ruled out for each caption.

    This is dynamic beam allocation (Post and Vilar 2018). It weighs the likeliest steps and the wanted ones.
    """
    count, hypotheses, words = totals.shape
    device = totals.device
    likeliest = totals.flatten(1).topk(min(STEPS_A_BEAM * beam, hypotheses * words)).indices
    own = totals.flatten(0, 1).topk(OWN_STEPS).indices
    places = torch.cat(
        [
            (likeliest + torch.arange(count, device=device)[:, None] * hypotheses * words).flatten(),
            (own + torch.arange(count * hypotheses, device=device)[:, None] * words).flatten(),
            own.new_tensor([row * words + token for row, token in wanted]),
        ]
    ).unique()
    scores, order = totals.flatten()[places].sort(descending=True, stable=True)
    ranked = places[order][scores.isfinite()].tolist()
    by_caption: list[dict[int, float]] = [{} for _ in range(count)]
    for place, progress in zip(
        ranked, tracker.progress([divmod(each, words) for each in ranked]), strict=True
    ):
        if progress != HOPELESS:
            by_caption[place // (hypotheses * words)][place] = progress
    kept = own.new_tensor([place for steps in by_caption for place in _allocate(steps, beam)])
    promising = torch.full_like(totals, -math.inf)
    promising.view(-1)[kept] = totals.flatten()[kept]
    return promising


def _allocate(steps: Mapping[int, float], beam: int) -> list[int]:
    """A beam of one caption's steps, which come likeliest first, each with its progress.

    A third are the likeliest. The rest go to those that have come further than all likelier ones, and then to
    those that have come further than all but one, and so on.
    """
    chosen = list(steps)[: math.ceil(beam / 3)]
    ahead: list[float] = []
    behind = {}  # for each step, the number of likelier ones that have come as far
    for place, progress in steps.items():
        behind[place] = len(ahead) - bisect_left(ahead, progress)
        insort(ahead, progress)
    return list(dict.fromkeys([*chosen, *sorted(steps, key=behind.__getitem__)]))[:beam]
