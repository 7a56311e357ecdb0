"""Folders of the hub's models at their published sizes, with seeded weights, for a host without a network."""

from collections.abc import Sequence
from pathlib import Path

import timm
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from capsteer.extract.detectors import hub
from capsteer.extract.settings import FeatureSettings
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.folders import STARTER, model_folder
from capsteer.train.model_config import ModelConfig
from capsteer.train.models.pretrained import STOP_GAIN
from capsteer.train.models.vision_language import ANSWERS

TINY_LAYERS = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4, "num_hidden_layers": 1}
# SmolVLM-256M
SMOLVLM_VISION = {"hidden_size": 768, "num_attention_heads": 12, "num_hidden_layers": 12}
SMOLVLM_TEXT = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "num_hidden_layers": 30,
}
SMOLVLM_PIECES = 49_280
SMOLVLM_SPECIAL = ["<|im_start|>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
PROMPT_WORDS = ["User", "Caption", " this", " image", "Assistant"]  # so that the prefix has its real length
# A pretrained captioner may go on with its last word. This logit of END makes it stop soon instead.
END_BIAS = 6.0


def write_smolvlm(folder: Path, words: Sequence[str], tiny: bool) -> str:
    """A SmolVLM whose tokeniser has a piece for each of the words."""
    torch.manual_seed(0)
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([], special_tokens=SMOLVLM_SPECIAL, show_progress=False)
    tokenizer.add_tokens([*PROMPT_WORDS, *ANSWERS, *(f" {word}" for word in words)])
    text = TINY_LAYERS | {"num_key_value_heads": 2} if tiny else SMOLVLM_TEXT
    pieces = tokenizer.get_vocab_size() if tiny else SMOLVLM_PIECES
    config = transformers.Idefics3Config(
        text_config={"model_type": "llama", "vocab_size": pieces, "pad_token_id": 0, **text},
        vision_config={"image_size": 128 if tiny else 512, "patch_size": 16}
        | (TINY_LAYERS if tiny else SMOLVLM_VISION),
        scale_factor=4,
        image_token_id=1,
        pad_token_id=0,
    )
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


def write_starter(folder: Path, smolvlm: str) -> Path:
    """An untrained model of the starter's kind, on that base model."""
    torch.manual_seed(0)
    starter = ModelConfig.load(model_folder(STARTER))
    changes = {
        "model": starter.model.model_copy(update={"base": smolvlm, "revision": ""}),
        "features": FeatureSettings(detector="smolvlm", weights=smolvlm),
        "feature_size": hub.read_config(smolvlm)["text_config"]["hidden_size"],
    }
    checkpoint = Checkpoint.untrained(starter.model_copy(update=changes))
    checkpoint.model.output.bias.data[0] = END_BIAS / STOP_GAIN
    folder.mkdir()
    checkpoint.save(folder, checkpoint.model.state_dict())
    return folder


def write_siglip(folder: Path, tiny: bool) -> str:
    """SigLIP 2 base. Its vocabulary is of bytes, whose size changes no arithmetic."""
    torch.manual_seed(0)
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([], special_tokens=["<pad>"], show_progress=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(
        folder
    )
    layers = TINY_LAYERS if tiny else {}
    text = layers | {"vocab_size": tokenizer.get_vocab_size(), "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.SiglipConfig(text_config=text, vision_config=layers)
    transformers.SiglipModel(config).save_pretrained(folder)
    return str(folder)


def write_owlvit(folder: Path, tiny: bool) -> str:
    """OWL-ViT B/32, without the depth of its text half, which extraction does not run."""
    torch.manual_seed(0)
    vision = TINY_LAYERS | {"image_size": 128} if tiny else {}
    text = TINY_LAYERS | {"hidden_size": 16 if tiny else 512}
    network = transformers.OwlViTForObjectDetection(
        transformers.OwlViTConfig(text_config=text, vision_config=vision)
    )
    for weight in (*network.box_head.parameters(), *network.class_head.parameters()):
        torch.nn.init.normal_(weight, std=0.02)  # the library's own would put every box on an edge
    network.save_pretrained(folder)
    return str(folder)


def write_detr(folder: Path, tiny: bool) -> str:
    """DETR with a ResNet-50."""
    torch.manual_seed(0)
    small = {"backbone": "resnet10t", "encoder_layers": 1, "decoder_layers": 1}
    config = transformers.DetrConfig(num_labels=91, use_pretrained_backbone=False, **(small if tiny else {}))
    transformers.DetrForObjectDetection(config).save_pretrained(folder)
    return str(folder)


def write_resnet(folder: Path, tiny: bool) -> str:
    """timm's ResNet-50."""
    torch.manual_seed(0)
    network = timm.create_model("resnet10t" if tiny else "resnet50", zero_init_last=False)
    timm.models.save_for_hf(network, folder, safe_serialization=True)
    return str(folder)
