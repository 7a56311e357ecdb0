"""Sampling and teacher forcing, for any captioner. Token rows close with END and are padded with PAD.

Shapes: N captions, T steps, M tokens, D width, V words.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from capsteer.annotate.text.vocabulary import END, NEXT, PAD, START
from capsteer.train.decode.rules import Rules
from capsteer.train.models.base import Captioner
from capsteer.train.models.context import Context, Reading, pick, send, spread

STEPS_PER_CHECK = 4  # of whether all captions have ended, for which a GPU is waited


def teacher_force(model: Captioner, context: Context, tokens: Tensor, redrawn_share: float = 0.0) -> Tensor:
    """The outputs (N, T, D) that predict the host's `tokens`.

    Scheduled sampling replaces a share of the words read, `redrawn_share`, by draws from the model's previous
    step.
    """
    sampler = partial(_scheduled_sample, model, redrawn_share) if redrawn_share else None
    return model(context, inputs_of(tokens), sampler)


def inputs_of(tokens: Tensor) -> Tensor:
    """The token that is read before each one is written."""
    return functional.pad(tokens[:, :-1], (1, 0), value=START).masked_fill(tokens == PAD, PAD)


def outputs_at(outputs: Tensor, counted: Tensor) -> Tensor:
    """The outputs (M, D) at the M true places of the host's `counted` (N, T)."""
    return outputs.flatten(0, 1).index_select(0, send(counted.flatten().nonzero().squeeze(1), outputs.device))


def token_log_probabilities(log_p: Tensor, tokens: Tensor) -> Tensor:
    """The log-probabilities (M,) of the host's tokens (M,), out of those of all words (M, V)."""
    return log_p.gather(1, send(tokens, log_p.device)[:, None]).squeeze(1)


def _scheduled_sample(model: Captioner, share: float, outputs: Tensor, tokens: Tensor) -> Tensor:
    """The tokens (N,) to read next, with a share of them drawn from the previous outputs (N, D)."""
    rows = send((torch.rand(len(tokens)) < share).nonzero().squeeze(1), tokens.device)
    logits = _detached_logits(model, outputs.index_select(0, rows))
    drawn = _draw(logits.softmax(-1), torch.rand(len(rows), device=tokens.device))
    known = tokens.index_select(0, rows)
    # The pointer follows the reference's NEXT tokens alone.
    return tokens.index_copy(0, rows, torch.where((known == NEXT) | (drawn == NEXT), known, drawn))


def sample(
    model: Captioner,
    context: Context,
    rules: Rules,
    temperature: float = 1.0,
    skip_ended: bool | None = None,
    uniforms: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Draw captions: their tokens (N, T), and the outputs (N, T, D) behind them, which have gradients.

    Ended captions are skipped on the CPU alone, because a GPU would be waited for at each step to learn which
    they are. There, sampling stops a few steps after the last has ended. `uniforms` (T, N) are the uniform
    random numbers to draw with.
    """
    count = len(context)
    device = context.device
    skip_ended = device.type == "cpu" if skip_ended is None else skip_ended
    if uniforms is None:
        uniforms = torch.rand(rules.steps, count, device=device)
    uniforms = send(uniforms, device)
    live = torch.arange(count, device=device)  # the captions still being written
    state = model.initial_state(context)
    reading = Reading.start(count, device)
    tokens, outputs, places = [], [], []
    with model.time_loop(model):
        for step in range(rules.steps):
            output, state = model.step(context, state, reading)
            logits = _detached_logits(model, output) / temperature
            rules.restrict_sampling(logits, reading)
            drawn = _draw(logits.softmax(-1), uniforms[step].index_select(0, live))
            ended = (reading.token == END) | (reading.token == PAD)
            reading = reading.then(drawn.masked_fill(ended, PAD), rules.word_counts)
            tokens.append(reading.token)
            outputs.append(output)
            places.append(live * rules.steps + step)
            if skip_ended and (drawn == END).any():
                kept = (drawn != END).nonzero().squeeze(1)
                if not len(kept):
                    break
                live, state, reading = live[kept], pick(state, kept), reading.pick(kept)
                context, rules = context.pick(kept), rules.pick(kept)
            elif not skip_ended and (step + 1) % STEPS_PER_CHECK == 0 and (ended | (drawn == END)).all():
                break
    at = torch.cat(places)
    shape = count, rules.steps
    return spread(torch.cat(tokens), at, *shape), spread(torch.cat(outputs), at, *shape)


def _detached_logits(model: Captioner, outputs: Tensor) -> Tensor:
    return model.logits(outputs).detach().float()  # under no_grad, autocast would cache gradient-less weights


def _draw(probabilities: Tensor, uniforms: Tensor) -> Tensor:
    """An index drawn from each row. It takes one random number a row, where torch.multinomial takes V."""
    cumulative = probabilities.cumsum(-1)
    threshold = (1 - uniforms[:, None]) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, threshold).squeeze(1).clamp(max=cumulative.shape[1] - 1)
