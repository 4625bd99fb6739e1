"""The space that a model has learnt in, and how a scan is turned into it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.images.geometry import MILLIMETRES_PER_UNIT, AxisOrder, Geometry, thick_axis

Axes = Literal["stored", "acquired", "anatomical"]

_OBLIQUE_COSINE = math.cos(math.radians(20))
_CLEARLY_CLOSER = 0.2
_MAX_SCALE_ERROR = 4


@dataclass(frozen=True)
class Space:
    """Triples are in the model's own axis order: across slices, down and along a slice."""

    axes: Axes = "stored"
    """Scans are taken as stored, or in the nearest RAS order: always, or with the axis of thick slices first."""
    transpose: tuple[int, ...] = (0, 1, 2)
    """Follows that turn, and so sets the slice plane."""
    keeps_stacks: bool = False
    """An anatomical model of thick slices: a stack like its own keeps the plane that it was acquired in."""
    slice_spacing: float | None = None
    """The distance that a slice offset of 1 stands for. None takes slices as they come."""
    tolerance: float = 1.25
    """Slices within this factor of `slice_spacing` are taken as they come."""
    scan_spacing: tuple[float, ...] | None = None
    scan_size: tuple[float, ...] | None = None
    """A typical training scan's spacing and size, in millimetres. The last two axes may stand alone."""

    def turn_for(self, geometry: Geometry, shape: Sequence[int]) -> AxisOrder:
        """From a scan's stored axes to the model's. `shape` is the stored (z, y, x)."""
        if self.axes == "stored":
            return AxisOrder(self.transpose)
        acquired = AxisOrder.of(geometry)
        if self.axes == "acquired":
            return acquired.then(self.transpose)
        anatomical = AxisOrder.nearest_ras(geometry).then(self.transpose)
        if not self.keeps_stacks or thick_axis(geometry.voxel_spacing) in (None, anatomical.order[0]):
            return anatomical
        size = tuple(np.multiply(shape, geometry.voxel_spacing))
        gain = self._size_mismatch(anatomical.permute(size)) - self._size_mismatch(acquired.permute(size))
        return acquired if is_oblique(geometry) or gain > _CLEARLY_CLOSER else anatomical

    def spacing_of(self, geometry: Geometry) -> tuple[float, ...]:
        """nnU-Net's own readers, which take scans as stored, also ignore the unit of an NRRD or MHA header."""
        unit = MILLIMETRES_PER_UNIT.get(geometry.source_unit, 1) if self.axes == "stored" else 1
        return tuple(step / unit for step in geometry.voxel_spacing)

    def _size_mismatch(self, size: Sequence[float]) -> float:
        if self.scan_size is None:
            return 0
        return float(np.abs(np.log(np.divide(size[-len(self.scan_size) :], self.scan_size))).sum())

    def slice_step(self, slice_spacing: float) -> float:
        """How many of a scan's slices lie between two of the model's."""
        if self.slice_spacing is None:
            return 1
        step = self.slice_spacing / slice_spacing
        return 1 if 1 / self.tolerance <= step <= self.tolerance else step

    def check_scale(self, shape: Sequence[int], spacing: Sequence[float], name: object) -> None:
        """A wrong unit puts spacing and size off alike. A wider view or finer voxels put just one of them off."""
        if self.scan_size is None or self.scan_spacing is None:
            return
        size = np.multiply(shape, spacing)[-len(self.scan_size) :]
        size_ratio = max(size[-2:]) / max(self.scan_size[-2:])
        spacing_ratio = min(spacing[-2:]) / min(self.scan_spacing[-2:])
        too_large = min(size_ratio, spacing_ratio) > _MAX_SCALE_ERROR
        too_small = max(size_ratio, spacing_ratio) < 1 / _MAX_SCALE_ERROR
        if too_large or too_small:
            raise UserError(
                f"{name}: measures {size_in_words(size)} mm, but the model's training scans measure about "
                f"{size_in_words(self.scan_size)} mm. Check the spacing in its header: is it in mm?"
            )


def is_oblique(geometry: Geometry) -> bool:
    """Whether the acquired slices lie far from the axial, coronal and sagittal planes."""
    normal = geometry.axes[:, 2 - AxisOrder.of(geometry).order[0]]
    return bool(np.abs(normal).max() < _OBLIQUE_COSINE)


def size_in_words(size: Sequence[float] | np.ndarray) -> str:
    return " x ".join(f"{side:,.0f}" if side >= 10 else f"{side:.2g}" for side in size[::-1])
