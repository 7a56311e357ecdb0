"""Makes a trained model the package's starter, and embeds the nouns by which it names boxes.

python scripts/pack_starter.py "$(capsteer path train-pointer --recipe coco-pretrained --data COCO_SMALL)"

The weights are stored in float16. It is trained as a pointer, and stored as a captioner that may point.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch

from capsteer.annotate.grounding import naming
from capsteer.annotate.grounding.settings import GroundSettings
from capsteer.annotate.text.vocabulary import SPECIAL_WORDS
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.folders import STARTER, model_folder
from capsteer.train.settings import CaptionerSettings, ModelSettings

DATA = (
    "678 training photos of COCO (Lin et al. 2014), with their captions and boxes, and 130 generated "
    "pictures, under the recipe coco-pretrained. COCO's annotations are under CC BY 4.0, and the photos "
    "under CC BY, CC BY-SA or no known restrictions, all of which allow commercial use. The captions' "
    "phrases were found by a chunker that was fitted on Flickr30k Entities (Plummer et al. 2017), and tied "
    "to the boxes by OWL-ViT. The base model is under the Apache 2.0 licence."
)


def main(trained: Path) -> None:
    checkpoint = Checkpoint.load(trained, torch.device("cpu"))
    weights = {name: weight.half() for name, weight in checkpoint.model.state_dict().items()}
    shared = checkpoint.config.model.model_dump(include=set(CaptionerSettings.model_fields))
    changes = {
        "model": ModelSettings(architecture="pretrained-regions", **shared),
        "words": list(SPECIAL_WORDS),  # the vocabulary serves only the rewards, which take their own corpus's
        "trained_on": DATA,
    }
    replace(checkpoint, config=checkpoint.config.model_copy(update=changes)).save(
        model_folder(STARTER), weights
    )

    namer = naming.BoxNamer(GroundSettings(), "cpu")
    nouns = [noun for family in namer.families(checkpoint.config.nouns) for noun in family]
    naming.write_embeddings(naming.EMBEDDINGS, dict(zip(nouns, namer.embed(nouns), strict=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
