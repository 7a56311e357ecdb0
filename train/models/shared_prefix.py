"""Attention for captions that continue their photo's prefix, without a copy of it for each caption.

Shapes: B photos, G slots a photo, N captions, P prefix tokens, T queries a caption, U keys a caption, H
heads, J heads of keys and values, E a head's width. Keys and values are stacked, in that order.
"""

import math

import torch
from torch import Tensor

from capsteer.train.models.context import Context


def attend_after_prefix(
    context: Context, layer: int, queries: Tensor, own: Tensor, bias: Tensor | None = None
) -> Tensor:
    """What the queries (N, T, H, E) find in the prefix and in their `own` entries (N, 2, J, U, E).

    The queries are the last T of a caption's U tokens, and none sees a later one. The prefix is
    `context.memory[layer]`, of shape (B, 2, J, P, E), and `bias` (N, T, H, P) is added to the scores on it.
    """
    _, steps, heads, width = queries.shape
    prefix_keys, prefix_values = context.memory[layer].unbind(1)
    keys, values = own.unbind(1)
    _, groups, length, _ = keys.shape
    # The heads that share their keys are rows of one matrix: (N, J, H / J * T, E).
    rows = (queries / math.sqrt(width)).transpose(1, 2).reshape(len(queries), groups, -1, width)
    on_own = rows @ keys.mT
    if steps > 1:
        later = torch.ones(steps, length, dtype=torch.bool, device=keys.device).triu(length - steps + 1)
        on_own = on_own.masked_fill(later.repeat(heads // groups, 1), -math.inf)
    on_prefix = _times_photo(context, rows, prefix_keys.mT)
    if bias is not None:
        on_prefix = on_prefix + bias.transpose(1, 2).reshape(on_prefix.shape)
    weights = torch.cat([on_prefix, on_own], 3).softmax(3).to(values.dtype)
    found = _times_photo(context, weights[..., :-length], prefix_values) + weights[..., -length:] @ values
    return found.reshape(-1, heads, steps, width).transpose(1, 2)


def _times_photo(context: Context, rows: Tensor, matrices: Tensor) -> Tensor:
    """Each caption's rows (N, J, ., .) times its photo's matrices (B, J, ., .)."""
    if len(matrices) == 1:  # all captions are of one photo, and need no slots
        product = rows.transpose(0, 1).flatten(1, 2) @ matrices[0]
        return product.unflatten(1, (len(rows), -1)).transpose(0, 1)
    product = context.by_photo(rows).transpose(1, 2).flatten(2, 3) @ matrices
    return context.by_caption(product.unflatten(2, (context.seats, -1)).transpose(1, 2))


def rotate(values: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Queries or keys (..., E) with the rotary position embedding."""
    first, second = values.chunk(2, -1)
    return (values * cos + torch.cat([-second, first], -1) * sin).to(values.dtype)
