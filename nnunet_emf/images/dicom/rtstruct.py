"""Reading RTSTRUCT: contours, filled on the image's slices."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset

from nnunet_emf.errors import UserError
from nnunet_emf.images.dicom.planes import text
from nnunet_emf.images.dicom.stacks import grouped
from nnunet_emf.images.placing import Segment, outside_error
from nnunet_emf.images.volumes import Volume

_ROUNDING = 0.02  # in pixels: how far a point may lie from where it was meant to


def _inside(starts: np.ndarray, ends: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixel centres with an odd number of edges to their left. Points are (row, column)."""
    first, last = np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0)).clip(0, shape[0]).astype(int)
    counts = last - first
    edges = np.repeat(np.arange(len(starts)), counts)
    rows = first[edges] + np.arange(len(edges)) - np.repeat(counts.cumsum() - counts, counts)
    start, move = starts[edges], (ends - starts)[edges]
    columns = start[:, 1] + (rows - start[:, 0]) * move[:, 1] / move[:, 0]
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, np.ceil(columns).clip(0, shape[1]).astype(int)), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def _fill(contours: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """A contour within another is a hole. Many tools draw through the outermost pixels' centres, so these count."""
    starts = np.concatenate(contours)
    ends = np.concatenate([np.roll(contour, -1, axis=0) for contour in contours])
    filled = np.zeros(shape, bool)
    for nudge in _ROUNDING * np.array([(1, 2), (-1, -2), (2, -1), (-2, 1)]) / 2:
        filled |= _inside(starts + nudge, ends + nudge, shape)
    centres = np.rint(starts).astype(int)
    is_centre = ((np.abs(starts - centres) < _ROUNDING) & (centres >= 0) & (centres < shape)).all(axis=1)
    filled[tuple(centres[is_centre].T)] = True
    return filled


def _draw(contours: Sequence[np.ndarray], shape: tuple[int, ...], path: Path) -> np.ndarray:
    """From contours whose points are (z, y, x) indices."""
    mask = np.zeros(shape, bool)
    if not contours:
        return mask
    depths = np.max([np.ptp(contour, axis=0) for contour in contours], axis=0)
    axis = 0 if depths[0] < 0.5 else int(depths.argmin())
    if depths[axis] >= 0.5:
        raise UserError(f"{path}: its contours do not lie in the slices of its image; was it drawn on another scan?")
    slices = np.moveaxis(mask, axis, 0)
    for near in grouped(contours, lambda contour: round(contour[:, axis].mean())):
        heights = np.array([contour[:, axis].mean() for contour in near])
        index = round(heights[0])
        if not 0 <= index < len(slices):
            raise outside_error(path)
        # Contours may have been drawn on thinner slices, and those of two planes must not cancel each other.
        nearest = heights[np.abs(heights - index).argmin()]
        outlines = [np.delete(each, axis, 1) for each, z in zip(near, heights, strict=True) if abs(z - nearest) < 0.05]
        points = np.concatenate(outlines)
        if (points.max(axis=0) < -1).any() or (points.min(axis=0) > slices.shape[1:]).any():
            raise outside_error(path)
        slices[index] = _fill(outlines, slices.shape[1:])
    return mask


def _points(contour: Dataset) -> np.ndarray:
    # pydicom would make an object of each number, which takes most of the time.
    value = contour.get_item("ContourData").value
    return np.array(value.strip(b" \0").split(b"\\") if isinstance(value, bytes) else value, float).reshape(-1, 3)


def read_rtstruct(dataset: Dataset, path: Path, image: Volume) -> Iterator[Segment]:
    drawn = {roi.ReferencedROINumber: roi.get("ContourSequence") or [] for roi in dataset.get("ROIContourSequence", [])}
    for roi in dataset.StructureSetROISequence:
        contours = drawn.get(roi.ROINumber, [])
        closed = [each for each in contours if text(each, "ContourGeometricType").startswith("CLOSED")]
        if contours and not closed:  # a marker or a line, which has no inside
            continue
        indices = [image.geometry.indices_of(_points(contour))[:, ::-1] for contour in closed]
        mask = _draw(indices, image.voxels.shape[1:], path)
        yield Segment(text(roi, "ROIName") or f"structure {roi.ROINumber}", None, mask)
