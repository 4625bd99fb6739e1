"""nnU-Net's preprocessed cases as slices at the planned resolution."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.images.slices import neighbours, pixel_spacing, planned_shape, resize_labels, resize_slices
from nnunet_emf.pipeline.layout import Layout

_CACHE_BYTES = 2 << 30
_SMALL_CASE_VOXELS = 1 << 20
_LOCATIONS = 200


@dataclass(frozen=True)
class CaseIndex:
    shape: tuple[int, int, int]
    objects: list[np.ndarray]
    """For each class or region in the case, some of its voxels as (z, y, x)."""
    annotated: np.ndarray | None
    """The same for voxels that are not ignored, in a data set with an ignore label."""


class SliceStore:
    """Keeps recently used slices in memory. Stock plans store pictures at full size; those shrink as they are read."""

    def __init__(self, dataset: Any, plans: Any, configuration: Any, has_ignore_label: bool, channels: int):
        self.names: list[str] = dataset.identifiers
        self.layout = Layout.of(configuration.configuration)
        self._dataset, self._spacing, self._axes = dataset, configuration.spacing, plans.transpose_forward
        self._has_ignore_label = has_ignore_label
        slice_bytes = math.prod(configuration.median_image_size_in_voxels) * (4 * channels + 2)
        self._slice = lru_cache(max(16, int(_CACHE_BYTES / slice_bytes)))(self._read_slice)
        self._open = lru_cache(256)(self._open_case)
        self.index = lru_cache(None)(self._read_index)

    def _open_case(self, name: str) -> tuple[Any, Any]:
        data, labels, _, _ = self._load(name)
        # Opening and decoding cost more than keeping a small case whole.
        return (
            (data[:], labels[:]) if data.shape[1] > 1 and math.prod(data.shape) < _SMALL_CASE_VOXELS else (data, labels)
        )

    def _load(self, name: str) -> Any:
        try:
            return self._dataset.load_case(name)
        except Exception as error:  # blosc2, numpy and pickle each have their own kinds
            raise UserError(f"The preprocessed case {name} cannot be read ({error}). Preprocess again.") from error

    def _planned_shape(self, properties: dict[str, Any]) -> tuple[int, int]:
        spacing = [properties["spacing"][axis] for axis in self._axes]
        in_plane = pixel_spacing(spacing, properties["shape_before_cropping"], self.layout.scaling)
        return planned_shape(properties["shape_after_cropping_and_before_resampling"], in_plane, self._spacing)

    def _read_index(self, name: str) -> CaseIndex:
        data, _, _, properties = self._load(name)
        shape = (data.shape[1], *self._planned_shape(properties))
        scale = np.divide(shape, data.shape[1:])
        found = [
            (np.array(voxels[:_LOCATIONS]).reshape(-1, 4)[:, 1:] * scale).astype(np.int32)
            for voxels in properties["class_locations"].values()
        ]
        annotated = found.pop() if self._has_ignore_label else None
        return CaseIndex(shape, [voxels for voxels in found if len(voxels)], annotated)

    def _read_slice(self, name: str, z: int) -> tuple[np.ndarray, np.ndarray]:
        (data, labels), shape = self._open(name), self.index(name).shape[1:]
        image = resize_slices(np.array(data[:, z]), shape, "cubic")
        return image, resize_labels(np.maximum(labels[0, z], 0).astype(np.int16), shape)

    def labels(self, name: str, z: int) -> np.ndarray:
        return self._slice(name, z)[1]

    def context(self, name: str, z: int) -> list[np.ndarray]:
        """The (channels, y, x) slices that the network sees with slice z."""
        indices = neighbours(z, self.index(name).shape[0], self.layout.slice_offsets)
        return [self._slice(name, index)[0] for index in indices.tolist()]

    def whole_case(self, name: str) -> tuple[np.ndarray, dict[str, Any]]:
        data, _, _, properties = self._load(name)
        return resize_slices(data[:], self._planned_shape(properties), "cubic"), properties
