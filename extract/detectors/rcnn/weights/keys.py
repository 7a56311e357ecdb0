"""The key table, which says where each tensor of a foreign checkpoint goes. A key is a tensor's name."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from torch import Tensor, nn

from capsteer.common.errors import UserError, some_of

_PREDICTOR = "roi_heads.box_predictor."
ANCHORS = "proposal_generator.anchor_generator.cell_anchors.0"
ATTRIBUTES = "attributes."

# Key prefixes, and what they become. UNC's and Hugging Face's checkpoints name every tensor alike.
KEYS = {
    "backbone.": "backbone.",
    "proposal_generator.rpn_head.": "proposal_generator.rpn_head.",
    ANCHORS: ANCHORS,
    "roi_heads.res5.": "roi_heads.res5.",
    _PREDICTOR + "cls_score.": _PREDICTOR + "cls_score.",
    _PREDICTOR + "bbox_pred.": _PREDICTOR + "bbox_pred.",
    _PREDICTOR + "cls_embedding.": ATTRIBUTES + "embedding.",
    _PREDICTOR + "fc_attr.": ATTRIBUTES + "hidden.",
    _PREDICTOR + "attr_score.": ATTRIBUTES + "scores.",
}
IGNORED = ("*.num_batches_tracked", "pixel_mean", "pixel_std", "roi_heads.mask_head.*")
MILVLG_KEYS = (_PREDICTOR + "cls_embed.weight", _PREDICTOR + "attr_linear1.weight")


def rename(stored: Mapping[str, Tensor], path: Path) -> dict[str, Tensor]:
    """The tensors under our names. A key that the table lacks keeps its own."""
    stored = {key.removeprefix("module."): tensor for key, tensor in stored.items()}
    _refuse_milvlg(stored, path)
    return {
        _translate(key, KEYS): tensor
        for key, tensor in stored.items()
        if not any(fnmatchcase(key, pattern) for pattern in IGNORED)
    }


def fill(network: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Copy the renamed tensors of the checkpoint at `path` into the network of either engine."""
    places = {key: tensor for key, tensor in network.state_dict().items() if "num_batches_tracked" not in key}
    if ANCHORS in tensors:  # they replace the generated ones, because the RPN was trained on them
        places[ANCHORS] = network.get_buffer(ANCHORS)
    check_fit(tensors, places, path)
    for key, place in places.items():
        place.copy_(tensors[key])


def check_fit(tensors: Mapping[str, Tensor], wanted: Mapping[str, Tensor], path: Path) -> None:
    """Refuse the checkpoint unless every tensor is finite, has its place, and has that place's shape."""
    faults = {
        "missing": [_as_stored(key) for key in wanted if key not in tensors],
        "unexpected": [_as_stored(key) for key in tensors if key not in wanted],
        "of the wrong shape": [
            f"{_as_stored(key)} ({_shape(tensor)}, not {_shape(wanted[key])})"
            for key, tensor in tensors.items()
            if key in wanted and tensor.shape != wanted[key].shape
        ],
        "not finite": [_as_stored(key) for key, tensor in tensors.items() if not tensor.isfinite().all()],
    }
    if found := [f"Tensors {fault}: {some_of(keys, 3)}." for fault, keys in faults.items() if keys]:
        raise UserError(
            f"{path} does not fit the network. {' '.join(found)} Check features.weights, features.detector "
            "and features.config."
        )


def _refuse_milvlg(stored: Mapping[str, Tensor], path: Path) -> None:
    """Refuse a checkpoint of MILVLG's project by name, since a list of unfit tensors would not help."""
    objectness, deltas = (
        stored.get(f"proposal_generator.rpn_head.{layer}.bias")
        for layer in ("objectness_logits", "anchor_deltas")
    )
    # Its RPN scores each anchor twice, as background and as foreground.
    two_logits = objectness is not None and deltas is not None and 2 * objectness.numel() == deltas.numel()
    if two_logits or any(key in stored for key in MILVLG_KEYS):
        raise UserError(
            f"{path} is in the layout of MILVLG's bottom-up-attention.pytorch, which capsteer does not "
            "convert. Use UNC's or Hugging Face's weights, or import its .npz files with "
            "--set features.detector=imported."
        )


def _translate(key: str, table: Mapping[str, str]) -> str:
    """The key with its prefix replaced as the table says, or unchanged if the table has none for it."""
    return next((new + key.removeprefix(old) for old, new in table.items() if key.startswith(old)), key)


def _as_stored(key: str) -> str:
    """A key as the checkpoint spells it, for messages."""
    return _translate(key, {ours: theirs for theirs, ours in KEYS.items()})


def _shape(tensor: Tensor) -> str:
    return "x".join(map(str, tensor.shape)) or "a number"
