"""A feature store as a PyTorch dataset. B photos, R regions, F values a region."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from capsteer.extract.store.index import FeatureStore


class Photo(NamedTuple):
    image_id: str
    features: Tensor  # (R, F), float16
    boxes: Tensor  # (R, 4)


class PhotoBatch(NamedTuple):
    image_ids: list[str]
    features: Tensor  # (B, R, F)
    boxes: Tensor  # (B, R, 4)
    mask: Tensor  # (B, R), true on real regions


class FeatureDataset(Dataset[Photo]):
    """Photos by number or by id. Give `collate` to a DataLoader, because region counts differ."""

    def __init__(self, folder: Path) -> None:
        self.store = FeatureStore(folder)
        self.image_ids, self._boxes = list(self.store), self.store.boxes()

    def __len__(self) -> int:
        return len(self.image_ids)

    def __getitem__(self, index: int | str) -> Photo:
        image_id = index if isinstance(index, str) else self.image_ids[index]
        return Photo(image_id, torch.tensor(self.store[image_id]), torch.tensor(self._boxes[image_id]))

    @staticmethod
    def collate(photos: Sequence[Photo]) -> PhotoBatch:
        image_ids, features, boxes = map(list, zip(*photos, strict=True))
        real = [torch.ones(len(regions), dtype=torch.bool) for regions in features]
        return PhotoBatch(
            image_ids, *(pad_sequence(each, batch_first=True) for each in (features, boxes, real))
        )
