"""The pretrained captioner as a pointer model, with the NEXT token of Lindh, Ross and Kelleher (2020).

The prefix shows the whole photo, so a model that is only told its region at the input learns to ignore it.
Here the region acts in four ways. Every attention head has a learned bias towards the vision tokens that the
region covers. A code of its content and place is added wherever the levels are. NEXT is read as the mean of
those vision tokens. And their last hidden states, which already favour the words for what they show, are
added to the output.

Regions say much about a caption's length, so a level may also be left open.

Shapes: B photos, R vision tokens, E entities, M tokens, K regions to describe, D width, H heads, P prefix
tokens. A photo's features are (R + E, D + R + 5), from `train.data.entities.grid_features`. Region 0 is the
zero region, on which the pointer rests after the last one asked for.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from capsteer.annotate.text.vocabulary import NEXT
from capsteer.train.data.entities import GEOMETRY
from capsteer.train.models.context import Context, Reading, Rows
from capsteer.train.models.pointer import COUNTED_REGIONS
from capsteer.train.models.pretrained import LEVEL_WIDTH, SITES, PretrainedCaptioner
from capsteer.train.settings import CaptionerSettings

CODE_WIDTH = 128
SHAPE = 9  # the values that describe one region's place and size
RELATION = 4  # and those that compare it with another
# The first bias of every head for each map of `_maps`. Adam moves it at FOCUS_GAIN times the usual rate.
FIRST_FOCUS = (0.5, 1.8, -4.0, 0.0)
FOCUS_GAIN = 15.0
CONTENT_GAIN = 0.25  # the region's content has many more values than its place, and would drown it
FIRST_HINT, HINT_GAIN = 0.1, 2.0  # the weight of the last hidden states in the output
NEXT_GAIN = 0.5
NEXT_BIAS = -1.5  # about one token in five is NEXT


class PretrainedPointer(PretrainedCaptioner):
    """The pretrained captioner that describes given regions in order, and writes NEXT to move on.

    Its memory is the prefix's, and then each entity's content and hint (B, 1 + E, D), and its place
    (B, 1 + E, R + 5).
    """

    points = True
    first_focus: Tensor

    def __init__(
        self, settings: CaptionerSettings, feature_size: int, words: int, levels: Sequence[int]
    ) -> None:
        super().__init__(settings, feature_size, words, levels)
        width = self.base.width
        self.content = nn.Linear(width, CODE_WIDTH, bias=False)
        self.place = nn.Linear(3 * SHAPE + 2 * RELATION, CODE_WIDTH)
        self.regions_left = nn.Embedding(COUNTED_REGIONS + 1, CODE_WIDTH)
        self.code = nn.Linear(CODE_WIDTH, LEVEL_WIDTH)
        self.next_input = nn.Parameter(torch.zeros(width))
        self.hint = nn.Parameter(torch.zeros(width))
        self.next_output = nn.Linear(width, 1)
        self.focus = nn.Parameter(torch.zeros(self.base.depth, self.base.heads, len(FIRST_FOCUS)))
        nn.init.normal_(self.regions_left.weight, std=0.3)
        nn.init.normal_(self.place.weight, std=0.3)
        for weight in self.next_output.parameters():
            nn.init.zeros_(weight)
        self.register_buffer("first_focus", torch.tensor(FIRST_FOCUS), persistent=False)

    def encode(self, features: Tensor, mask: Tensor) -> Rows:
        cells, width = self.base.cells, self.base.width
        tokens = features[:, :cells, :width].float()
        places = features[:, cells:, width:].float()  # which are none if the features are the tokens alone
        places = functional.pad(places, (0, cells + GEOMETRY - places.shape[2], 1, 0))
        weights = functional.normalize(places[..., :cells], p=1, dim=2)
        content = functional.layer_norm(weights @ (tokens - tokens.mean(1, keepdim=True) / 2), (width,))
        memory, hidden = self.base.read_prefix(tokens)
        last = self.base.grid_outputs(hidden).float()
        last = last / last.square().mean((1, 2), keepdim=True).sqrt()
        hints = weights @ (last - last.mean(1, keepdim=True))
        return *memory, content.float(), hints.float(), places

    def embed(self, context: Context, reading: Reading) -> Tensor:
        """The captioner's inputs, and then the maps. The step that reads NEXT sees the new region."""
        contents, hints, places = context.memory[-3:]
        count = (context.regions > 0).sum(1)
        around = reading.pointer[:, None] + torch.arange(3, device=context.device)
        sequence = functional.pad(context.regions, (1, 0))
        rows = sequence.gather(1, torch.minimum(around, count[:, None] + 1))  # the last, this and the next
        content = contents[context.photo, rows[:, 1]]
        coverage, geometry = places[context.photo[:, None], rows].tensor_split([-GEOMETRY], 2)

        hidden = self.place(_describe(geometry)) + CONTENT_GAIN * self.content(content)
        hidden = hidden + self.regions_left((count - reading.pointer).clamp(0, COUNTED_REGIONS))
        control = context.control + self.code(functional.gelu(hidden))
        inputs = super().embed(replace(context, control=control), reading)
        embedded, *controls, at_output = inputs.split(content.shape[1], 1)
        at_output = at_output + (FIRST_HINT + HINT_GAIN * self.hint) * hints[context.photo, rows[:, 1]]
        size = embedded.detach().square().mean(1, keepdim=True).sqrt()
        as_next = size * content + self.next_input
        embedded = torch.where((reading.token == NEXT)[:, None], as_next, embedded)
        return torch.cat(
            [embedded, *controls, at_output, _maps(coverage[:, 1], coverage[:, 2]).flatten(1)], 1
        )

    def prefix_bias(self, layer: int, inputs: Tensor) -> Tensor:
        maps = inputs[:, (1 + SITES) * self.base.width :].unflatten(1, (len(FIRST_FOCUS), -1))
        return self.base.pad_grid((self.first_focus + FOCUS_GAIN * self.focus[layer]) @ maps)

    def logits(self, outputs: Tensor) -> Tensor:
        """The captioner's logits, in which NEXT has odds of its own against all other tokens together."""
        others = super().logits(outputs).log_softmax(-1)
        odds = NEXT_GAIN * self.next_output(outputs).float() + NEXT_BIAS
        return torch.cat([others[..., :NEXT], odds, others[..., NEXT + 1 :]], -1)


def _maps(current: Tensor, following: Tensor) -> Tensor:
    """Four maps (M, 4, R) of the vision tokens, from the share of each that two regions cover.

    They are the current region, the same weighed by how small it is, all outside it, and the next region.
    """
    inside, ahead = (each / each.amax(1, keepdim=True).clamp(min=1e-4) for each in (current, following))
    has_region = inside.amax(1, keepdim=True)
    smallness = -inside.mean(1, keepdim=True).clamp(min=1e-4).log() / 2
    return torch.stack([inside, inside * smallness, has_region - inside, ahead], 1)


def _describe(geometry: Tensor) -> Tensor:
    """The shapes of the last, the current and the next region (M, 3, 5), and how they meet."""
    corners, boxes = geometry[..., :4], geometry[..., 4:]
    sides = (corners[..., 2:] - corners[..., :2]).clamp(min=0.01)
    exists = boxes.clamp(max=1)
    counts = [(boxes > 1).float(), (boxes > 2).float()]
    shapes = exists * torch.cat([4 * corners - 2, sides.log() + 1, exists, *counts], 2)

    own, others = corners[:, 1:2], corners[:, ::2]
    shared = torch.minimum(own[..., 2:], others[..., 2:]) - torch.maximum(own[..., :2], others[..., :2])
    overlap = shared.clamp(min=0).prod(2, keepdim=True)
    areas = sides.prod(2, keepdim=True)
    # Where this region lies in the other tells a hat from shoes.
    offset = (own[..., :2] + own[..., 2:] - others[..., :2] - others[..., 2:]) / sides[:, ::2]
    relations = torch.cat([2 * overlap / areas[:, 1:2], 2 * overlap / areas[:, ::2], offset.clamp(-2, 2)], 2)
    return torch.cat([shapes.flatten(1), (relations * exists[:, 1:2] * exists[:, ::2]).flatten(1)], 1)
