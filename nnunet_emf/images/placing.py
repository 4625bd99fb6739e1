"""Putting a part of a mask, which has a grid of its own, on its image's grid."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.images.geometry import Geometry


class Segment(NamedTuple):
    name: str
    value: int | None
    """Its label value, where the file is a label map."""
    mask: np.ndarray
    """Boolean, of shape (z, y, x), on the image's grid."""


def outside_error(path: Path) -> UserError:
    return UserError(f"{path}: marks voxels outside its image; was it drawn on another scan?")


def paint(
    mask: np.ndarray, grid: Geometry, part: np.ndarray, origin: np.ndarray, steps: np.ndarray, path: Path
) -> None:
    """Adds `part` to `mask`, which lies on `grid`. Both are (z, y, x), but `part` may be cropped, turned or flipped.

    `origin` and `steps` are the part's own, as those of a Geometry.
    """
    if not part.any():
        return
    start = grid.indices_of(origin[None])[0]
    moves = np.linalg.inv(grid.steps) @ steps
    if len(part) == 1:  # A single slice's thickness is no part of its place.
        moves[:, 2] = np.cross(*np.rint(moves[:, :2]).T)
    turn, corner = np.rint(moves).astype(int), np.rint(start).astype(int)
    drift = np.abs(start - corner) + np.abs(moves - turn) @ (np.array(part.shape[::-1]) - 1)
    if not np.array_equal(turn @ turn.T, np.eye(3)) or drift.max() > 0.45:
        raise UserError(f"{path}: does not lie on its image's grid: spacing, origin or direction differ")

    part, signs = part.T.transpose(np.abs(turn).argmax(axis=1)), turn.sum(axis=1)
    part = np.flip(part, tuple(np.flatnonzero(signs < 0)))
    corner -= (signs < 0) * (np.array(part.shape) - 1)
    low, high = corner.clip(0, mask.T.shape), (corner + part.shape).clip(0, mask.T.shape)
    inside = part[tuple(map(slice, (low - corner).clip(0), (high - corner).clip(0), strict=True))]
    if inside.size < part.size and np.count_nonzero(inside) < np.count_nonzero(part):
        raise outside_error(path)
    mask.T[tuple(map(slice, low, high, strict=True))] |= inside
