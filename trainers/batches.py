"""Batches of patches, made in the training process: for networks this small, loaders cost more than they give."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nnunet_emf.trainers.augmentation import random_transforms, to_device, vary_intensities, warp
from nnunet_emf.trainers.slices import SliceStore

_SHIFT = 0.1


@dataclass
class Batches:
    """An endless iterator of {"data": patches, "target": labels}, on `device`."""

    store: SliceStore
    size: Sequence[int]
    count: int
    foreground_share: float
    label_manager: Any
    device: torch.device
    augment: bool
    rng: np.random.Generator = field(default_factory=np.random.default_rng)

    def _pick(self) -> tuple[str, int, np.ndarray]:
        """A case, a slice and the patch's top left corner in it."""
        name = self.store.names[self.rng.integers(len(self.store.names))]
        case, size = self.store.index(name), np.array(self.size)
        voxels = case.annotated
        if case.objects and self.rng.random() < self.foreground_share:
            voxels = case.objects[self.rng.integers(len(case.objects))]
        z, *centre = self.rng.integers(case.shape) if voxels is None or not len(voxels) else self.rng.choice(voxels)
        # Prediction centres a small slice in the patch, and keeps the patch inside a large one.
        spare = np.array(case.shape[1:]) - size
        corner = np.where(spare > 0, np.clip(centre - size // 2, 0, np.maximum(spare, 0)), -(-spare // 2))
        if self.augment:
            corner += (self.rng.uniform(-_SHIFT, _SHIFT, 2) * size).round().astype(int)
        return name, int(z), corner

    def _cut(self, margin: np.ndarray) -> tuple[Tensor, Tensor, int]:
        """Patches with a margin around them, padded with zeros as in prediction; and the image's channel count."""
        picks, canvas = [self._pick() for _ in range(self.count)], self.size + 2 * margin
        contexts = [self.store.context(name, z) for name, z, _ in picks]
        channels = len(contexts[0][0])
        images = np.zeros((self.count, len(contexts[0]), channels, *canvas), np.float32)
        labels = np.zeros((self.count, 1, *canvas), np.float32)
        for row, ((name, z, corner), context) in enumerate(zip(picks, contexts, strict=True)):
            start = corner - margin
            low, high = np.maximum(start, 0), np.minimum(start + canvas, context[0].shape[1:])
            if (low < high).all():
                source, target = tuple(map(slice, low, high)), tuple(map(slice, low - start, high - start))
                labels[row, 0][target] = self.store.labels(name, z)[source]
                for offset, plane in enumerate(context):
                    images[row, offset][:, *target] = plane[:, *source]
        return to_device(images, self.device).flatten(1, 2), to_device(labels, self.device), channels

    def __next__(self) -> dict[str, Tensor]:
        if not self.augment:
            images, labels, _ = self._cut(np.zeros(2, int))
        else:
            matrices = random_transforms(self.rng, self.count, self.store.layout.mirror_axes)
            reach = (np.abs(matrices) @ self.size[::-1]).max(axis=0)[::-1]
            images, labels, channels = self._cut(np.maximum(np.ceil((reach - self.size) / 2), 0).astype(int))
            images, labels = warp(images, labels, matrices, self.size)
            images = vary_intensities(self.rng, images, channels)
        return {"data": images, "target": as_target(labels, self.label_manager)}


def as_target(labels: Tensor, label_manager: Any) -> Tensor:
    """Labels as nnU-Net's losses take them: as they are, or a channel for each region and one for the ignore label."""
    if not label_manager.has_regions:
        return labels
    regions = [*label_manager.foreground_regions, *[label_manager.ignore_label] * label_manager.has_ignore_label]
    return torch.cat([torch.isin(labels, labels.new_tensor(region)) for region in regions], 1)


def shrink_target(target: Tensor, size: Sequence[int]) -> Tensor:
    if target.shape[-2:] == tuple(size):
        return target
    return F.interpolate(target.float(), tuple(size), mode="nearest-exact").to(target.dtype)


def class_priors(batches: Batches, rounds: int = 16) -> Tensor:
    """The logits that predict how often each class or region occurs in the patches."""
    labels = batches.label_manager
    targets = torch.cat([next(batches)["target"] for _ in range(rounds)])
    heads = labels.num_segmentation_heads
    if labels.has_regions:
        return torch.logit(targets[:, :heads].float().mean((0, 2, 3)), eps=1e-3)
    counts = torch.bincount(targets.flatten().long(), minlength=heads)[:heads]
    return (counts / counts.sum().clamp(min=1)).clamp(min=1e-3).log()
