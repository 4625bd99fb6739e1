"""Choosing the slice plane, and with it the axes in which the model sees every scan."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnunet_emf.host.plans import OWN_READER, READER_AXES
from nnunet_emf.images.geometry import Geometry, plane_first, thick_axis
from nnunet_emf.pipeline.layout import Layout
from nnunet_emf.pipeline.space import Space, is_oblique
from nnunet_emf.planners.dataset import Dataset
from nnunet_emf.planners.mirroring import has_twins
from nnunet_emf.planners.survey import Sample

_AXIAL, _SAGITTAL = 0, 2
_PLANE_NAMES = ("axial", "coronal", "sagittal")
_MOST = 0.8
_SLAB_RATIO = 4


def _natural_plane(spacing: Sequence[float], shape: Sequence[int]) -> int | None:
    """The axis across a scan's thick slices, or across a thin slab."""
    thinnest = int(np.argmin(shape))
    if shape[thinnest] == 1:
        return thinnest
    if thick_axis(spacing) is not None:
        return thick_axis(spacing)
    return thinnest if _SLAB_RATIO * shape[thinnest] <= sorted(shape)[1] else None


def choose_plane(dataset: Dataset, air: float | None) -> tuple[Space, list[Sample], str]:
    """The space, the cases measured in it, and the reason."""
    reader = dataset.plans.plans["image_reader_writer"]
    is_anatomical = READER_AXES.get(reader, "stored") != "stored"
    space = Space("anatomical" if is_anatomical else "stored")
    planes, oblique = [], 0
    for geometry, shape in dataset.grids:
        turn = space.turn_for(geometry, shape)
        plane = _natural_plane(turn.permute(geometry.voxel_spacing), turn.permute(shape))
        if plane is not None:
            planes.append(plane)
            oblique += is_oblique(geometry)

    if 2 * len(planes) < len(dataset.grids):
        plane, why = _AXIAL, "the voxels are near cubes, and that plane shows left and right"
    else:
        plane, count = Counter(planes).most_common(1)[0]
        if reader == OWN_READER and min(count, len(planes) - oblique) < _MOST * len(planes):
            space = Space("acquired")
            return space, dataset.survey(space, air), "each scan's own, as the stacks are oblique or lie differently"
        space, why = replace(space, keeps_stacks=reader == OWN_READER), "the scans were acquired in it"
    space = replace(space, transpose=plane_first(plane))
    samples = dataset.survey(space, air)
    if plane == _SAGITTAL and is_anatomical and min(each.shape[0] for each in samples) > 1 and has_twins(samples, 0):
        plane, why = _AXIAL, "a sagittal slice cannot tell a left structure from a right one"
        space = Space("anatomical")
        samples = dataset.survey(space, air)
    name = _PLANE_NAMES[plane] if is_anatomical else f"across the stored {'zyx'[plane]} axis"
    return space, samples, f"{name}, as {why}"


def usual_direction(geometries: Sequence[Geometry], reader: str) -> tuple[int, ...]:
    """ITK's direction of most files that lie along the scanner's axes."""
    directions = Counter({Layout().usual_direction: 0})
    for geometry in geometries if reader == OWN_READER else ():
        rounded = np.rint(geometry.axes).astype(int)
        if np.abs(rounded).sum() == 3 and round(abs(np.linalg.det(rounded))) == 1:
            directions[tuple(rounded.ravel().tolist())] += 1
    return directions.most_common(1)[0][0]
