"""Makes a trained model the package's starter: its weights in float16, and a card that names its data.

python scripts/pack_starter.py "$(capsteer path train-sat --recipe flickr8k-pretrained --data DATA/flickr8k)"
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch

from capsteer.annotate.text.vocabulary import SPECIAL_WORDS
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.settings import STARTER, model_folder

DATA = (
    "2,000 training photos of Flickr8k, with their 10,000 captions (Hodosh, Young and Hockenmaier 2013), "
    "under the recipe flickr8k-pretrained. Flickr8k is for non-commercial research, and its photos "
    "are under Flickr's terms. The base model is under the Apache 2.0 licence."
)


def main(trained: Path) -> None:
    checkpoint = Checkpoint.load(trained, torch.device("cpu"))
    weights = {name: weight.half() for name, weight in checkpoint.model.state_dict().items()}
    # The vocabulary serves only the rewards, which take that of the corpus that they are computed on.
    card = checkpoint.card.model_copy(update={"words": list(SPECIAL_WORDS), "trained_on": DATA})
    replace(checkpoint, card=card).save(model_folder(STARTER), weights)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
