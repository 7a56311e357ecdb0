"""The steps of benchmarks/steps.py, through the user's own checkout of ruotianluo/ImageCaptioning.pytorch."""

import sys
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch
from torch.nn import functional

from capsteer.annotate.text.vocabulary import SPECIAL_WORDS
from capsteer.train.data.batches import Batch

CONFIGS = {"aoanet": "aoa.yml", "updown": "updown/updown.yml", "transformer": "transformer/transformer.yml"}


def peer_steps(
    checkout: Path, architecture: str, batch: Batch, words: int, steps: int
) -> dict[str, Callable[[], object]]:
    sys.path.insert(0, str(checkout))
    from captioning import models
    from captioning.modules import losses
    from captioning.utils import opts

    with mock.patch.object(sys, "argv", ["", "--cfg", str(checkout / "configs" / CONFIGS[architecture])]):
        options = opts.parse_opt()
    options.vocab_size, options.seq_length, options.max_length = words, steps, steps
    options.vocab = {str(number): f"w{number}" for number in range(1, words + 1)}
    device = batch.features.device
    model = models.setup(options).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 1e-9)
    regions, photos = batch.features.float(), len(batch.features)

    # Its loader opens each row with 0 and fills it with 0, and gives no mask for equal region counts.
    ids = (batch.tokens - len(SPECIAL_WORDS) + 1).clamp(min=0)
    labels = functional.pad(ids, (1, steps + 1 - ids.shape[1])).view(photos, -1, steps + 2).to(device)
    masks = (torch.arange(steps + 2, device=device) < (labels > 0).sum(-1, keepdim=True) + 2).float()
    mean = regions.mean(1)
    smoothing = options.label_smoothing
    criterion = losses.LabelSmoothing(smoothing=smoothing) if smoothing else losses.LanguageModelCriterion()

    def update(loss: Callable[[], torch.Tensor]) -> None:
        model.train()
        optimiser.zero_grad()
        loss().backward()
        torch.nn.utils.clip_grad_value_(model.parameters(), options.grad_clip_value)
        optimiser.step()

    def cross_entropy() -> torch.Tensor:
        return criterion(model(mean, regions, labels[..., :-1], None), labels[..., 1:], masks[..., 1:])

    def reinforce() -> torch.Tensor:
        sampling = {"sample_method": "sample", "sample_n": labels.shape[1]}
        tokens, log_p = model(mean, regions, None, opt=sampling, mode="sample")
        return losses.RewardCriterion()(log_p, tokens, torch.rand(tokens.shape, device=device))

    @torch.no_grad()
    def search() -> object:
        return model.eval()(mean, regions, None, opt={"beam_size": 2, "sample_n": 1}, mode="sample")

    return {
        "cross-entropy": lambda: update(cross_entropy),
        "RL without reward": lambda: update(reinforce),
        "beam 2": search,
    }
