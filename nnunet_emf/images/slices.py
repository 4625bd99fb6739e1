"""Resizing and stacking slices, the same way in training and in every kind of prediction."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from nnunet_emf.pipeline.layout import Scaling

FILTERS = {"linear": Image.Resampling.BILINEAR, "cubic": Image.Resampling.BICUBIC}


def resize_slices(array: np.ndarray, shape: Sequence[int], kind: str) -> np.ndarray:
    """Resizes the last two axes, with pixel centres aligned and without aliasing. The result is float32."""
    height, width = int(shape[0]), int(shape[1])
    if array.shape[-2:] == (height, width):
        return array.astype(np.float32, copy=False)
    resized = np.empty((*array.shape[:-2], height, width), np.float32)
    for index in np.ndindex(array.shape[:-2]):
        plane = Image.fromarray(np.ascontiguousarray(array[index], dtype=np.float32))
        resized[index] = np.asarray(plane.resize((width, height), FILTERS[kind]))
    return resized


def resize_labels(labels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Gives each new pixel the label that covers most of it, which keeps outlines smooth."""
    if labels.shape[-2:] == tuple(shape):
        return labels
    resized = np.empty((*labels.shape[:-2], *shape), labels.dtype)
    for index in np.ndindex(labels.shape[:-2]):
        best = np.zeros(shape, np.float32)
        for label in np.unique(labels[index]):
            cover = resize_slices(labels[index] == label, shape, "linear")
            resized[index][cover > best] = label
            np.maximum(best, cover, out=best)
    return resized


def neighbours(index: int | np.ndarray, depth: int, offsets: Sequence[int]) -> np.ndarray:
    """The slices that the network sees with slice `index`. Past an end of the volume, the end slice repeats."""
    return np.clip(np.add.outer(index, offsets), 0, depth - 1)


def with_context(volume: np.ndarray, indices: np.ndarray, offsets: Sequence[int]) -> np.ndarray:
    """From (channels, z, y, x), the network's input for some slices: (slices, offsets * channels, y, x)."""
    stacks = volume.swapaxes(0, 1)[neighbours(indices, volume.shape[1], offsets)]
    return stacks.reshape(len(indices), -1, *volume.shape[2:])


def pixel_spacing(spacing: Sequence[float], shape: Sequence[int], scaling: Scaling) -> tuple[float, ...]:
    """A case's (z, y, x) spacing. An image that is scaled as a whole has a side of 1 at any resolution."""
    if scaling == "spacing":
        return tuple(spacing)
    return (spacing[0], *(1 / (max(shape[-2:]) if scaling == "long side" else side) for side in shape[-2:]))


def planned_shape(shape: Sequence[int], spacing: Sequence[float], target: Sequence[float]) -> tuple[int, int]:
    """The size of a slice at the planned spacing, rounded as nnU-Net rounds it."""
    height, width = (max(1, round(old / new * n)) for n, old, new in zip(shape[-2:], spacing[-2:], target, strict=True))
    return height, width
