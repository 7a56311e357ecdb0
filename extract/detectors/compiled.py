"""Running a SigLIP-style transformer's layers in OpenVINO on a CPU: in bfloat16, or else with 8-bit products.

The vision half of a SmolVLM and both halves of the checker are such transformers, and take most of a
caption's time. For 8 bits, weights and inputs are quantised in small groups, so that an outlier coarsens
only its own.

Shapes: B sequences, T tokens, D width, H heads, E a head's width.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from capsteer.common.devices import has_fast_bfloat16

GROUP = 32  # values that share a scale; 64 would save a sixth of the time, at a larger error
LEAST_WIDTH = 256  # a narrower network gains less than compiling it costs


def compile_if_faster(tower: Any, device: torch.device, precision: str) -> None:
    """Replace the layers of a tower's `encoder`, if the precision is "auto" and that is the fastest way."""
    config = tower.config
    suits_device = device.type == "cpu" and has_vnni()
    widths = config.hidden_size, config.intermediate_size
    suits_widths = all(width >= LEAST_WIDTH and not width % GROUP for width in widths)
    suits_network = suits_widths and config.hidden_act == "gelu_pytorch_tanh"
    if precision == "auto" and suits_device and suits_network:
        compiled = CompiledLayers(tower.encoder.layers, quantised=not has_fast_bfloat16(device))
        tower.encoder.layers = nn.ModuleList([compiled])


def has_vnni() -> bool:
    """Whether the processor has 8-bit products, as all with bfloat16 do. Without, OpenVINO gains nothing."""
    return sys.platform == "linux" and "_vnni" in Path("/proc/cpuinfo").read_text()


def import_openvino() -> Any:
    """OpenVINO without its optional package for telemetry, which would report the import to its makers."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino.opset13

    return openvino


class CompiledLayers(nn.Module):
    """One layer that does the work of all the given ones. Every token attends to every other."""

    def __init__(self, layers: Sequence[Any], quantised: bool) -> None:
        super().__init__()
        openvino = import_openvino()
        hidden = inputs = openvino.opset13.parameter([-1, -1, layers[0].embed_dim], np.float32)
        for layer in layers:
            hidden = _layer(openvino.opset13, layer, hidden, quantised)
        options = {
            "INFERENCE_PRECISION_HINT": "f32" if quantised else "bf16",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": GROUP,
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,  # or all of a machine's workers would take its first cores
        }
        self._compiled = openvino.Core().compile_model(openvino.Model([hidden], [inputs]), "CPU", options)

    def forward(self, hidden: Tensor, *_: Any, **__: Any) -> Tensor:
        return torch.from_numpy(self._compiled(hidden.float().contiguous().numpy())[0])


def _in_8_bits(ops: Any, weight: Tensor) -> Any:
    """The graph of a matrix, from its codes. OpenVINO knows this pattern, and never expands it."""
    groups = weight.unflatten(1, (-1, GROUP))
    low, high = groups.amin(2, keepdim=True).clamp(max=0), groups.amax(2, keepdim=True).clamp(min=0)
    scale = (high - low).clamp(min=1e-12) / 255
    zero = (-low / scale).round()
    codes, zeros = (
        ops.convert(ops.constant(each.to(torch.uint8).numpy()), "f32")
        for each in ((groups / scale).add_(zero).round_().clamp_(0, 255), zero)
    )
    return ops.reshape((codes - zeros) * ops.constant(scale.numpy()), np.array(weight.shape), False)


def _layer(ops: Any, layer: Any, hidden: Any, quantised: bool) -> Any:
    """The graph of one layer, from the node of its inputs (B, T, D)."""

    def linear(module: nn.Linear, x: Any) -> Any:
        weight = module.weight.detach()
        matrix = _in_8_bits(ops, weight) if quantised else ops.constant(weight.numpy())
        return ops.matmul(x, matrix, False, True) + vector(module.bias)

    def norm(module: nn.LayerNorm, x: Any) -> Any:
        standard = ops.mvn(x, ops.constant(np.array([2])), True, module.eps, "inside_sqrt")
        return standard * vector(module.weight) + vector(module.bias)

    def vector(values: Tensor) -> Any:
        return ops.constant(values.detach().numpy()[None, None])

    attention, mlp = layer.self_attn, layer.mlp
    normed, swap = norm(layer.layer_norm1, hidden), np.array([0, 2, 1, 3])
    by_head = np.array([0, 0, attention.num_heads, attention.head_dim])  # 0 keeps a dimension
    queries, keys, values = (
        ops.transpose(ops.reshape(linear(module, normed), by_head, True), swap)  # (B, H, T, E)
        for module in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    found = ops.transpose(ops.scaled_dot_product_attention(queries, keys, values), swap)
    hidden = hidden + linear(attention.out_proj, ops.reshape(found, np.array([0, 0, layer.embed_dim]), True))
    return hidden + linear(mlp.fc2, ops.gelu(linear(mlp.fc1, norm(layer.layer_norm2, hidden)), "tanh"))
