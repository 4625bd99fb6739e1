"""Sorting the planes of one series into stacks of slices and frames."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from hashlib import blake2b
from pathlib import Path

import numpy as np

from nnunet_emf.images.dicom.planes import Plane, read_dataset
from nnunet_emf.images.geometry import Geometry

Stack = list[list[Plane]]
"""For each slice in order, its frames in order."""
LeftOut = dict[Path, str]

_SAME_PLACE_MM = 0.01
_SAME_COSINE = 0.002
_MAX_STRAYS = 3  # a localiser has up to three planes


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def are_parallel(first: Plane, second: Plane) -> bool:
    """Whether two planes have the same size, pixel spacing and orientation, within rounding."""
    pairs = zip((*first.orientation, *first.spacing[:2]), (*second.orientation, *second.spacing[:2]), strict=True)
    return first.shape == second.shape and all(abs(one - other) < _SAME_COSINE for one, other in pairs)


def parallel_groups[Item](items: Iterable[Item], plane_of: Callable[[Item], Plane]) -> list[list[Item]]:
    """The largest group comes first."""
    groups: list[list[Item]] = []
    for item in items:
        group = next((each for each in groups if are_parallel(plane_of(each[0]), plane_of(item))), None)
        if group is None:
            groups.append([item])
        else:
            group.append(item)
    return sorted(groups, key=len, reverse=True)


def heights(planes: Sequence[Plane]) -> np.ndarray:
    """How far parallel planes lie along their normal."""
    return np.array([plane.position or (0, 0, 0) for plane in planes]) @ planes[0].axes[:, 2]


def by_slice(planes: Sequence[Plane]) -> Stack:
    """Planes that are parallel, in the order of their normal and then of time."""
    along = heights(planes)
    order = np.argsort(along, kind="stable")
    starts = np.flatnonzero(np.diff(along[order]) > _SAME_PLACE_MM) + 1
    return [
        sorted((planes[index] for index in indices), key=lambda plane: plane.order_in_time)
        for indices in np.split(order, starts)
    ]


def is_complete(stack: Stack) -> bool:
    return len({len(frames) for frames in stack}) == 1


def _without_repeats(stack: Stack, key: Callable[[Plane], Hashable]) -> Stack:
    """Of the planes at one place and phase, one for each value of `key`."""
    return [
        [
            same[0]
            for at_once in grouped(frames, lambda plane: plane.phase)
            for same in (grouped(at_once, key) if len(at_once) > 1 else [at_once])
        ]
        for frames in stack
    ]


def _without_copies(stack: Stack) -> Stack:
    """A copy may have been given a new identifier, so the pixels decide."""
    digests: dict[Path, Hashable] = {}

    def content(plane: Plane) -> Hashable:
        if plane.file not in digests:
            digests[plane.file] = blake2b(read_dataset(plane.file).get("PixelData") or b"").digest()
        return plane.frame, digests[plane.file]

    distinct = _without_repeats(stack, content)
    # Blank slices are alike in every frame, and are no copies.
    return distinct if is_complete(distinct) or not is_complete(stack) else stack


def _split_sequences(planes: list[Plane]) -> list[Stack]:
    stack = by_slice(planes)
    if all(len(frames) == 1 for frames in stack):
        return [stack]
    contrasts = grouped(planes, lambda plane: plane.contrast)
    if len(contrasts) > 1:
        return [each for contrast in contrasts for each in _split_sequences(contrast)]
    stack = _without_copies(stack)
    if is_complete(stack):
        return [stack]
    repeated = sum(len(frames) > 1 for frames in stack)
    if repeated <= max(1, len(stack) // 10) and repeated < len(stack) / 2:
        return [[frames[:1] for frames in stack]]
    distinct = [plane for frames in stack for plane in frames]
    acquisitions = [by_slice(each) for each in grouped(distinct, lambda plane: plane.acquisition)]
    is_phases = len(acquisitions) <= _MAX_STRAYS and all(len(frames) == 1 for each in acquisitions for frames in each)
    return acquisitions if is_phases else [stack]


def sort_series(planes: Sequence[Plane], left_out: LeftOut) -> list[Stack]:
    """The scans in one series. Files that belong to none are added to `left_out`."""
    placed = [plane for plane in planes if plane.position]
    if not placed:
        return [[frames] for frames in grouped(planes, lambda plane: plane.file)]
    main, *others = parallel_groups([plane for plane in placed if not plane.is_localiser] or placed, lambda p: p)
    groups = [main, *(group for group in others if len(group) > _MAX_STRAYS or len(group) == len(main))]
    stacks = [stack for group in groups for stack in _split_sequences(group)]

    stacked = {plane.file for group in groups for plane in group}
    used = {plane.file for stack in stacks for frames in stack for plane in frames}
    for plane in planes:
        if plane.file not in stacked:
            left_out[plane.file] = "is a localiser, or lies in another plane than the rest of its series"
        elif plane.file not in used:
            left_out[plane.file] = "is a duplicate: another file holds the same slice"
    return stacks


def geometry_of(stack: Stack) -> Geometry:
    """The even, square grid from the first slice to the last, with the slices' true origins where they are off it."""
    first = stack[0][0]
    axes = first.axes
    origins = np.array([frames[0].position or (0, 0, 0) for frames in stack], float)
    gap = (origins[-1] - origins[0]) @ axes[:, 2] / (len(stack) - 1) if len(stack) > 1 else first.spacing[2]
    spacing = (*first.spacing[:2], float(gap))
    even = origins[0] + np.outer(np.arange(len(stack)) * gap, axes[:, 2])
    is_regular = np.abs((origins - even) @ axes / spacing).max() < 0.05
    dimensions = 4 if len(stack[0]) > 1 else 3
    direction = np.eye(dimensions)
    direction[:3, :3] = axes
    return Geometry(
        spacing=(*spacing, 1.0)[:dimensions],
        origin=(*origins[0].tolist(), 0.0)[:dimensions],
        direction=tuple(direction.ravel().tolist()),
        slice_origins=() if is_regular else tuple(map(tuple, origins.tolist())),
    )
