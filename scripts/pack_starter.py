"""Makes a trained model the package's starter: its weights in float16, and a card that names its data.

python scripts/pack_starter.py "$(capsteer path train-sat --recipe flickr8k-pretrained --data DATA/flickr8k)"
"""

import sys
from pathlib import Path

from safetensors.torch import load_file, save_file

from capsteer.annotate.text.vocabulary import SPECIAL_WORDS
from capsteer.common.io.files import FORMAT_VERSION
from capsteer.train.model_card import ModelCard
from capsteer.train.settings import STARTER, WEIGHTS, model_folder

DATA = (
    "2,000 training photos of Flickr8k, with their 10,000 captions (Hodosh, Young and Hockenmaier 2013), "
    "under the recipe flickr8k-pretrained. Flickr8k is for non-commercial research, and its photos "
    "are under Flickr's terms. The base model is under the Apache 2.0 licence."
)


def main(trained: Path) -> None:
    folder = model_folder(STARTER)
    folder.mkdir(exist_ok=True)
    weights = {name: weight.half() for name, weight in load_file(trained / WEIGHTS).items()}
    save_file(weights, folder / WEIGHTS, {"format_version": str(FORMAT_VERSION)})
    (folder / WEIGHTS).chmod(0o644)
    # The vocabulary serves only the rewards, which take that of the corpus that they are computed on.
    update = {"words": list(SPECIAL_WORDS), "trained_on": DATA}
    ModelCard.load(trained).model_copy(update=update).save(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
