"""The base model of the pretrained captioners: a SmolVLM's prompt, language layers, tokeniser and grid.

It reads a prefix, which is its chat prompt around a photo's grid of vision tokens, and then writes a caption.
LoRA adapters act on the caption alone. So the prefix needs no gradient, and its keys and values are a photo's
memory, which all captions of the photo share. Transformers' own layers would copy them for each caption, so
this module runs those layers' weights itself. It knows nothing of levels or regions.

Shapes: B photos, N captions, R cells of the grid, P prefix tokens, M tokens, T queries a caption, U keys a
caption, D width, H heads, J heads of keys and values, E a head's width. Keys and values are stacked, in that
order.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import torch
from cachetools import LRUCache
from peft import LoraConfig, inject_adapter_in_model
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from capsteer.common.devices import Float32Attention
from capsteer.common.files import bytes_digest
from capsteer.extract.detectors import hub
from capsteer.extract.detectors.smolvlm import grid_side, load_smolvlm
from capsteer.train.data.codec import FIRST_PIECE, PieceCodec
from capsteer.train.models.context import Context, Rows, assign_slots, send, spread

BEFORE_PHOTO = "<|im_start|>User:<fake_token_around_image><global-img>"
END_OF_PHOTO, END_OF_UTTERANCE = "<fake_token_around_image>", "<end_of_utterance>"
END_OF_TURN = f"{END_OF_UTTERANCE}\nAssistant:"
INSTRUCTION = f"Caption this image.{END_OF_TURN}"
AFTER_PHOTO = END_OF_PHOTO + INSTRUCTION
ANSWERS = " Yes", " No"
RECENT_PREFIXES, MOST_PREFIXES = 32, 300  # photos; each takes 4 MB of the default base model
ADAPTED = ["q_proj", "v_proj", "o_proj", "down_proj"]
ADAPTER = "default"  # PEFT's name for it. Its scale, alpha over the rank, is 1

Attend = Callable[[Tensor, Tensor], Tensor]  # from queries (M, H, E) and keys with values (M, 2, J, E)


class VisionLanguageModel:
    """The language half of the SmolVLM in `source`. Its vision half is a detector, which gives the features.

    It is no nn.Module. A captioner takes its `decoder` and `head` as submodules, and so chooses the names
    under which the adapters are stored.
    """

    def __init__(self, source: str) -> None:
        whole = load_smolvlm("features.weights", source, without="vision")
        self.decoder: Any = whole.model.text_model
        self.head = whole.lm_head
        self.width: int = self.decoder.config.hidden_size
        self.depth = len(self.decoder.layers)
        self.heads: int = self.decoder.config.num_attention_heads
        self.image_size: int = whole.config.vision_config.image_size
        self.cells = grid_side(whole.config) ** 2

        tokenizer = load_tokenizer(source)
        encode = partial(tokenizer.encode, add_special_tokens=False)
        self._before = encode(BEFORE_PHOTO).ids
        # The prompt's last piece is no part of the prefix. It is read as the caption's start token.
        *self._after, self.start_piece = encode(AFTER_PHOTO).ids
        self._around_question = encode(END_OF_PHOTO).ids, encode(END_OF_TURN).ids
        self.end_piece = encode(END_OF_UTTERANCE).ids[0]
        [self.stop_piece] = encode(".").ids
        self.codec = PieceCodec(tokenizer, self.head.out_features)
        self._prefixes: LRUCache[object, Rows] = LRUCache(RECENT_PREFIXES)

    def add_adapters(self, rank: int) -> None:
        """Add LoRA adapters, which are then the only parameters."""
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=ADAPTED), self.decoder)
        for part in (self.decoder, self.head):
            _make_frozen_weights_buffers(part)

    def megabytes_of(self, tokens: int) -> float:
        """The memory of a caption of so many tokens in a search: its prefix, and two copies of its own."""
        a_token = 2 * self.depth * self.decoder.layers[0].self_attn.k_proj.out_features
        return 4 * a_token * (len(self._before) + self.cells + len(self._after) + 2 * tokens) / 1e6

    def embed(self, pieces: Tensor) -> Tensor:
        """The embeddings (..., D) of the tokeniser's pieces."""
        return self.decoder.embed_tokens(pieces)

    def read_prefix(self, features: Tensor) -> tuple[Rows, Tensor]:
        """Each layer's keys and values (B, 2, J, P, E) of the prefix, and its last hidden states (B, P, D).

        On a CPU those of recent photos are kept, for their next caption or their next epoch.
        """
        if not features.is_cpu:
            return self._run_prefix(features)
        is_rounded = torch.is_autocast_enabled("cpu")
        keys = [(bytes_digest(photo.float().numpy().tobytes()), is_rounded) for photo in features]
        found = {key: self._prefixes[key] for key in keys if key in self._prefixes}
        if lacking := {key: row for row, key in enumerate(keys) if key not in found}:
            memory, hidden = self._run_prefix(features[list(lacking.values())])
            for row, key in enumerate(lacking):
                found[key] = self._prefixes[key] = tuple(each[row].clone() for each in (*memory, hidden))
        *layers, hidden = map(torch.stack, zip(*(found[key] for key in keys), strict=True))
        return tuple(layers), hidden

    def keep_prefixes(self, photos: int) -> None:
        """Keep the prefixes of so many photos, unless they are too many for that."""
        if RECENT_PREFIXES < photos <= MOST_PREFIXES:
            self._prefixes = LRUCache(photos)

    @torch.no_grad()
    def odds_of_yes(self, features: Tensor, photo: Tensor, questions: Sequence[str]) -> list[float]:
        """For each question, the log-odds with which the model, without its adapters, says yes and not no.

        `photo` (N,) has each one's row of the features, on the host. A question follows the grid, so up to
        there it shares the photo's prefix.
        """
        before, after = self._around_question
        *asked, (yes, *_), (no, *_) = (
            [index - FIRST_PIECE for index in self.codec.ids_of(text)] for text in (*questions, *ANSWERS)
        )
        rows = [[*before, *ids, *after] for ids in asked]
        lengths = torch.tensor(list(map(len, rows)))
        shape, shared = (len(rows), int(lengths.max())), len(self._before) + self.cells
        places = (torch.arange(shape[1]) < lengths[:, None]).flatten().nonzero().squeeze(1)
        slots, slot = assign_slots(photo)
        pieces, places, last, slot, photo = (
            send(each, features.device)
            for each in (torch.tensor(list(chain(*rows))), places, lengths.cumsum(0) - 1, slot, photo)
        )
        memory = tuple(layer[:, :, :, :shared] for layer in self.read_prefix(features)[0])
        context = Context(memory, slots, slot, photo, control=torch.empty(0), regions=torch.empty(0))

        def attend(layer: int, queries: Tensor, entries: Tensor) -> Tensor:
            queries, entries = (spread(values, places, *shape) for values in (queries, entries))
            found = attend_after_prefix(context, layer, queries, entries.permute(0, 2, 3, 1, 4))
            return found.flatten(0, 1).index_select(0, places)

        hidden, angles = self.embed(pieces), self._angles(shared + places % shape[1])
        for number, layer in enumerate(self.decoder.layers):
            hidden = _run_layer(layer, hidden, angles, partial(attend, number), adapted=False)
        outputs = self.decoder.norm(hidden[last])
        return (outputs * (self.head.weight[yes] - self.head.weight[no])).sum(1).tolist()

    @torch.no_grad()
    def _run_prefix(self, features: Tensor) -> tuple[Rows, Tensor]:
        count = len(features)
        before, after = (
            self.embed(send(torch.tensor(ids), features.device)).expand(count, -1, -1)
            for ids in (self._before, self._after)
        )
        hidden = torch.cat([before, features.float(), after], 1)
        length = hidden.shape[1]
        memory = []

        def attend(queries: Tensor, entries: Tensor) -> Tensor:
            memory.append(entries.unflatten(0, (count, length)).permute(0, 2, 3, 1, 4).contiguous())
            queries = queries.unflatten(0, (count, length)).transpose(1, 2)
            keys, values = memory[-1].unbind(1)
            with Float32Attention():
                found = functional.scaled_dot_product_attention(
                    queries, keys, values, is_causal=True, enable_gqa=True
                )
            return found.transpose(1, 2).flatten(0, 1)

        hidden = hidden.flatten(0, 1)
        angles = self._angles(torch.arange(length, device=hidden.device).repeat(count))
        for layer in self.decoder.layers:
            hidden = _run_layer(layer, hidden, angles, attend, adapted=False)
        return tuple(memory), hidden.unflatten(0, (count, length))

    def grid_outputs(self, hidden: Tensor) -> Tensor:
        """The outputs (B, R, D) at the grid's cells, from the prefix's last hidden states (B, P, D)."""
        return self.decoder.norm(hidden[:, len(self._before) :][:, : self.cells])

    def pad_grid(self, values: Tensor) -> Tensor:
        """The cells' values (..., R) at their places in the prefix (..., P), with zeros on the prompt."""
        return functional.pad(values, (len(self._before), len(self._after)))

    def initial_state(self, context: Context) -> Rows:
        """Each layer's keys and values (N, 2, J, 0, E) of captions that have no token yet."""
        first = context.memory[0]
        return (first.new_empty(len(context), *first.shape[1:3], 0, first.shape[4]),) * self.depth

    def decode(
        self,
        hidden: Tensor,
        positions: Tensor,
        attend: Callable[[int, Tensor, Tensor], Tensor],
        before_layer: Callable[[int, Tensor], Tensor],
    ) -> Tensor:
        """The outputs (M, D) of the adapted layers, from captions' embeddings (M, D) and positions (M,).

        `before_layer` may change the hidden states that a layer reads. It and `attend` are first given that
        layer's number.
        """
        angles = self._angles(positions)
        for number, layer in enumerate(self.decoder.layers):
            hidden = before_layer(number, hidden)
            hidden = _run_layer(layer, hidden, angles, partial(attend, number), adapted=True)
        return self.decoder.norm(hidden)

    def _angles(self, positions: Tensor) -> Rows:
        """The cosines and sines (M, 1, E) of the rotary position embedding."""
        return self.decoder.rotary_emb(self.decoder.norm.weight, positions[:, None])


def load_tokenizer(source: str) -> Tokenizer:
    """The tokeniser of a base model."""
    with hub.loading("features.weights", source):
        return Tokenizer.from_file(str(hub.model_file(source, "tokenizer.json")))


def attend_after_prefix(
    context: Context,
    layer: int,
    queries: Tensor,
    own: Tensor,
    bias: Tensor | None = None,
    own_bias: Tensor | None = None,
) -> Tensor:
    """What the queries (N, T, H, E) find in the prefix and in their `own` entries (N, 2, J, U, E).

    The queries are the last T of a caption's U tokens, and none sees a later one. The prefix is
    `context.memory[layer]`, of shape (B, 2, J, P, E), and `bias` (N, T, H, P) is added to the scores on it.
    `own_bias` (N, T, H, W) is added to those on the first W of a caption's own tokens.
    """
    _, steps, heads, width = queries.shape
    prefix_keys, prefix_values = context.memory[layer].unbind(1)
    keys, values = own.unbind(1)
    _, groups, length, _ = keys.shape
    # The heads that share their keys are rows of one matrix: (N, J, H / J * T, E).
    rows = (queries / math.sqrt(width)).transpose(1, 2).reshape(len(queries), groups, -1, width)
    on_own = rows @ keys.mT
    if own_bias is not None:
        own_bias = functional.pad(own_bias, (0, length - own_bias.shape[3]))
        on_own = on_own + own_bias.transpose(1, 2).reshape(on_own.shape)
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
    return context.by_caption(product.unflatten(2, (context.slots, -1)).transpose(1, 2))


def _rotate(values: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Queries or keys (..., E) with the rotary position embedding."""
    first, second = values.chunk(2, -1)
    return (values * cos + torch.cat([-second, first], -1) * sin).to(values.dtype)


def _run_layer(layer: Any, hidden: Tensor, angles: Rows, attend: Attend, adapted: bool) -> Tensor:
    """One Llama layer on the tokens (M, D), with or without its adapters."""

    def project(linear: Any, values: Tensor) -> Tensor:
        if not hasattr(linear, "base_layer"):
            return linear(values)
        # PEFT's own forward pass takes longer for its checks than a step of decoding does for its products.
        down, up = linear.lora_A[ADAPTER].weight, linear.lora_B[ADAPTER].weight
        plain = linear.base_layer(values)
        return plain + functional.linear(functional.linear(values, down), up) if adapted else plain

    attention, mlp = layer.self_attn, layer.mlp
    normed = layer.input_layernorm(hidden)
    queries, keys, values = (
        project(linear, normed).unflatten(1, (-1, attention.head_dim))
        for linear in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    found = attend(_rotate(queries, *angles), torch.stack([_rotate(keys, *angles), values], 1))
    hidden = hidden + project(attention.o_proj, found.flatten(1))
    normed = layer.post_attention_layernorm(hidden)
    return hidden + project(mlp.down_proj, mlp.act_fn(mlp.gate_proj(normed)) * mlp.up_proj(normed))


def _make_frozen_weights_buffers(model: nn.Module) -> None:
    """Turn frozen parameters into unsaved buffers, so that neither the optimiser nor a file gets them."""
    for layer in model.modules():
        for name, weight in list(layer.named_parameters(recurse=False)):
            if not weight.requires_grad:
                delattr(layer, name)
                layer.register_buffer(name, weight.data, persistent=False)
