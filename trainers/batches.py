"""Batches of patches, made in the training process: for networks this small, loader processes only cost time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nnunet_emf.pipeline.tiles import centred
from nnunet_emf.system.machine import map_in_threads
from nnunet_emf.trainers.augmentation import random_bends, random_transforms, to_device, vary_intensities, warp
from nnunet_emf.trainers.slices import SliceStore

Batch = dict[str, Tensor]

_SHIFT = 0.1


@dataclass(frozen=True)
class Canvases:
    """Patches with a margin to warp from, padded with zeros as in prediction."""

    images: np.ndarray
    """(batch, neighbours, channels, y, x)"""
    labels: np.ndarray
    matrices: np.ndarray | None


@dataclass
class Batches:
    """An endless iterator of {"data": patches, "target": labels}, on `device`."""

    store: SliceStore
    size: Sequence[int]
    count: int
    foreground_share: float
    device: torch.device
    augment: bool
    mirror_axes: Sequence[int] = ()
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    mirror_share: float = 1

    def _pick(self) -> tuple[str, int, np.ndarray]:
        """A case, a slice and the patch's top left corner in it."""
        name = self.store.names[self.rng.integers(len(self.store.names))]
        case = self.store.index(name)
        voxels = case.annotated
        if case.objects and self.rng.random() < self.foreground_share:
            voxels = case.objects[self.rng.integers(len(case.objects))]
        if voxels is None or not len(voxels):
            z, *centre = self.rng.integers(case.shape)
        else:
            z, *centre = voxels[self.rng.integers(len(voxels))]
        corner = np.array(list(map(_corner, centre, case.shape[1:], self.size, strict=True)))
        if self.augment:
            corner += (self.rng.uniform(-_SHIFT, _SHIFT, 2) * self.size).round().astype(int)
        return name, int(z), corner

    def _cut(self) -> Canvases:
        """All of a batch's work on the processor."""
        matrices, margin = None, np.zeros(2, int)
        if self.augment:
            matrices = random_transforms(self.rng, self.count, self.mirror_axes, self.mirror_share)
            reach = (np.abs(matrices) @ self.size[::-1]).max(axis=0)[::-1]
            margin = np.maximum(np.ceil((reach - self.size) / 2), 0).astype(int)
        picks = [self._pick() for _ in range(self.count)]
        contexts = [self.store.context(name, z) for name, z, _ in picks]
        canvas = self.size + 2 * margin
        channels = len(contexts[0][0])
        images = np.zeros((self.count, len(contexts[0]), channels, *canvas), np.float32)
        labels = np.zeros((self.count, 1, *canvas), np.float32)
        for row, ((name, z, corner), context) in enumerate(zip(picks, contexts, strict=True)):
            start = corner - margin
            low = np.maximum(start, 0)
            high = np.minimum(start + canvas, context[0].shape[1:])
            if (low < high).all():
                source = tuple(map(slice, low, high, strict=True))
                target = tuple(map(slice, low - start, high - start, strict=True))
                labels[row, 0][target] = self.store.labels(name, z)[source]
                for offset, plane in enumerate(context):
                    images[row, offset][:, *target] = plane[:, *source]
        return Canvases(images, labels, matrices)

    def _finish(self, canvases: Canvases) -> Batch:
        images = to_device(canvases.images, self.device).flatten(1, 2)
        labels = to_device(canvases.labels, self.device)
        if canvases.matrices is not None:
            bends = random_bends(self.rng, self.count, self.size)
            images, labels = warp(images, labels, canvases.matrices, self.size, bends)
            images = vary_intensities(self.rng, images, channels=canvases.images.shape[2])
        return {"data": images, "target": labels}

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        return self._finish(self._cut())

    def made_ahead(self, threads: int) -> Iterator[Batch]:
        """The same, with threads that cut the next batches while a GPU works on this one."""
        return map(self._finish, map_in_threads(Batches._cut, repeat(self), threads))


def _corner(centre: int, side: int, patch: int) -> int:
    """Prediction centres a small slice in the patch, and keeps the patch inside a large one."""
    if side <= patch:
        return -centred(side, patch).start
    return min(max(centre - patch // 2, 0), side - patch)
