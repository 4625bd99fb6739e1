"""nnU-Net's steps before and after the network, slice by slice, so that a large volume is never copied in full."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import SimpleITK as sitk
from PIL import Image

from nnunet_emf.images.slices import FILTERS, resize_slices
from nnunet_emf.pipeline.spec import ModelSpec


def nonzero_box(voxels: np.ndarray) -> tuple[slice, ...]:
    """The (z, y, x) box around all that is not zero in (channels, z, y, x). Most images end it at their first plane."""
    box = []
    for axis in (1, 2, 3):
        planes = np.moveaxis(voxels, axis, 0)
        start, from_end = (
            next(i for i, plane in enumerate(ordered) if plane.any()) for ordered in (planes, planes[::-1])
        )
        box.append(slice(start, len(planes) - from_end))
    return tuple(box)


def _nonzero_mask(voxels: np.ndarray) -> np.ndarray:
    mask = np.asarray(voxels.any(axis=0))
    if len(mask) < 3:  # nothing is enclosed
        return mask
    return sitk.GetArrayFromImage(sitk.BinaryFillhole(sitk.GetImageFromArray(mask.view(np.uint8)))).view(bool)


def _shift_and_scale(channel: np.ndarray, normalizer: dict[str, Any], mask: np.ndarray | None) -> tuple[float, float]:
    if normalizer["scheme"] == "fixed":
        return normalizer["shift"], normalizer["scale"]
    if normalizer["scheme"] == "min-max":
        return float(channel.min()), float(channel.max()) - float(channel.min())
    count, total, squares = 0, 0.0, 0.0
    for z, plane in enumerate(channel):
        values = (plane if mask is None else plane[mask[z]]).astype(np.float64)
        count, total, squares = count + values.size, total + values.sum(), squares + np.square(values).sum()
    return float(total / count), float(max(squares / count - (total / count) ** 2, 0) ** 0.5)


def prepare(voxels: np.ndarray, shape: tuple[int, int], spec: ModelSpec) -> np.ndarray:
    """Normalises a cropped (channels, z, y, x) image and resizes its slices to `shape`."""
    if spec.scaling != "spacing" and voxels.dtype == np.uint8 and len(voxels) == 3:
        # Shrinking first spares a photograph its megapixels in floating point.
        picture = Image.fromarray(np.moveaxis(voxels[:, 0], 0, -1)).resize(
            shape[::-1], FILTERS["cubic"], reducing_gap=3
        )
        voxels = np.moveaxis(np.asarray(picture), -1, 0)[:, None]
    nonzero = _nonzero_mask(voxels) if any(each["nonzero_only"] for each in spec.normalizers) else None
    prepared = np.empty((*voxels.shape[:2], *shape), np.float32)
    for channel, normalizer, result in zip(voxels, spec.normalizers, prepared, strict=True):
        mask = nonzero if normalizer["nonzero_only"] else None
        shift, scale = _shift_and_scale(channel, normalizer, mask)
        for z, stored in enumerate(channel):
            plane = stored.astype(np.float32)
            if "clip" in normalizer:
                plane.clip(*normalizer["clip"], out=plane)
            plane = (plane - shift) / max(scale, 1e-8)
            result[z] = resize_slices(plane if mask is None else plane * mask[z], shape, "cubic")
    return prepared


def to_scores(logits: np.ndarray, shape: Sequence[int], spec: ModelSpec) -> np.ndarray:
    """A slice's logits at its own size. Classes count relative to the background, which leaves one plane fewer."""
    return resize_slices(logits if spec.regions_class_order else logits[1:] - logits[0], shape, "linear")


def paint_labels(scores: np.ndarray, spec: ModelSpec, labels: np.ndarray) -> None:
    """Writes into `labels`, which holds zeros."""
    best: Any = 0
    for index, score in enumerate(scores):
        np.copyto(
            labels, spec.regions_class_order[index] if spec.regions_class_order else index + 1, where=score > best
        )
        if not spec.regions_class_order and index + 1 < len(scores):
            best = np.maximum(best, score)


def to_probabilities(scores: np.ndarray, spec: ModelSpec) -> np.ndarray:
    if spec.regions_class_order:
        return 0.5 + 0.5 * np.tanh(scores / 2)
    logits = np.concatenate([np.zeros_like(scores[:1]), scores])
    odds = np.exp(logits - logits.max(axis=0))
    return odds / odds.sum(axis=0)


def keep_largest_parts(labels: np.ndarray, spec: ModelSpec) -> None:
    for group in spec.keep_largest:
        member = np.isin(labels, group, kind="sort")
        parts = sitk.ConnectedComponent(sitk.GetImageFromArray(member.view(np.uint8)), True)
        by_size = sitk.RelabelComponent(parts)
        labels[sitk.GetArrayViewFromImage(by_size) > 1] = 0
