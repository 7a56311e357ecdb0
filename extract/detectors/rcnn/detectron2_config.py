"""detectron2 configurations: the Visual Genome network's, or a user's."""

from pathlib import Path

import detectron2
from detectron2.config import CfgNode, get_cfg

from capsteer.common.errors import UserError
from capsteer.extract.detectors.rcnn import visual_genome
from capsteer.extract.detectors.rcnn.entries import is_visual_genome
from capsteer.extract.detectors.rcnn.weights.sources import read_configs
from capsteer.extract.settings import FeatureSettings

MODEL_ZOO = Path(detectron2.__file__).parent / "model_zoo" / "configs"
VISUAL_GENOME = {
    "MODEL.PIXEL_MEAN": list(visual_genome.PIXEL_MEAN),
    "MODEL.RESNETS.DEPTH": 101,
    "MODEL.ANCHOR_GENERATOR.SIZES": [list(visual_genome.ANCHOR_SIZES)],
    "MODEL.RPN.CONV_DIMS": [visual_genome.RPN_WIDTH],
    "MODEL.RPN.PRE_NMS_TOPK_TEST": visual_genome.CANDIDATES,
    "MODEL.RPN.POST_NMS_TOPK_TEST": visual_genome.PROPOSALS,
    "MODEL.ROI_HEADS.NUM_CLASSES": visual_genome.OBJECTS,
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIPool",
    "INPUT.MIN_SIZE_TEST": visual_genome.SHORT_SIDE,
    "INPUT.MAX_SIZE_TEST": visual_genome.LONG_SIDE,
}
C4 = {
    "MODEL.META_ARCHITECTURE": "GeneralizedRCNN",
    "MODEL.BACKBONE.NAME": "build_resnet_backbone",
    "MODEL.PROPOSAL_GENERATOR.NAME": "RPN",
    "MODEL.ROI_HEADS.NAME": "Res5ROIHeads",
}


def make_config(settings: FeatureSettings) -> CfgNode:
    """The configuration of the network that the settings name, with their sizes, and without masks."""
    config = get_cfg()
    if is_visual_genome(settings):
        _merge(config, VISUAL_GENOME)
    else:
        _merge_file(config, settings.config)
    chosen = {
        "INPUT.MIN_SIZE_TEST": settings.short_side,
        "INPUT.MAX_SIZE_TEST": settings.long_side,
        "MODEL.RPN.POST_NMS_TOPK_TEST": settings.proposals,
    }
    _merge(config, {key: value for key, value in chosen.items() if value})
    _merge(config, {"MODEL.DEVICE": "cpu", "MODEL.MASK_ON": False, "MODEL.KEYPOINT_ON": False})
    return config


def _merge(config: CfgNode, values: dict) -> None:
    config.merge_from_list([item for pair in values.items() for item in pair])


def _merge_file(config: CfgNode, name: str) -> None:
    """Merge a YAML file and its bases into the configuration, and refuse any network that is not C4."""
    path = MODEL_ZOO / name  # an absolute name stays as it is
    if not path.is_file():
        raise UserError(
            f"features.config: {name} is no file and not in detectron2's model zoo. Give a YAML file, or a "
            "name such as COCO-Detection/faster_rcnn_R_50_C4_1x.yaml."
        )
    for file, document in reversed(read_configs(path).items()):
        try:
            config.merge_from_other_cfg(CfgNode(document))
        except (KeyError, ValueError, AssertionError) as error:
            raise UserError(
                f"{file}: {error.args[0]}. Use only the settings of stock detectron2; for the Visual Genome "
                "network, use --set features.detector=faster-rcnn-vg."
            ) from None
    for key, wanted in C4.items():
        found = config
        for part in key.split("."):
            found = found[part]
        if found != wanted:
            raise UserError(f"{path}: {key} is {found}. Give a C4 Faster R-CNN, where it is {wanted}.")
