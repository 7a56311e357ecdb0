"""A pretrained captioner as an adapter that transformers and `peft` load, and the code that runs it there."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from peft import LoraConfig
from peft.utils import SAFETENSORS_WEIGHTS_NAME
from safetensors.torch import save_file

from capsteer.train.checkpoint import Checkpoint
from capsteer.train.decode.rules import PIECES_A_WORD
from capsteer.train.distillation import distil
from capsteer.train.models.pretrained import PretrainedCaptioner
from capsteer.train.models.vision_language import ADAPTED, ADAPTER, INSTRUCTION
from capsteer.train.style import Style

DECODER = "base_model.model.model.text_model"  # its name inside a PeftModel
PROMPT = f"<|im_start|>User:<image>{INSTRUCTION}"  # the processor puts the photo's tokens for <image>
CODE = """\
import re

from peft import PeftModel
from PIL import Image, ImageOps
from transformers import AutoModelForImageTextToText, AutoProcessor

base, revision = {base!r}, {revision!r}
processor = AutoProcessor.from_pretrained(base, revision=revision)
model = AutoModelForImageTextToText.from_pretrained(base, revision=revision, dtype="float32")
model = PeftModel.from_pretrained(model, ".")  # this folder, or its repository on huggingface.co


def caption(path):
    photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB").resize(({side}, {side}), Image.LANCZOS)
    prompt = {prompt!r}
    as_it_is = {{"do_image_splitting": False, "do_resize": False}}
    inputs = processor(text=prompt, images=[photo], return_tensors="pt", **as_it_is)
    ids = model.generate(**inputs, max_new_tokens={tokens}, no_repeat_ngram_size=4)
    text = processor.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()
{edits}


print(caption("photo.jpg"))"""


def write_adapter(checkpoint: Checkpoint, photos: Sequence[np.ndarray], folder: Path) -> str:
    """Fit the adapter on these photos' features, write it, and return the code that captions with it."""
    model, settings = checkpoint.model, checkpoint.config.model
    assert isinstance(model, PretrainedCaptioner)
    weights = distil(checkpoint, photos)
    base = Path(settings.base).name if Path(settings.base).is_absolute() else settings.base
    LoraConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path=base,
        revision=settings.revision or None,
        r=settings.rank,
        lora_alpha=settings.rank,
        target_modules=rf".*text_model\..*\.({'|'.join(ADAPTED)})",
        alora_invocation_tokens=[model.base.start_piece],  # the prompt's last piece
        inference_mode=True,
    ).save_pretrained(str(folder))
    named = {f"{DECODER}.{name.replace(f'.{ADAPTER}.', '.')}": weight for name, weight in weights.items()}
    save_file(named, folder / SAFETENSORS_WEIGHTS_NAME, {"format": "pt"})
    style = checkpoint.config.style
    code = CODE.format(
        base=base,
        revision=settings.revision or None,
        side=model.base.image_size,
        prompt=PROMPT,
        tokens=PIECES_A_WORD * settings.max_words,
        edits="\n".join(f"    {line}" for line in _edits(style)),
    )
    return code if style.names else code.removeprefix("import re\n\n")


def _edits(style: Style) -> Iterator[str]:
    """The lines of code that put a style on the sentence `text`, and return it."""
    if not style.capital:
        kept = f"text if text.startswith({tuple(style.proper_nouns)!r}) else " * bool(style.proper_nouns)
        yield f"text = {kept}text[:1].lower() + text[1:]"
    for noun, name in style.names.items():
        phrase = rf"(?i)\b(an?|the) (\w+ )?{re.escape(noun)}\b"
        yield f"text = re.sub({phrase!r}, lambda _: {name!r}, text, count=1)"
    label = f"{style.label + ' '!r} + " if style.label else ""
    yield f"return {label}text" + '.removesuffix(".")' * (not style.full_stop)
