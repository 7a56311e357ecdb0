"""Layers that take their weight gradients once, after the last step of a time loop.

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
    """A layer that can defer its weight gradients. Outside `deferred_gradients` it is an ordinary one."""

    tape: "_Tape | None" = None

    def forward(self, x: Tensor) -> Tensor:
        if self.tape and torch.is_grad_enabled():
            return self.tape.run(x)
        return self.compute(x, *self.parameters())

    def compute(self, x: Tensor, *weights: Tensor) -> Tensor:
        """The layer's output under the given weights."""
        raise NotImplementedError

    def weight_gradients(self, x: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
        """The gradient of each parameter, from the inputs and output gradients of all steps."""
        raise NotImplementedError


class StepLinear(StepLayer, nn.Linear):
    """An nn.Linear that can defer its weight gradients, and that uses oneDNN where that is faster."""

    def compute(self, x: Tensor, *weights: Tensor) -> Tensor:
        return linear(x, *weights)

    def weight_gradients(self, x: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
        of_weight = weight_gradient(x, gradient)
        return (of_weight,) if self.bias is None else (of_weight, gradient.sum(0))


class StepEmbedding(StepLayer, nn.Embedding):
    """An nn.Embedding that can defer its weight gradient. It is a plain lookup, without options."""

    def compute(self, x: Tensor, *weights: Tensor) -> Tensor:
        return functional.embedding(x, weights[0])

    def weight_gradients(self, x: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
        return (gradient.new_zeros(self.weight.shape).index_put_((x,), gradient, accumulate=True),)


@contextmanager
def deferred_gradients(model: nn.Module) -> Iterator[None]:
    """A block in which the model's step layers defer their weight gradients."""
    layers = [layer for layer in model.modules() if isinstance(layer, StepLayer) and torch.is_grad_enabled()]
    for layer in layers:
        layer.tape = _Tape(layer)
    try:
        yield
    finally:
        for layer in layers:
            layer.tape = None


Uses = list[tuple[Tensor, Tensor]]  # each step's input and the gradient of its output, with a row a token


class _Tape:
    """The record of one layer's uses in one time loop."""

    def __init__(self, layer: StepLayer) -> None:
        self.layer = layer
        self.uses: Uses = []
        self.weights: list[Tensor] = []
        # Every use hangs on this link, so autograd reaches it only after all of them.
        self.link = _AfterAllUses.apply(layer, self.uses, *layer.parameters())

    def run(self, x: Tensor) -> Tensor:
        """The layer's output, computed with detached weights so that autograd takes no gradient for them."""
        if not self.weights:
            self.weights = [weight.detach() for weight in self.layer.parameters()]
            if x.is_floating_point() and x.device.type != "meta" and torch.is_autocast_enabled(x.device.type):
                dtype = torch.get_autocast_dtype(x.device.type)  # autocast would cast again at every step
                self.weights = [weight.to(dtype) for weight in self.weights]
        return _NoteUse.apply(self.layer.compute(x, *self.weights), self.link, x.detach(), self.uses)


class _NoteUse(torch.autograd.Function):
    """An identity whose backward pass records a step's input and the gradient of its output."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, link: Tensor, x: Tensor, uses: Uses) -> Tensor:
        ctx.save_for_backward(x)
        ctx.uses = uses
        return output.detach()  # not a view, which the next layer could not change in place

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        [x], [gradient] = ctx.saved_tensors, gradients
        token_dimensions = gradient.dim() - 1
        ctx.uses.append(
            (x.reshape(-1, *x.shape[token_dimensions:]), gradient.reshape(-1, gradient.shape[-1]))
        )
        return gradient, None, None, None


class _AfterAllUses(torch.autograd.Function):
    """The node whose backward pass turns all recorded uses into the weight gradients."""

    @staticmethod
    def forward(ctx: Any, layer: StepLayer, uses: Uses, *weights: Tensor) -> Tensor:
        ctx.layer = layer
        ctx.uses = uses
        return weights[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        x, gradient = (torch.cat(column) for column in zip(*ctx.uses, strict=True))
        ctx.uses.clear()
        return None, None, *ctx.layer.weight_gradients(x, gradient)
