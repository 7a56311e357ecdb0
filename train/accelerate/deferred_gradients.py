"""Layers for use inside a time loop, whose weight gradients are taken once, after the last step.

Autograd would otherwise allocate and add a whole weight-sized gradient at every step, which costs more than
the step's own few rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from capsteer.train.accelerate.onednn import linear, weight_gradient


class StepLayer(nn.Module):
    tape: "_Tape | None" = None

    def forward(self, x: Tensor) -> Tensor:
        return self.tape.run(x) if self.tape else self.compute(x, *self.parameters())

    def compute(self, x: Tensor, *weights: Tensor) -> Tensor:
        raise NotImplementedError

    def weight_gradients(self, x: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError


class StepLinear(StepLayer, nn.Linear):
    def compute(self, x: Tensor, *weights: Tensor) -> Tensor:
        return linear(x, *weights)

    def weight_gradients(self, x: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
        of_weight = weight_gradient(x, gradient)
        return (of_weight,) if self.bias is None else (of_weight, gradient.sum(0))


class StepEmbedding(StepLayer, nn.Embedding):
    def compute(self, x: Tensor, *weights: Tensor) -> Tensor:
        return functional.embedding(x, weights[0])

    def weight_gradients(self, x: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
        return (gradient.new_zeros(self.weight.shape).index_put_((x,), gradient, accumulate=True),)


@contextmanager
def deferred_gradients(model: nn.Module) -> Iterator[None]:
    """Inside, the model's step layers defer their weight gradients. Their inputs must be a row a token."""
    layers = [layer for layer in model.modules() if isinstance(layer, StepLayer) and torch.is_grad_enabled()]
    for layer in layers:
        layer.tape = _Tape(layer)
    try:
        yield
    finally:
        for layer in layers:
            layer.tape = None


Uses = list[tuple[Tensor, Tensor]]  # each step's input, and the gradient of its output


class _Tape:
    def __init__(self, layer: StepLayer) -> None:
        self.layer = layer
        self.uses: Uses = []
        self.weights: list[Tensor] = []
        # Every use hangs on this link, so autograd reaches it only after all of them.
        self.link = _AfterAllUses.apply(layer, self.uses, *layer.parameters())

    def run(self, x: Tensor) -> Tensor:
        if not self.weights:
            self.weights = [weight.detach() for weight in self.layer.parameters()]
            if x.is_floating_point() and x.device.type != "meta" and torch.is_autocast_enabled(x.device.type):
                dtype = torch.get_autocast_dtype(x.device.type)  # autocast would cast again at every step
                self.weights = [weight.to(dtype) for weight in self.weights]
        return _NoteUse.apply(self.layer.compute(x, *self.weights), self.link, x.detach(), self.uses)


class _NoteUse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: Tensor, link: Tensor, x: Tensor, uses: Uses) -> Tensor:
        ctx.save_for_backward(x)
        ctx.uses = uses
        return output.view_as(output)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        ctx.uses.append((ctx.saved_tensors[0], gradients[0]))
        return gradients[0], None, None, None


class _AfterAllUses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: StepLayer, uses: Uses, *weights: Tensor) -> Tensor:
        ctx.layer, ctx.uses = layer, uses
        return weights[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        x, gradient = (torch.cat(column) for column in zip(*ctx.uses, strict=True))
        ctx.uses.clear()
        return None, None, *ctx.layer.weight_gradients(x, gradient)
