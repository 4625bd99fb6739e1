"""Along which axes the labels allow mirroring. Only the shapes and places of the classes count, never their names."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from nnunet_emf.planners.survey import Sample, Structure, by_class

Cases = dict[int, Structure]

_CONSISTENT = 0.8
_APART = 0.02
_OFF_CENTRE = 0.08
_SCATTERED = 0.06
_LONE_BARE_SHARE = 0.85
_SOLID = 0.02
_ALIKE = {"volume": 3.0, "thickness": 1.6}
_ALIKE_BARE_SHARE = 0.35


def _keeps_its_side(offsets: Sequence[float], least: float) -> bool:
    beyond = np.array(offsets) * np.sign(np.median(offsets)) > least
    return bool(beyond.mean() >= _CONSISTENT)


def _typical(cases: Cases, name: str) -> float:
    return float(np.median([getattr(structure, name) for structure in cases.values()]))


def _look_alike(first: Cases, second: Cases) -> bool:
    for name, factor in _ALIKE.items():
        if not 1 / factor < _typical(first, name) / _typical(second, name) < factor:
            return False
    return abs(_typical(first, "bare_share") - _typical(second, "bare_share")) < _ALIKE_BARE_SHARE


def has_twins(samples: Sequence[Sample], axis: int) -> bool:
    """Whether two classes look alike, so that the side along `axis` may be all that tells them apart."""
    for first, second in combinations(by_class(samples).values(), 2):
        if not _look_alike(first, second):
            continue
        offsets = [first[index].centre[axis] - second[index].centre[axis] for index in first.keys() & second.keys()]
        # Classes that are never seen together, such as a left and a right hand, may be each other's mirror image.
        if not offsets or _keeps_its_side(offsets, _APART):
            return True
    return False


def is_one_sided(samples: Sequence[Sample], axis: int) -> bool:
    """Whether a lone class, or all that is labelled, keeps to one side, where its twin may lie unlabelled."""
    lone = [cases for cases in by_class(samples).values() if _typical(cases, "bare_share") > _LONE_BARE_SHARE]
    centres = [[structure.centre[axis] for structure in cases.values()] for cases in lone]
    labelled = [list(sample.structures.values()) for sample in samples if sample.structures]
    centres.append([np.average([s.centre[axis] for s in each], weights=[s.volume for s in each]) for each in labelled])
    return any(_keeps_its_side(offsets, _OFF_CENTRE) for offsets in centres if offsets)


def is_posed(samples: Sequence[Sample]) -> bool:
    """Whether a solid object lies at about the same height in every picture, as when a subject poses."""
    for cases in by_class(samples).values():
        heights = [structure.centre[1] for structure in cases.values()]
        widths = [structure.thickness / max(samples[index].shape) for index, structure in cases.items()]
        if np.std(heights) < _SCATTERED and np.median(widths) > _SOLID:
            return True
    return False


def free_axes(samples: Sequence[Sample]) -> tuple[int, ...]:
    """Of a slice's two axes, those along which no class has a side."""
    return tuple(axis for axis in (0, 1) if not has_twins(samples, axis + 1) and not is_one_sided(samples, axis + 1))
