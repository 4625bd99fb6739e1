"""The box of a scan that is worth segmenting."""

import numpy as np

Box = tuple[slice, ...]

_AIR_MARGIN = 3


def content_box(voxels: np.ndarray, air: float | None) -> Box:
    """The (z, y, x) box around all that is not zero in (channels, z, y, x), less what is only at or below `air`."""
    box = _nonzero_box(voxels)
    if air is None:
        return box
    inner = voxels[0][box]
    peaks = inner.max(axis=0)
    profiles = (inner.max(axis=(1, 2)), peaks.max(axis=1), peaks.max(axis=0))
    if not (peaks > air).any():
        return box
    tight = []
    for side, profile in zip(box, profiles, strict=True):
        body = side.start + np.flatnonzero(profile > air)
        start = max(side.start, int(body[0]) - _AIR_MARGIN)
        stop = min(side.stop, int(body[-1]) + 1 + _AIR_MARGIN)
        tight.append(slice(start, stop))
    return tuple(tight)


def _nonzero_box(voxels: np.ndarray) -> Box:
    """Searches inwards from each face, as most images end the search at their first plane."""
    box = []
    for axis in (1, 2, 3):
        planes = np.moveaxis(voxels, axis, 0)
        start = next(index for index, plane in enumerate(planes) if plane.any())
        from_end = next(index for index, plane in enumerate(planes[::-1]) if plane.any())
        box.append(slice(start, len(planes) - from_end))
    return tuple(box)
