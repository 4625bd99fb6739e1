"""A mask as strokes: stretches of one value along a row.

A mask has about a hundred times fewer strokes than voxels, so one pass over it serves every class and figure.
"""

from typing import NamedTuple

import numpy as np

_VOXELS_AT_ONCE = 1 << 20


class Strokes(NamedTuple):
    """Arrays with one item for each stroke, in the order of z, y and x."""

    value: np.ndarray
    z: np.ndarray
    y: np.ndarray
    x: np.ndarray
    length: np.ndarray
    intensity: np.ndarray
    """The sum of the image's voxels under it, with a column for each channel."""

    def select(self, indices: np.ndarray) -> Strokes:
        return Strokes(*(column.take(indices, axis=0) for column in self))


def find_strokes(labels: np.ndarray, image: np.ndarray) -> Strokes:
    """Of all that is not 0 in (z, y, x). The image is (channels, z, y, x), and may have no channel."""
    slices, rows = np.nonzero(_is_marked(labels, axis=2))
    step = max(1, _VOXELS_AT_ONCE // labels.shape[2])
    starts = range(0, max(len(rows), 1), step)
    parts = [_in_rows(labels, image, slices[start : start + step], rows[start : start + step]) for start in starts]
    return Strokes(*map(np.concatenate, zip(*parts, strict=True)))


def _is_marked(labels: np.ndarray, axis: int) -> np.ndarray:
    return np.bitwise_or.reduce(labels, axis) != 0  # several times faster than `any`


def _in_rows(labels: np.ndarray, image: np.ndarray, slices: np.ndarray, rows: np.ndarray) -> Strokes:
    lines = labels[slices, rows]
    marked_columns = np.flatnonzero(_is_marked(lines, axis=0))
    left, right = (marked_columns[0], marked_columns[-1] + 1) if len(rows) else (0, 0)
    lines = lines[:, left:right]
    is_start = np.ones(lines.shape, bool)
    np.not_equal(lines[:, 1:], lines[:, :-1], out=is_start[:, 1:])
    start = np.flatnonzero(is_start)
    length = np.append(start[1:], lines.size) - start
    line, column = np.divmod(start, lines.shape[1])
    intensity = np.empty((len(start), len(image)))
    for index, channel in enumerate(image):
        intensity[:, index] = np.add.reduceat(channel[slices, rows, left:right].ravel(), start, dtype=float)
    with_background = Strokes(lines[line, column], slices[line], rows[line], left + column, length, intensity)
    return with_background.select(np.flatnonzero(with_background.value))


def first_of_pieces(strokes: Strokes, group: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Marks one stroke of each connected piece. Strokes of one `group` connect by a face, an edge or a corner."""
    # On one line, with a gap after each row, slice and group, a neighbouring row is a fixed distance away.
    row_step = shape[2] + 2
    slice_step = (shape[1] + 1) * row_step
    start = (group * (shape[0] + 1) + strokes.z) * slice_step + strokes.y * row_step + strokes.x
    order = np.argsort(start, kind="stable")
    start = start[order]
    stop = start + strokes.length[order]

    side_by_side = np.flatnonzero(stop[:-1] == start[1:])
    links = [(side_by_side, side_by_side + 1), _touching(start, stop, row_step)]
    if shape[0] > 1:
        links += [_touching(start, stop, slice_step + shift) for shift in (-row_step, 0, row_step)]
    is_first = np.empty(len(start), bool)
    is_first[order] = _roots(len(start), *map(np.concatenate, zip(*links, strict=True)))
    return is_first


def _touching(start: np.ndarray, stop: np.ndarray, distance: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs each stroke with those that it would overlap or touch if it were moved on by `distance`."""
    first = np.searchsorted(stop, start + distance, "left")
    counts = np.searchsorted(start, stop + distance, "right") - first
    own = np.repeat(np.arange(len(start)), counts)
    rank_among_partners = np.arange(len(own)) - (np.cumsum(counts) - counts)[own]
    return own, first[own] + rank_among_partners


def _roots(count: int, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Marks the first node of each connected part of a graph. Each round hangs every root under its least neighbour."""
    parent = np.arange(count)
    while len(earlier):
        np.minimum.at(parent, later, earlier)
        while ((grandparent := parent[parent]) != parent).any():
            parent = grandparent
        one, other = parent[earlier], parent[later]
        apart = one != other
        one, other = one[apart], other[apart]
        earlier, later = np.minimum(one, other), np.maximum(one, other)
    return parent == np.arange(count)
