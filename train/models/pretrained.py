"""The pretrained captioner: a base model that is adapted with LoRA, and steered by control embeddings.

The paper adds control embeddings to the input words. A frozen model is slow to notice that, so here they are
added at several depths, together with the number of words that are left to write. Keywords are text,
which it reads between the prefix and the caption.

Shapes: N captions, P prefix tokens, W pieces of keywords, T steps, M tokens, D width, H heads, I sites
where control is added.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from capsteer.annotate.chunks.chunker import count_of
from capsteer.annotate.text.tokenizers import words
from capsteer.annotate.text.vocabulary import END, PAD, START
from capsteer.train.data.codec import FIRST_PIECE, PieceCodec
from capsteer.train.data.keywords import ALL_OPEN, EACH_OPEN
from capsteer.train.models.base import Captioner, ScheduledSampler
from capsteer.train.models.context import OPEN, Context, Reading, Requests, Rows, send, spread
from capsteer.train.models.layers import ControlEmbedding
from capsteer.train.models.mention_flags import MentionFlags, flags_of, padding_bias, turns
from capsteer.train.models.vision_language import VisionLanguageModel, attend_after_prefix
from capsteer.train.settings import CaptionerSettings

SITES = 6  # the input, four evenly spaced layers, and the output
LEVEL_WIDTH = 64
COUNTDOWN = 16  # more words left than this look alike
# Adam moves every weight at about the same rate. These factors let control learn five times as fast as LoRA.
LEVEL_GAIN = 0.1
COUNTDOWN_GAIN = 5.0
STOP_GAIN = 0.1
INNER_STOP_BIAS = -3.0  # at first, a full stop is the caption's last
LEAST_ODDS = 1.5  # the base model's log-odds of a thing that it sees, chosen on COCO validation photos
SURE_ODDS = 3.5  # some cats and bears among those photos reach 3 for a dog
UNWRITTEN_LOGIT = -30.0  # of the special tokens that are never written


class PretrainedCaptioner(Captioner):
    """The captioner that adapts `settings.base`. Its parameters are only those that are trained.

    Its memory is each layer's keys and values of the prefix. Its state is those of the keywords and of the
    caption so far, and then which pieces (N, W) of the keywords it has written.
    """

    codec: PieceCodec
    folded: Tensor
    beams_per_batch = 128
    samples_with_gradients = False

    def __init__(
        self, settings: CaptionerSettings, feature_size: int, words: int, levels: Sequence[int]
    ) -> None:
        base = VisionLanguageModel(settings.pinned_base)
        width = base.width
        super().__init__(width, 2, [])  # its own logits are those of a last and of an inner full stop
        self.embed_levels = ControlEmbedding(levels, LEVEL_WIDTH)
        self.steer = nn.Linear(LEVEL_WIDTH, SITES * width, bias=False)
        self.until_fewest = nn.Embedding(COUNTDOWN + 1, SITES * width)
        self.until_most = nn.Embedding(COUNTDOWN + 1, SITES * width)
        for layer in (self.output, self.steer, self.until_fewest, self.until_most):
            for weight in layer.parameters():
                nn.init.zeros_(weight)  # so that an untrained captioner is the base model

        base.add_adapters(settings.rank)
        self.base = base
        self.decoder, self.head = base.decoder, base.head  # stored weights have these names
        self.codec = base.codec
        self.max_words = settings.max_words
        self.beam_megabytes = base.megabytes_of(2 * settings.max_words)
        self._site_layers = [site * base.depth // (SITES - 1) for site in range(SITES - 1)]
        self.takes_open_levels = settings.takes_words or settings.takes_regions
        self.flags = MentionFlags(base.depth, base.heads, SITES * width) if settings.takes_words else None
        self.register_buffer("folded", self.codec.folded, persistent=False)

    def encode(self, features: Tensor, mask: Tensor) -> Rows:
        return self.base.read_prefix(features)[0]

    def expect_photos(self, count: int) -> None:
        self.base.keep_prefixes(count)

    def drop_controls(self) -> None:
        """Become the base model with the adapters alone, whenever no keyword and no region is given."""
        for name, weight in self.named_parameters():
            if "lora_" not in name:
                weight.requires_grad_(False).zero_()

    def sees(self, features: np.ndarray, noun: str, surely: bool = False) -> bool:
        return self.odds_of([(features, noun)])[0] > (SURE_ODDS if surely else LEAST_ODDS)

    def odds_of(self, phrases: Sequence[tuple[np.ndarray, str]]) -> list[float]:
        photos = {id(features): features[: self.base.cells, : self.base.width] for features, _ in phrases}
        rows = {key: row for row, key in enumerate(photos)}
        return self.base.odds_of_yes(
            torch.tensor(np.stack(list(photos.values())), device=self.folded.device),
            torch.tensor([rows[id(features)] for features, _ in phrases]),
            [_question(phrase) for _, phrase in phrases],
        )

    def reference_requests(self, requests: Requests) -> Requests:
        """The requests with some of their levels left open, if the model learns to choose those."""
        if not self.takes_open_levels:
            return requests
        levels = requests.levels
        is_open = (torch.rand(len(levels), 1) < ALL_OPEN) | (torch.rand(levels.shape) < EACH_OPEN)
        return requests._replace(levels=levels.masked_fill(is_open, OPEN))

    def condition(self, memory: Rows, requests: Requests) -> Context:
        """The context, with the keywords and the length levels' word bounds. An open level adds nothing."""
        context = super().condition(memory, requests._replace(levels=requests.levels.clamp(min=0)))
        keywords = requests.keywords
        if keywords is None or self.flags is None:
            keywords = requests.photo.new_empty(len(context), 0, 2)
        levels, bounds, keywords = (
            send(tensor, context.device)
            for tensor in (requests.levels, self.word_bounds(requests.levels, self.max_words), keywords)
        )
        control = (self.embed_levels.each(levels.clamp(min=0)) * (levels != OPEN)[..., None]).sum(1)
        return replace(context, control=control, bounds=bounds, keywords=keywords)

    def for_references(self, context: Context, tokens: Tensor) -> Context:
        """The context with each bound, half of the time, at the reference's own number of words.

        That teaches the model to write any number of words, and not only the levels' ranges. An open length
        gets no such bounds.
        """
        bounds = context.bounds
        assert bounds is not None
        counts = send(self.codec.word_counts[tokens].sum(1, keepdim=True), context.device)
        exact = send(torch.rand(len(tokens), 2) < 0.5, context.device)
        if self.takes_open_levels and self.length_levels:
            exact = exact & ((bounds[:, :1] > 1) | (bounds[:, 1:] < self.max_words))
        return replace(context, bounds=torch.where(exact, counts, bounds))

    def initial_state(self, context: Context) -> Rows:
        """The state after the keywords, which the adapted layers read without any control."""
        ids = _keywords(context)[..., 0]
        written = torch.zeros_like(ids, dtype=torch.bool)
        if not ids.shape[1]:
            return *self.base.initial_state(context), written
        places = (ids != PAD).flatten().nonzero().squeeze(1)
        state = []

        def attend(layer: int, queries: Tensor, entries: Tensor) -> Tensor:
            queries, entries = (spread(values, places, *ids.shape) for values in (queries, entries))
            state.append(entries.permute(0, 2, 3, 1, 4))
            return (
                attend_after_prefix(context, layer, queries, state[-1]).flatten(0, 1).index_select(0, places)
            )

        embedded = self.base.embed(ids.flatten()[places] - FIRST_PIECE)
        positions = context.memory[0].shape[3] + places % ids.shape[1]
        self.base.decode(embedded, positions, attend, lambda _, hidden: hidden)
        return *state, written

    def read(self, context: Context, reading: Reading) -> Tensor:
        """What `embed` gives, and then which pieces of keywords each token is, are due, and are for later."""
        keywords = _keywords(context)
        due, later = turns(keywords, reading.pointer)
        is_piece = due & (self.folded[keywords[..., 0]] == self.folded[reading.token][:, None])
        return torch.cat([self.embed(context, reading), is_piece, due, later], 1)

    def embed(self, context: Context, reading: Reading) -> Tensor:
        """The tokens' embeddings, followed by what control adds at each site: (M, (1 + I) D)."""
        assert context.bounds is not None
        pieces = (reading.token - FIRST_PIECE).masked_fill(reading.token < FIRST_PIECE, self.base.stop_piece)
        embedded = self.base.embed(pieces.masked_fill(reading.token == START, self.base.start_piece))
        fewest, most = (context.bounds - reading.words[:, None]).clamp(0, COUNTDOWN).unbind(1)
        countdown = self.until_fewest(fewest) + self.until_most(most)
        control = LEVEL_GAIN * self.steer(context.control) + COUNTDOWN_GAIN * countdown
        return torch.cat([embedded, control], 1)

    def prefix_bias(self, layer: int, inputs: Tensor) -> Tensor | None:
        """What a subclass adds (M, H, P) to a layer's attention scores on the prefix, given its `embed`."""
        return None

    def advance(self, context: Context, state: Rows, inputs: Tensor) -> tuple[Tensor, Rows]:
        keywords = _keywords(context)
        inputs, is_piece, due, later = _parts(inputs, keywords.shape[1])
        written = state[-1] | is_piece
        flags = flags_of(keywords, due, later, written)
        new_state = []

        def attend(layer: int, queries: Tensor, entries: Tensor) -> Tensor:
            new_state.append(torch.cat([state[layer], entries[:, :, :, None]], 3))
            biases = self.prefix_bias(layer, inputs), self._keyword_bias(layer, keywords, flags)
            steps = (None if bias is None else bias[:, None] for bias in biases)
            return attend_after_prefix(context, layer, queries[:, None], new_state[-1], *steps)[:, 0]

        positions = _first_positions(context) + state[0].shape[3] - keywords.shape[1]
        return self._decode(inputs, flags, positions, attend), (*new_state, written)

    def forward(self, context: Context, tokens: Tensor, redraw: ScheduledSampler | None = None) -> Tensor:
        """Teacher forcing, in one pass over all tokens but the padding."""
        if redraw:
            return super().forward(context, tokens, redraw)
        places = (tokens != PAD).flatten().nonzero().squeeze(1)
        reading = Reading.at(tokens, places, context.device, self.word_counts)
        places = send(places, context.device)
        steps = tokens.shape[1]
        state = self.initial_state(context)
        of_tokens = context.pick(places // steps)
        keywords = _keywords(of_tokens)
        inputs, is_piece, due, later = _parts(self.read(of_tokens, reading), keywords.shape[1])
        written = spread(is_piece.long(), places, *tokens.shape).cumsum(1).flatten(0, 1)[places] > 0
        flags = flags_of(keywords, due, later, written)

        def attend(layer: int, queries: Tensor, entries: Tensor) -> Tensor:
            queries, entries = (spread(values, places, *tokens.shape) for values in (queries, entries))
            own = torch.cat([state[layer], entries.permute(0, 2, 3, 1, 4)], 3)
            on_prefix = self.prefix_bias(layer, inputs)
            if context.attention_dropout:
                on_prefix = self._hiding(context.attention_dropout, inputs) + (
                    0 if on_prefix is None else on_prefix
                )
            biases = on_prefix, self._keyword_bias(layer, keywords, flags)
            grids = (None if bias is None else spread(bias, places, *tokens.shape) for bias in biases)
            return (
                attend_after_prefix(context, layer, queries, own, *grids)
                .flatten(0, 1)
                .index_select(0, places)
            )

        outputs = self._decode(inputs, flags, _first_positions(of_tokens) + places % steps, attend)
        return spread(outputs, places, *tokens.shape)

    def logits(self, outputs: Tensor) -> Tensor:
        """The base model's logits, with its full stop divided into the last one, END, and an inner one.

        A search gets them in float32: bfloat16 rounds a logit of 20 to an eighth, which reorders the words.
        """
        exact = torch.autocast("cpu" if outputs.is_cpu else "cuda", enabled=False)
        with nullcontext() if torch.is_grad_enabled() else exact:
            of_pieces = self.base.head(outputs.float()).float()
        logits = functional.pad(of_pieces, (FIRST_PIECE, 0), value=UNWRITTEN_LOGIT)
        last, inner = (STOP_GAIN * self.output(outputs).float()).unbind(-1)
        stop = logits[..., FIRST_PIECE + self.base.stop_piece].clone()
        logits[..., END] = stop + last
        logits[..., FIRST_PIECE + self.base.stop_piece] = stop + inner + INNER_STOP_BIAS
        return logits

    def _hiding(self, share: float, inputs: Tensor) -> Tensor:
        """A bias (M, H, P) that hides a random share of the vision tokens.

        Given few photos, the model would otherwise know each by a detail, and not by what it shows.
        """
        hidden = torch.rand(len(inputs), 1, self.base.cells, device=inputs.device) < share
        return self.base.pad_grid(torch.where(hidden, -math.inf, 0.0)).expand(-1, self.base.heads, -1)

    def _keyword_bias(self, layer: int, keywords: Tensor, flags: Tensor) -> Tensor | None:
        """What is added (M, H, W) to a layer's attention scores on the keywords."""
        if self.flags is None or not (keywords.shape[1] or self.training):  # a step must reach every weight
            return None
        return self.flags.bias(layer, flags) + padding_bias(keywords)[:, None]

    def _decode(
        self, inputs: Tensor, flags: Tensor, positions: Tensor, attend: Callable[..., Tensor]
    ) -> Tensor:
        """The outputs (M, D) of tokens that were read. `attend` is also given the layer's number."""
        embedded, *controls = inputs.split(self.base.width, 1)[: 1 + SITES]
        if self.flags is not None:
            owed = self.flags.control(flags).split(self.base.width, 1)
            controls = list(map(torch.add, controls, owed))

        def steer(layer: int, hidden: Tensor) -> Tensor:
            for site, site_layer in enumerate(self._site_layers):
                if site_layer == layer:
                    hidden = _steered(hidden, controls[site])
            return hidden

        return _steered(self.base.decode(embedded, positions, attend, steer), controls[-1])


def _question(phrase: str) -> str:
    """The question whether a photo shows what a noun phrase names."""
    if count_of(words(phrase)) != 1:
        return f"Are there {phrase} in the image?"
    thing = phrase if phrase.startswith(("a ", "an ")) else f"a {phrase.removeprefix('the ')}"
    return f"Is there {thing} in the image?"


def _keywords(context: Context) -> Tensor:
    assert context.keywords is not None
    return context.keywords


def _first_positions(context: Context) -> Tensor:
    """The position (N,) of each caption's START, which follows the prefix and its own keywords."""
    return context.memory[0].shape[3] + (_keywords(context)[..., 0] != PAD).sum(1)


def _parts(inputs: Tensor, pieces: int) -> Rows:
    """The four parts of what `read` gives, when the keywords have so many pieces."""
    embedded, *marks = inputs.split([inputs.shape[1] - 3 * pieces, pieces, pieces, pieces], 1)
    return embedded, *(mark > 0 for mark in marks)


def _steered(hidden: Tensor, control: Tensor) -> Tensor:
    """The hidden states plus the control, scaled to their size, which grows a hundredfold with depth."""
    return hidden + control * (hidden.detach().norm(dim=1, keepdim=True) / math.sqrt(hidden.shape[1]))
