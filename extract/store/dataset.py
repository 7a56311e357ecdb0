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
    """One item of the dataset: a photo's id, and its regions' features and boxes."""

    image_id: str
    features: Tensor  # (R, F), float16
    boxes: Tensor  # (R, 4)


class PhotoBatch(NamedTuple):
    """Several photos, padded with zeros to the largest number of regions."""

    image_ids: list[str]
    features: Tensor  # (B, R, F)
    boxes: Tensor  # (B, R, 4)
    mask: Tensor  # (B, R), true on real regions


class FeatureDataset(Dataset[Photo]):
    """A store's photos, by number or by id. Give `collate` to a DataLoader, because region counts differ."""

    def __init__(self, folder: Path) -> None:
        self.store = FeatureStore(folder)
        self.image_ids = list(self.store)
        self._boxes = self.store.boxes()

    def __len__(self) -> int:
        return len(self.image_ids)

    def __getitem__(self, index: int | str) -> Photo:
        image_id = index if isinstance(index, str) else self.image_ids[index]
        return Photo(image_id, torch.tensor(self.store[image_id]), torch.tensor(self._boxes[image_id]))

    @staticmethod
    def collate(photos: Sequence[Photo]) -> PhotoBatch:
        """The photos as one padded batch."""
        real = [torch.ones(len(photo.features), dtype=torch.bool) for photo in photos]
        return PhotoBatch(
            image_ids=[photo.image_id for photo in photos],
            features=pad_sequence([photo.features for photo in photos], batch_first=True),
            boxes=pad_sequence([photo.boxes for photo in photos], batch_first=True),
            mask=pad_sequence(real, batch_first=True),
        )
