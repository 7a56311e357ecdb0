"""Sampling and beam search, for any captioner.

N captions, K beams, T steps, D width, V words. Token rows close with END and are padded with PAD.
"""

import math

import torch
from torch import Tensor

from capsteer.annotate.vocabulary import END, NEXT, PAD, START, UNKNOWN
from capsteer.train.models.base import Captioner, Rows, pick

NEVER_WRITTEN = [PAD, START, UNKNOWN, NEXT]


def sample(
    model: Captioner, context: Rows, max_words: int, temperature: float = 1.0
) -> tuple[Tensor, Tensor]:
    """Tokens (N, T), and the outputs (N, T, D) that they were drawn from, with their gradients.

    A caption that has not ended after `max_words` + 1 steps has no END.
    """
    state = model.initial_state(context)
    previous = torch.full((len(context[0]),), START, device=context[0].device)
    ended = torch.zeros_like(previous, dtype=torch.bool)
    tokens, outputs = [], []
    for _ in range(max_words + 1):
        output, state = model.step(context, state, previous)
        # Not no_grad(): autocast would cache the weights without their gradient.
        logits = model.logits(output).detach().float() / temperature
        logits[:, NEVER_WRITTEN] = -math.inf
        previous = _draw(logits.softmax(-1)).masked_fill(ended, PAD)
        ended = ended | (previous == END)
        tokens.append(previous)
        outputs.append(output)
        if ended.all():
            break
    return torch.stack(tokens, 1), torch.stack(outputs, 1)


def _draw(probabilities: Tensor) -> Tensor:
    """One index a row. This takes one random number a row, where torch.multinomial takes V."""
    cumulative = probabilities.cumsum(-1)
    threshold = (1 - torch.rand_like(cumulative[:, :1])) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, threshold).squeeze(1).clamp(max=cumulative.shape[1] - 1)


@torch.no_grad()
def beam_search(model: Captioner, context: Rows, beam: int, max_words: int) -> Tensor:
    """The best tokens (N, max_words + 1) by summed log-probability. A beam of 1 is greedy search."""
    count, device = len(context[0]), context[0].device
    best = torch.full((count, max_words + 1), PAD, device=device)
    best_score = torch.full((count,), -math.inf, device=device)

    live = torch.arange(count, device=device)  # the captions still being searched
    context = pick(context, live.repeat_interleave(beam))
    state = model.initial_state(context)
    tokens = torch.full((count * beam, 1), START, device=device)
    scores = torch.full((count, beam), -math.inf, device=device)
    scores[:, 0] = 0

    for step in range(max_words + 1):
        output, state = model.step(context, state, tokens[:, -1])
        log_probabilities = model.log_probabilities(output)
        log_probabilities[:, NEVER_WRITTEN] = -math.inf
        if step == 0:
            log_probabilities[:, END] = -math.inf
        if step == max_words:  # close every hypothesis, at no cost
            log_probabilities.fill_(-math.inf)[:, END] = 0
        words = log_probabilities.shape[1]
        scores, choices = (scores.view(-1, 1) + log_probabilities).view(len(live), -1).topk(beam)
        rows = torch.arange(len(live) * beam, device=device).view(-1, beam)
        parents = (rows[:, :1] + choices // words).flatten()
        tokens = torch.cat([tokens[parents], (choices % words).view(-1, 1)], 1)

        # Record the hypotheses that ended, and free their slots.
        ended = choices % words == END
        ended_score, slot = scores.masked_fill(~ended, -math.inf).max(1)
        better = ended_score > best_score[live]
        best[live[better], : step + 1] = tokens[(rows[:, 0] + slot)[better], 1:]
        best_score[live[better]] = ended_score[better]
        scores = scores.masked_fill(ended, -math.inf)

        # Scores only fall, so a search is over once no open hypothesis leads.
        still_open = scores.max(1).values > best_score[live]
        if not still_open.all():
            kept = rows[still_open].flatten()
            live, scores = live[still_open], scores[still_open]
            context, tokens, parents = pick(context, kept), tokens[kept], parents[kept]
        if not len(live):
            break
        state = pick(state, parents)
    return best
