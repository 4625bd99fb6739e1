"""Each class's size, pieces and intensity in a mask."""

from typing import NamedTuple

import numpy as np

from nnunet_emf.images.geometry import Geometry
from nnunet_emf.images.volumes import Volume
from nnunet_emf.measures.classes import ClassValues
from nnunet_emf.measures.strokes import Strokes, find_strokes, first_of_pieces


class Measurement(NamedTuple):
    """One class in one mask, or in one frame of a cine."""

    name: str
    values: list[int]
    frame: int | None
    """From 1, in a cine."""
    voxels: int
    volume_ml: float | None
    area_mm2: float | None
    """In place of the volume, for a single slice. A picture has neither."""
    pieces: int
    touches_edge: bool
    mean_intensities: list[float]
    """One for each channel; none without an image, or where the class is absent."""
    slice_voxels: list[int]
    """In a cine, the voxels in each slice."""


def measure_structures(
    mask: Volume, classes: ClassValues, image: np.ndarray | None = None, unnamed: bool = False
) -> list[Measurement]:
    """Frame by frame. `image` has the voxels of a Volume. With `unnamed`, values of no class are measured too."""
    is_cine = len(mask.voxels) > 1
    if image is None:
        images = np.empty((len(mask.voxels), 0, *mask.voxels.shape[1:]))
    else:
        images = image[:, None] if is_cine else image[None]
    frames = [find_strokes(labels, channels) for labels, channels in zip(mask.voxels, images, strict=True)]
    if unnamed:
        found = set(np.concatenate([strokes.value for strokes in frames]).tolist())
        others = sorted(found.difference(*classes.values()))
        classes = {**classes, **{f"label {value}": [value] for value in others}}
    if not classes:
        return []
    return [
        measurement
        for number, strokes in enumerate(frames, 1)
        for measurement in _measure_frame(strokes, classes, mask, number if is_cine else None)
    ]


def _measure_frame(strokes: Strokes, classes: ClassValues, mask: Volume, frame: int | None) -> list[Measurement]:
    shape, geometry = mask.voxels.shape[1:], mask.geometry
    strokes, owner = _by_class(strokes, classes)

    def total(weights: np.ndarray) -> list[float]:
        return np.bincount(owner, weights, len(classes)).tolist()

    voxels = total(strokes.length)
    stacked = total(strokes.length * _thicknesses(geometry, shape[0])[strokes.z])
    pieces = total(first_of_pieces(strokes, owner, shape))
    at_edge = total(_at_edge(strokes, shape))
    sums = [total(channel) for channel in strokes.intensity.T]
    by_slice = np.bincount(owner * shape[0] + strokes.z, strokes.length, len(classes) * shape[0]).astype(int)
    pixel_mm2 = float(geometry.spacing[0] * geometry.spacing[1])
    has_size = geometry.source_unit != "pixel"
    return [
        Measurement(
            name=name,
            values=list(values),
            frame=frame,
            voxels=int(voxels[index]),
            volume_ml=stacked[index] * pixel_mm2 / 1000 if has_size and shape[0] > 1 else None,
            area_mm2=voxels[index] * pixel_mm2 if has_size and shape[0] == 1 else None,
            pieces=int(pieces[index]),
            touches_edge=at_edge[index] > 0,
            mean_intensities=[channel[index] / voxels[index] for channel in sums if voxels[index]],
            slice_voxels=by_slice.reshape(-1, shape[0])[index].tolist() if frame else [],
        )
        for index, (name, values) in enumerate(classes.items())
    ]


def _by_class(strokes: Strokes, classes: ClassValues) -> tuple[Strokes, np.ndarray]:
    """The strokes of each class in turn, and the index of each one's class. Regions may both own a stroke."""
    order = np.argsort(strokes.value, kind="stable")
    values = [value for members in classes.values() for value in set(members)]
    owners = [index for index, members in enumerate(classes.values()) for _ in set(members)]
    starts = np.searchsorted(strokes.value[order], values, "left")
    stops = np.searchsorted(strokes.value[order], values, "right")
    chosen = np.concatenate([order[start:stop] for start, stop in zip(starts, stops, strict=True)])
    return strokes.select(chosen), np.repeat(owners, stops - starts)


def _thicknesses(geometry: Geometry, depth: int) -> np.ndarray:
    """Where the gaps are uneven, a slice reaches halfway to each of its neighbours."""
    if geometry.slice_origins:
        return np.abs(np.gradient(np.array(geometry.slice_origins) @ geometry.axes[:, 2]))
    return np.full(depth, geometry.voxel_spacing[0])


def _at_edge(strokes: Strokes, shape: tuple[int, ...]) -> np.ndarray:
    depth, height, width = shape
    touches = (strokes.x == 0) | (strokes.x + strokes.length == width)
    touches |= (strokes.y == 0) | (strokes.y == height - 1)
    if depth > 1:
        touches |= (strokes.z == 0) | (strokes.z == depth - 1)
    return touches
