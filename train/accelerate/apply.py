"""The one place where the speed-ups are applied to a plain model."""

from torch import nn

from capsteer.train.accelerate.deferred_gradients import StepEmbedding, StepLinear, deferred_gradients
from capsteer.train.accelerate.frozen import FrozenLinear
from capsteer.train.accelerate.onednn import Linear
from capsteer.train.models.base import Captioner


def accelerate(model: Captioner) -> Captioner:
    """Give the model's nn.Linear and nn.Embedding layers faster implementations, in place, and return it.

    Only the layers' classes change, as in torch.nn.utils.parametrize, so the parameters keep their names,
    order and values. On a CPU, large layers multiply in oneDNN. On every device, time loops defer their
    weight gradients. A layer looks at the device of its input, so the model may still be moved.

    A model that has frozen layers spends its time in those, so they alone are changed.
    """
    frozen = [layer for layer in model.modules() if _is_frozen_linear(layer)]
    for layer in frozen:
        layer.__class__ = FrozenLinear
    if frozen:
        return model
    for layer in model.modules():
        if type(layer) is nn.Linear:
            # Deferring gains nothing for a single row of weights, or for the logits, which come afterwards.
            defers = layer.out_features > 1 and layer is not model.output
            layer.__class__ = StepLinear if defers else Linear
        elif type(layer) is nn.Embedding and _is_plain_lookup(layer):
            layer.__class__ = StepEmbedding
    model.time_loop = deferred_gradients
    return model


def _is_frozen_linear(layer: nn.Module) -> bool:
    """Whether the layer is an nn.Linear without a bias, whose weight is a buffer that nothing trains."""
    return type(layer) is nn.Linear and not isinstance(layer.weight, nn.Parameter) and layer.bias is None


def _is_plain_lookup(layer: nn.Embedding) -> bool:
    """Whether the layer uses none of the options that StepEmbedding lacks."""
    return (
        layer.padding_idx is None
        and layer.max_norm is None
        and not (layer.scale_grad_by_freq or layer.sparse)
    )
