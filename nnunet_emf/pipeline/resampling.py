"""Resizing slices and volumes: the plugin's antialiased way, and stock nnU-Net's splines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

Filter = Literal["linear", "cubic"]
Window = tuple[slice, slice]

_FILTERS = {"linear": Image.Resampling.BILINEAR, "cubic": Image.Resampling.BICUBIC}
_HOST_ANISOTROPY = 3


def resize_plane(plane: np.ndarray, shape: Sequence[int], kind: Filter, window: Window | None = None) -> np.ndarray:
    """To `shape`, as float32, with pixel centres aligned and without aliasing; or only to that `window` of it."""
    rows, columns = window or (slice(0, shape[0]), slice(0, shape[1]))
    if plane.shape == tuple(shape):
        return plane[rows, columns].astype(np.float32, copy=False)
    height, width = plane.shape
    left, right = columns.start * width / shape[1], columns.stop * width / shape[1]
    top, bottom = rows.start * height / shape[0], rows.stop * height / shape[0]
    size = (int(columns.stop - columns.start), int(rows.stop - rows.start))
    picture = Image.fromarray(np.ascontiguousarray(plane, dtype=np.float32))
    return np.asarray(picture.resize(size, _FILTERS[kind], (left, top, right, bottom)))


def resize_depth(volume: np.ndarray, depth: int) -> np.ndarray:
    """Gives a (z, y, x) volume another number of slices."""
    if len(volume) == depth:
        return volume
    columns = volume.reshape(len(volume), -1)
    return resize_plane(columns, (depth, columns.shape[1]), "linear").reshape(depth, *volume.shape[1:])


def resize_labels(labels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Takes the nearest slices of (z, y, x), and gives each pixel the label that covers most of it."""
    nearest = ((np.arange(shape[0]) + 0.5) * len(labels) / shape[0]).astype(int)
    if labels.shape[1:] == tuple(shape[1:]):
        return labels[nearest]
    resized = np.empty(shape, labels.dtype)
    for z, result in zip(nearest, resized, strict=True):
        plane = np.ascontiguousarray(labels[z])
        best = np.zeros(shape[1:], np.float32)
        for label in np.unique(plane):
            cover = resize_plane(plane == label, shape[1:], "linear")
            result[cover > best] = label
            np.maximum(best, cover, out=best)
    return resized


@dataclass(frozen=True)
class Spline:
    """Stock nnU-Net's resampling, which has no antialiasing, and a lower order along a much coarser axis."""

    order: int
    order_z: int = 0
    force_separate_z: bool | None = None

    def coarse_axis(self, old_spacing: Sequence[float], new_spacing: Sequence[float]) -> int | None:
        if self.force_separate_z is False:
            return None
        for spacing in (old_spacing, new_spacing):
            if self.force_separate_z or max(spacing) / min(spacing) > _HOST_ANISOTROPY:
                coarsest = np.flatnonzero(np.equal(spacing, max(spacing)))
                return int(coarsest[0]) if len(coarsest) == 1 else None
        return None

    def resize(self, volume: np.ndarray, shape: Sequence[int], coarse_axis: int | None) -> np.ndarray:
        """Resizes the slices of (z, y, x) to `shape`. A spline's overshoot is clipped, as scikit-image does."""
        if volume.shape[1:] == tuple(shape):
            return volume
        fine_axes = tuple(axis for axis in range(3) if axis != coarse_axis)
        low, high = volume.min(fine_axes, keepdims=True), volume.max(fine_axes, keepdims=True)
        between = [volume.shape[axis] if axis == coarse_axis else side for axis, side in enumerate(shape, 1)]
        smooth = _zoom_slices(volume, between, self.order).clip(low, high)
        return _zoom_slices(smooth, shape, self.order_z)


def _zoom_slices(volume: np.ndarray, shape: Sequence[int], order: int) -> np.ndarray:
    from scipy import ndimage  # slow to load, and only stock models need it

    if volume.shape[1:] == tuple(shape):
        return volume
    zoom = np.divide(shape, volume.shape[1:])
    return np.stack([ndimage.zoom(plane, zoom, order=order, mode="nearest", grid_mode=True) for plane in volume])
