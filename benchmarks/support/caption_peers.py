"""What people would use instead of `capsteer caption`, on the same base model and one 512-pixel view a photo.

python benchmarks/support/caption_peers.py PHOTOS TOKENS [LLAMA_SERVER MODEL.gguf MMPROJ.gguf]

It prints a text of so many tokens for each photo: from batched transformers with two beams, or else from
llama.cpp's server, which has no beams.
"""

import base64
import io
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from PIL import Image

BASE = "HuggingFaceTB/SmolVLM-256M-Instruct"
INSTRUCTION = "Caption this image."
BATCH = 16
SLOTS = 8


def with_transformers(photos: list[Path], tokens: int) -> None:
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor = AutoProcessor.from_pretrained(BASE, do_image_splitting=False)
    model = AutoModelForImageTextToText.from_pretrained(BASE, dtype=torch.float32).eval()
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": INSTRUCTION}]}
    prompt = processor.apply_chat_template([turn], add_generation_prompt=True)
    for start in range(0, len(photos), BATCH):
        images = [[Image.open(path).convert("RGB")] for path in photos[start : start + BATCH]]
        inputs = processor(text=[prompt] * len(images), images=images, return_tensors="pt")
        with torch.inference_mode():
            # So each photo is encoded once, and not for every beam.
            embedded = model.get_input_embeddings()(inputs.input_ids)
            seen = model.get_image_features(inputs.pixel_values, inputs.pixel_attention_mask).pooler_output
            embedded[inputs.input_ids == model.config.image_token_id] = torch.cat(list(seen)).flatten(0, -2)
            found = model.generate(
                inputs_embeds=embedded, num_beams=2, min_new_tokens=tokens, max_new_tokens=tokens
            )
        print(*map(repr, processor.batch_decode(found)), sep="\n")


def with_llama(photos: list[Path], tokens: int, server: str, model: str, projector: str) -> None:
    def caption(path: Path) -> str:
        Image.open(path).convert("RGB").resize((512, 512)).save(pixels := io.BytesIO(), "BMP")
        image = {"url": f"data:image/bmp;base64,{base64.b64encode(pixels.getvalue()).decode()}"}
        content = [{"type": "image_url", "image_url": image}, {"type": "text", "text": INSTRUCTION}]
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": tokens}
        answer = client.post(
            "/v1/chat/completions", json=body | {"temperature": 0, "ignore_eos": True}
        ).json()
        assert answer["usage"]["prompt_tokens"] < 100, "it has read the photo in tiles"
        return answer["choices"][0]["message"]["content"]

    with TemporaryDirectory() as scratch:
        socket = f"{scratch}/llama.sock"
        client = httpx.Client(transport=httpx.HTTPTransport(uds=socket), base_url="http://llama", timeout=600)
        options = ["--host", socket, "-np", SLOTS, "-c", 256 * SLOTS, "-t", len(os.sched_getaffinity(0))]
        command = [server, "-m", model, "--mmproj", projector, *map(str, options)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None:
                    with suppress(httpx.ConnectError):
                        if client.get("/health").is_success:
                            break
                    time.sleep(0.05)
                with ThreadPoolExecutor(SLOTS) as pool:
                    print(*map(repr, pool.map(caption, photos)), sep="\n")
            finally:
                process.kill()


if __name__ == "__main__":
    folder, count, *llama = sys.argv[1:]
    (with_llama if llama else with_transformers)(sorted(Path(folder).iterdir()), int(count), *llama)
