"""What the labels look like, which nnU-Net's fingerprint does not record."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

_SLICES = 7


@dataclass(frozen=True)
class Structure:
    """One class in one case. Lengths are in the units of the spacing, and triples in the model's axis order."""

    volume: float
    centre: np.ndarray
    """As a share of the image's side, from -0.5 to 0.5."""
    thickness: float
    """Twice the area over the outline within a slice: a band's width, or a disc's radius."""
    pieces: float
    """Separate parts in a typical slice."""
    bare_share: float
    """How much of the outline lies on the background, and not on another class."""


@dataclass(frozen=True)
class Sample:
    """One training case."""

    shape: tuple[int, ...]
    box_shape: tuple[int, ...]
    spacing: tuple[float, ...]
    structures: dict[int, Structure]


def spread[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Up to `count` items, evenly spaced."""
    indices = np.linspace(0, len(items) - 1, min(count, len(items))).astype(int)
    return [items[index] for index in indices]


def _measure_slice(plane: np.ndarray, label: int, spacing: Sequence[float]) -> tuple[float, float, float]:
    """The thickness, pieces and bare share of a label in a slice that has a margin around it."""
    mask = plane == label
    outline = bare = 0.0
    for axis in (0, 1):
        edges = np.diff(mask, axis=axis)
        background_edges = np.diff(plane == 0, axis=axis)
        outline += np.count_nonzero(edges) * spacing[1 - axis]
        bare += np.count_nonzero(edges & background_edges) * spacing[1 - axis]
    area = np.count_nonzero(mask) * spacing[0] * spacing[1]
    return 2 * area / outline, ndimage.label(mask, np.ones((3, 3)))[1], bare / outline


def measure_case(labels: np.ndarray, spacing: Sequence[float], box_shape: Sequence[int]) -> Sample:
    """`labels` is (z, y, x), with 0 for all that is not a class."""
    structures = {}
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        if box is None:
            continue
        mask = labels[box] == label
        profiles = [mask.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1))]
        centre = [
            np.average(np.arange(side.start, side.stop) + 0.5, weights=profile)
            for side, profile in zip(box, profiles, strict=True)
        ]
        around = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box[1:])
        slices = spread((box[0].start + np.flatnonzero(profiles[0])).tolist(), _SLICES)
        findings = [_measure_slice(np.pad(labels[z][around], 1), label, spacing[1:]) for z in slices]
        thickness, pieces, bare_share = np.median(findings, axis=0)
        volume = profiles[0].sum() * np.prod(spacing)
        structures[label] = Structure(volume, np.divide(centre, labels.shape) - 0.5, thickness, pieces, bare_share)
    return Sample(labels.shape, tuple(box_shape), tuple(spacing), structures)


def by_class(samples: Sequence[Sample]) -> dict[int, dict[int, Structure]]:
    """Each class's structures, by the index of their sample."""
    classes: dict[int, dict[int, Structure]] = defaultdict(dict)
    for index, sample in enumerate(samples):
        for label, structure in sample.structures.items():
            classes[label][index] = structure
    return classes


def usual_labels(samples: Sequence[Sample]) -> tuple[int, ...]:
    """Those that at least nine cases in ten have."""
    return tuple(sorted(label for label, cases in by_class(samples).items() if len(cases) >= 0.9 * len(samples)))


def class_thicknesses(samples: Sequence[Sample], units: Sequence[float] | np.ndarray) -> np.ndarray:
    """Each class's typical thickness, with each sample's measured in its own unit."""
    found = [[each.thickness / units[index] for index, each in cases.items()] for cases in by_class(samples).values()]
    return np.array([np.median(values) for values in found])


def most_pieces(samples: Sequence[Sample]) -> float:
    """The typical number of separate objects of the most scattered class. Without any object, the hardest case."""
    typical = [np.median([each.pieces for each in cases.values()]) for cases in by_class(samples).values()]
    return float(max(typical, default=np.inf))
