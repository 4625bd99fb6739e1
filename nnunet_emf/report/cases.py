"""Scoring predictions against their labels."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import ndimage

from nnunet_emf.dataset_conversion.scan_masks import read_label_map
from nnunet_emf.errors import UserError, by_cause, listing
from nnunet_emf.images.volumes import Volume, on_grid_of
from nnunet_emf.report.metrics import Score, overlap, score
from nnunet_emf.system.machine import map_in_threads

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Labels:
    """A case's reference and prediction, as labels on one grid."""

    truth: Volume
    found: np.ndarray
    """Shape (z, y, x)."""


def read_stored_labels(truth: Path, prediction: Path) -> Labels:
    """From files that hold nnU-Net's labels as they are."""
    reference = read_label_map(truth)
    return Labels(reference, on_grid_of(reference, read_label_map(prediction), prediction)[0])


@dataclass(frozen=True)
class Pair:
    name: str
    read: Callable[[], Labels] = field(compare=False)
    fold: str = ""
    image: Path | None = None


@dataclass(frozen=True)
class Classes:
    """Each class or region with its label values, as in dataset.json but without background and the ignore label."""

    values: dict[str, list[int]]
    ignore: int | None = None

    @classmethod
    def of(cls, labels: Mapping[str, int | list[int]]) -> Classes:
        values = {name: np.atleast_1d(value).astype(int).tolist() for name, value in labels.items()}
        ignore = values.pop("ignore", [None])[0]
        return cls({name: each for name, each in values.items() if each != [0]}, ignore)


@dataclass(frozen=True)
class CaseResult:
    pair: Pair
    scores: dict[str, Score]
    background: tuple[int, int, int]
    voxel_ml: float | None
    """None for a single slice."""
    is_picture: bool = False
    """A picture's distances are in pixels."""

    def mean(self, metric: str) -> float:
        values = [value for each in self.scores.values() if not math.isnan(value := getattr(each, metric))]
        return sum(values) / len(values) if values else math.nan


def for_each_case[Item, Result](work: Callable[[Item], Result], cases: Sequence[Item]) -> list[Result]:
    """Works in parallel, then raises one error that lists every problem."""

    def attempt(case: Item) -> Result | UserError:
        try:
            return work(case)
        except UserError as error:
            return error

    results = list(map_in_threads(attempt, cases))
    if problems := [str(result) for result in results if isinstance(result, UserError)]:
        raise UserError(listing("These cases cannot be evaluated:", by_cause(problems)))
    return [result for result in results if not isinstance(result, UserError)]


def _around(boxes: Sequence[Box | None], dimensions: int) -> Box:
    present = [box for box in boxes if box]
    if not present:
        return (slice(0),) * dimensions
    return tuple(slice(min(s.start for s in axis), max(s.stop for s in axis)) for axis in zip(*present, strict=True))


def _score_case(pair: Pair, classes: Classes, tolerance: float) -> CaseResult:
    labels = pair.read()
    truth, found, spacing = labels.truth.voxels[0], labels.found, labels.truth.geometry.voxel_spacing
    if len(truth) == 1:
        truth, found, spacing = truth[0], found[0], spacing[1:]
    counted = np.broadcast_to(True, truth.shape) if classes.ignore is None else truth != classes.ignore
    # Each class is scored within its own box, so a hundred classes do not cost a hundred passes.
    highest = max((max(values) for values in classes.values.values()), default=1)
    boxes = [ndimage.find_objects(each, highest) for each in (truth, found)]
    scores = {}
    for name, values in classes.values.items():
        box = _around([each[value - 1] for each in boxes for value in values if value], truth.ndim)
        wanted, predicted = (np.isin(each[box], values, kind="sort") & counted[box] for each in (truth, found))
        scores[name] = score(wanted, predicted, spacing, tolerance, truth.shape)
    voxel_ml = math.prod(spacing) / 1000 if len(spacing) == 3 else None
    return CaseResult(pair, scores, overlap(truth == 0, (found == 0) & counted), voxel_ml, labels.truth.is_picture)


def score_cases(pairs: Sequence[Pair], classes: Classes, tolerance: float) -> list[CaseResult]:
    return for_each_case(lambda pair: _score_case(pair, classes, tolerance), pairs)
