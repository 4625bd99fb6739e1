"""Scoring prediction files against their labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_emf.errors import UserError, listing
from nnunet_emf.images.formats import read_mask
from nnunet_emf.images.photos import PHOTO_ENDINGS, open_picture
from nnunet_emf.images.volumes import on_grid_of
from nnunet_emf.report.metrics import Score, overlap, score
from nnunet_emf.system.files import split_ending
from nnunet_emf.system.machine import map_in_threads


@dataclass(frozen=True)
class Pair:
    name: str
    truth: Path
    prediction: Path
    fold: str = ""
    image: Path | None = None


@dataclass(frozen=True)
class Classes:
    """Each class or region with its label values, as in dataset.json but without background and the ignore label."""

    values: dict[str, list[int]]
    ignore: int | None = None

    @classmethod
    def of(cls, labels: dict[str, Any]) -> "Classes":
        values = {name: np.atleast_1d(value).astype(int).tolist() for name, value in labels.items() if name != "ignore"}
        return cls({name: each for name, each in values.items() if each != [0]}, labels.get("ignore"))


@dataclass(frozen=True)
class CaseResult:
    pair: Pair
    scores: dict[str, Score]
    background: tuple[int, int, int]
    voxel_ml: float | None
    """None for a picture, whose distances are in pixels."""

    def mean(self, metric: str) -> float:
        values = [value for each in self.scores.values() if not math.isnan(value := getattr(each, metric))]
        return sum(values) / len(values) if values else math.nan


def _picture_labels(path: Path) -> np.ndarray:
    picture = open_picture(path)[0]
    labels = np.atleast_3d(np.asarray(picture))
    if picture.format == "JPEG" or (labels[..., :3] != labels[..., :1]).any():
        raise UserError(f"{path}: is a colour or JPEG mask. Make labels of it with `nnunet-emf convert photos`")
    plane = labels[..., 0].astype(np.uint16)
    return plane // 255 if np.isin(plane, (0, 255)).all() else plane


def read_labels(truth: Path, prediction: Path) -> tuple[np.ndarray, np.ndarray, tuple[float, ...]]:
    """Both label maps, as (z, y, x) or (y, x), and their spacing."""
    if split_ending(truth)[1] in PHOTO_ENDINGS:
        wanted, found = _picture_labels(truth), _picture_labels(prediction)
        if wanted.shape != found.shape:
            raise UserError(f"{prediction}: has size {found.shape[::-1]}, and its label has {wanted.shape[::-1]}")
        return wanted, found, (1.0, 1.0)
    reference = read_mask(truth)
    if len(reference.voxels) != 1:
        raise UserError(f"{truth}: has several frames; evaluate one frame a file")
    wanted, found = reference.voxels[0], on_grid_of(reference, read_mask(prediction), prediction)[0]
    spacing = reference.geometry.voxel_spacing
    return (wanted[0], found[0], spacing[1:]) if len(wanted) == 1 else (wanted, found, spacing)


def score_cases(pairs: Sequence[Pair], classes: Classes, tolerance: float) -> list[CaseResult]:
    def evaluate(pair: Pair) -> CaseResult | UserError:
        try:
            truth, found, spacing = read_labels(pair.truth, pair.prediction)
        except UserError as error:
            return error
        counted = True if classes.ignore is None else truth != classes.ignore
        scores = {}
        for name, values in classes.values.items():
            wanted, predicted = (np.isin(each, values, kind="sort") & counted for each in (truth, found))
            scores[name] = score(wanted, predicted, spacing, tolerance)
        voxel_ml = math.prod(spacing) / 1000 if len(spacing) == 3 else None
        return CaseResult(pair, scores, overlap(truth == 0, (found == 0) & counted), voxel_ml)

    results = list(map_in_threads(evaluate, pairs))
    if problems := [str(result) for result in results if isinstance(result, UserError)]:
        raise UserError(listing("These cases cannot be evaluated:", problems))
    return [result for result in results if isinstance(result, CaseResult)]
