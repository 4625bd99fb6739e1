"""Choosing the grid that the network works on: as fine as the objects need, and as the cost budget allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnunet_emf.pipeline.layout import Scaling
from nnunet_emf.planners.mirroring import is_posed
from nnunet_emf.planners.survey import Sample, class_thicknesses, most_pieces

_MAX_SUBJECTS = 3
_MIN_PICTURE_SIDE = 192
_MIN_POSED_SIDE = 256
_PICTURE_THICKNESS = 16  # pixels across the thinnest class of a scaled picture
_LEAST_THICKNESS = 3  # pixels across the typical class, which no budget takes away
_COARSENING_STEP = 1.02


@dataclass(frozen=True)
class Resolution:
    scaling: Scaling
    spacing: list[float]
    """Within a slice."""
    slice_spacing: float
    sizes: np.ndarray
    """Each sample's (z, y, x) on this grid."""
    units: np.ndarray
    """A pixel of this grid, in each sample's own unit."""
    reason: str


def round_up(size: float, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


def for_pictures(samples: Sequence[Sample], budget: float) -> Resolution:
    shapes = np.array([sample.box_shape for sample in samples])
    if most_pieces(samples) > _MAX_SUBJECTS:
        return Resolution("spacing", [1.0, 1.0], 1, shapes, np.ones(len(samples)), "the pictures' own pixels")
    long_sides = np.array([max(sample.shape) for sample in samples])
    thinnest = class_thicknesses(samples, long_sides).min()
    # A posed subject is easy to find, so its time is better spent on the outline.
    least = _MIN_POSED_SIDE if is_posed(samples) else _MIN_PICTURE_SIDE
    wanted = round_up(max(least, _PICTURE_THICKNESS / thinnest), 32)
    side = min(wanted, int(np.median(long_sides)), round_up(math.sqrt(budget), 32))
    sizes = shapes * (side / long_sides[:, None])
    sizes[:, 0] = 1
    reason = f"pictures show one subject, so each is scaled to {side} pixels on its long side"
    return Resolution("long side", [1 / side] * 2, 1, sizes, long_sides / side, reason)


def for_volumes(samples: Sequence[Sample], budget: float, given_spacing: Sequence[float] | None) -> Resolution:
    """`budget` is the voxels of a typical scan. The finest axes give way first."""
    spacings = np.array([sample.spacing for sample in samples])
    lengths = spacings * [sample.box_shape for sample in samples]
    # Thinner slices are merged, so the slice spacing is that of the finer scans.
    spacing = np.array([np.quantile(spacings[:, 0], 0.25), *np.median(spacings[:, 1:], axis=0)])

    def sizes_at(grid: np.ndarray) -> np.ndarray:
        sizes = lengths / grid
        sizes[:, 0] = lengths[:, 0] / np.maximum(spacings[:, 0], grid[0])
        return sizes

    reason = "the scans' typical spacing"
    thicknesses = class_thicknesses(samples, np.ones(len(samples)))
    coarsest = np.median(thicknesses) / _LEAST_THICKNESS if len(thicknesses) else 0
    if given_spacing:
        spacing[1:], reason = given_spacing, "as the plans give it"
    else:
        while np.median(sizes_at(spacing).prod(axis=1)) > budget and spacing.min() * _COARSENING_STEP < coarsest:
            spacing = np.maximum(spacing, spacing.min() * _COARSENING_STEP)
            reason = f"coarser than the scans, towards a budget of {budget / 1e6:g} M voxels a scan"
    shown = " x ".join(f"{step:.3g}" for step in spacing[:0:-1])
    units = np.full(len(samples), spacing[1:].max())
    return Resolution("spacing", spacing[1:].tolist(), spacing[0], sizes_at(spacing), units, f"{shown} mm, {reason}")
