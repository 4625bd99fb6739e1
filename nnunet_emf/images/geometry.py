"""Where a volume's voxels lie, and the one axis order in which the networks see them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0])
MILLIMETRES_PER_UNIT = {
    **dict.fromkeys(("m", "meter", "metre"), 1e3),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(
        ("um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "micron", "micrometer", "micrometre"), 1e-3
    ),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-6),
    **dict.fromkeys(("in", "inch", "inche"), 25.4),
    "mm": 1.0,
}

# Saved models rely on this value and on the rule of `AxisOrder.of`.
THICK_SLICE_RATIO = 1.75


@dataclass(frozen=True)
class Geometry:
    """ITK's description of a grid of 2, 3 or 4 dimensions: x first, LPS, millimetres."""

    spacing: tuple[float, ...]
    origin: tuple[float, ...]
    direction: tuple[float, ...]
    nifti_header: bytes | None = None
    """The source's own header. ITK and nibabel can read one header differently; a copy overlays in both."""
    slice_origins: tuple[tuple[float, ...], ...] = ()
    """Where each slice truly starts, if they are tilted or unevenly spaced. The fields above are the nearest grid."""
    source_unit: str = "mm"
    """The unit of an NRRD or MHA source. Viewers ignore units, so a mask overlays only if it has the same one."""

    def _matrix(self) -> np.ndarray:
        return np.reshape(self.direction, (len(self.spacing),) * 2)

    @property
    def axes(self) -> np.ndarray:
        """Unit vectors of x, y and z, as the columns of a 3x3 matrix."""
        axes, n = np.eye(3), min(len(self.spacing), 3)
        axes[:n, :n] = self._matrix()[:n, :n]
        return axes

    @property
    def voxel_spacing(self) -> tuple[float, ...]:
        """Spacing in array order (z, y, x). A 2D image is one slice, 999 pixels thick, as in nnU-Net."""
        return (*self.spacing, 999 * max(self.spacing))[2::-1]

    @property
    def affine(self) -> np.ndarray:
        """From voxel index to RAS millimetres, as NIfTI has it."""
        affine = np.eye(4)
        affine[:3, :3] = LPS_TO_RAS @ self.axes * (*self.spacing, 1.0)[:3]
        affine[:3, 3] = LPS_TO_RAS @ (*self.origin, 0.0)[:3]
        return affine

    def spatial(self) -> Geometry:
        """Without a fourth axis."""
        direction = tuple(self._matrix()[:3, :3].ravel().tolist())
        return replace(self, spacing=self.spacing[:3], origin=self.origin[:3], direction=direction)

    @property
    def steps(self) -> np.ndarray:
        """The moves from a voxel to the next along x, y and z, as the columns of a 3x3 matrix."""
        return self.axes * (*self.spacing, 1.0)[:3]

    def indices_of(self, points: np.ndarray) -> np.ndarray:
        """From rows of LPS millimetres to rows of fractional (x, y, z) indices, on the true slices."""
        to_index = np.linalg.inv(self.steps).T
        origin = (*self.origin, 0.0)[:3]
        indices = (points - origin) @ to_index
        if self.slice_origins:
            starts = (np.array(self.slice_origins) - origin) @ to_index
            beyond = indices[:, 2] - indices[:, 2].clip(starts[0, 2], starts[-1, 2])
            slices = np.interp(indices[:, 2], starts[:, 2], np.arange(len(starts)))
            indices[:, :2] -= starts[np.rint(slices).astype(int), :2]
            indices[:, 2] = slices + beyond
        return indices

    def slice_origin(self, index: int) -> np.ndarray:
        """The true place of a slice's first voxel."""
        if self.slice_origins:
            return np.array(self.slice_origins[index])
        return (*self.origin, 0.0)[:3] + index * self.steps[:, 2]


PICTURE = Geometry((1.0, 1.0), (0.0, 0.0), (1.0, 0.0, 0.0, 1.0), source_unit="pixel")


def thick_axis(spacing: Sequence[float]) -> int | None:
    """The one of three axes that is much coarser than the others."""
    coarsest = int(np.argmax(spacing))
    return coarsest if spacing[coarsest] > THICK_SLICE_RATIO * sorted(spacing)[1] else None


def plane_first(axis: int) -> tuple[int, ...]:
    """The transposition that slices a volume across `axis`."""
    return (axis, *(other for other in range(3) if other != axis))


@dataclass(frozen=True)
class AxisOrder:
    """A lossless turn of the last three axes of an array: a transposition, then flips."""

    order: tuple[int, ...] = (0, 1, 2)
    flips: tuple[bool, ...] = (False, False, False)

    @classmethod
    def nearest_ras(cls, geometry: Geometry) -> AxisOrder:
        """Turns a scan so that z runs up, y forwards and x to the patient's right, as nearly as its axes allow."""
        if len(geometry.spacing) == 2:
            return cls()
        cosines = (LPS_TO_RAS @ geometry.axes)[::-1, ::-1]  # rows S, A, R; columns z, y, x
        # A slight skew settles scans at exactly 45 degrees by their direction, never by how they are stored.
        closeness = np.abs(np.array([[1, 1e-4, 2e-4], [0, 1, 4e-4], [0, 0, 1]]) @ cosines)
        nearest = max(permutations(range(3)), key=lambda axes: closeness[range(3), axes].sum())
        return cls(nearest, tuple(bool(cosines[row, axis] < 0) for row, axis in enumerate(nearest)))

    @classmethod
    def of(cls, geometry: Geometry) -> AxisOrder:
        """The nearest RAS order, but with thick slices kept whole: their axis comes first."""
        nearest = cls.nearest_ras(geometry)
        return nearest.then(plane_first(thick_axis(nearest.permute(geometry.voxel_spacing)) or 0))

    def then(self, order: Sequence[int]) -> AxisOrder:
        """This turn, followed by a transposition."""
        return AxisOrder(tuple(self.order[axis] for axis in order), tuple(self.flips[axis] for axis in order))

    def _flip(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array, tuple(axis - 3 for axis, flip in enumerate(self.flips) if flip))

    def apply(self, stored: np.ndarray) -> np.ndarray:
        return self._flip(np.moveaxis(stored, [axis - 3 for axis in self.order], (-3, -2, -1)))

    def undo(self, turned: np.ndarray) -> np.ndarray:
        return np.moveaxis(self._flip(turned), (-3, -2, -1), [axis - 3 for axis in self.order])

    def permute[Value](self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(values[axis] for axis in self.order)
