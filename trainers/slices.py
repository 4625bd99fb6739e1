"""Preprocessed cases as slices, with the recently used ones kept in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from nnunet_emf.errors import UserError, some_of
from nnunet_emf.host.properties import placement_of
from nnunet_emf.pipeline.context import context_of
from nnunet_emf.pipeline.spec import ModelSpec
from nnunet_emf.trainers.targets import Targets

if TYPE_CHECKING:
    from nnunet_emf.host.stored_cases import LazyArray, StoredCases

_CACHE_BYTES = 2 << 30
_LOCATIONS = 200


@dataclass(frozen=True)
class CaseIndex:
    shape: tuple[int, ...]
    offsets: list[float]
    objects: list[np.ndarray]
    """For each class in the case, some of its voxels as (z, y, x)."""
    annotated: np.ndarray | None
    """The same for voxels that are not ignored, in a data set with an ignore label."""


class SliceStore:
    def __init__(self, cases: StoredCases, spec: ModelSpec, transpose: Sequence[int], targets: Targets):
        self.names = cases.names
        self._cases, self._spec, self._transpose, self._ignore = cases, spec, transpose, targets.ignore
        slice_pixels = max(math.prod(cases.open(name)[0].shape[2:]) for name in self.names[:32])
        self._slice = lru_cache(max(16, _CACHE_BYTES // (slice_pixels * (4 * spec.channels + 2))))(self._read_slice)
        self._open = lru_cache(256)(self._open_case)
        self.index = lru_cache(None)(self._read_index)

    def check_has_objects(self) -> None:
        if not any(self.index(name).objects for name in self.names):
            raise UserError(
                f"The masks of all this fold's training cases are empty ({some_of(self.names)}), so it has nothing "
                "to learn. Label more patients, or train fold `all`."
            )

    def _open_case(self, name: str) -> tuple[LazyArray, LazyArray]:
        return self._cases.open(name)[:2]

    def _read_index(self, name: str) -> CaseIndex:
        _, stored, properties = self._cases.open(name)
        labels = stored[0]
        flat, rng = labels.ravel(), np.random.default_rng(0)

        def some_of(voxels: np.ndarray) -> np.ndarray:
            return np.column_stack(np.unravel_index(rng.choice(voxels, min(len(voxels), _LOCATIONS)), labels.shape))

        foreground = np.flatnonzero((flat > 0) & (flat != self._ignore) if self._ignore else flat > 0)
        by_label = foreground[np.argsort(flat[foreground], kind="stable")]
        classes = np.split(by_label, np.flatnonzero(np.diff(flat[by_label])) + 1)
        objects = [some_of(voxels) for voxels in classes if len(voxels)]
        annotated = some_of(np.flatnonzero(flat != self._ignore)) if self._ignore else None
        offsets = placement_of(properties, labels.shape, self._transpose).offsets(self._spec)
        return CaseIndex(labels.shape, offsets, objects, annotated)

    def _read_slice(self, name: str, z: int) -> tuple[np.ndarray, np.ndarray]:
        image, labels = self._open(name)
        return np.array(image[:, z]), np.maximum(labels[0, z], 0)  # nnU-Net marks blank background as -1

    def _image(self, name: str, z: int) -> np.ndarray:
        return self._slice(name, z)[0]

    def labels(self, name: str, z: int) -> np.ndarray:
        return self._slice(name, z)[1]

    def context(self, name: str, z: int) -> list[np.ndarray]:
        """The (channels, y, x) slices that the network sees with slice z."""
        case = self.index(name)
        return context_of(partial(self._image, name), case.shape[0], z, case.offsets)
