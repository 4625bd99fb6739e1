"""Overlap and surface metrics of one case."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, spatial

METRICS = {"dice": "Dice", "iou": "IoU", "hd95": "HD95", "nsd": "NSD"}


@dataclass(frozen=True)
class Score:
    """One class or region of one case. Where both masks are empty, every metric is NaN and counts in no mean."""

    tp: int
    fp: int
    fn: int
    hd95: float = math.nan
    nsd: float = math.nan

    @property
    def dice(self) -> float:
        return 2 * self.tp / (2 * self.tp + self.fp + self.fn) if self.tp + self.fp + self.fn else math.nan

    @property
    def iou(self) -> float:
        return self.dice / (2 - self.dice)


def overlap(truth: np.ndarray, found: np.ndarray) -> tuple[int, int, int]:
    both = int(np.count_nonzero(truth & found))
    return both, int(np.count_nonzero(found)) - both, int(np.count_nonzero(truth)) - both


def _surfaces(masks: Sequence[np.ndarray], spacing: Sequence[float]) -> list[np.ndarray]:
    """The centres of the voxels that touch the outside with a face."""
    box = ndimage.find_objects((masks[0] | masks[1]).view(np.uint8))[0]
    return [np.argwhere(mask[box] & ~ndimage.binary_erosion(mask[box])) * spacing for mask in masks]


def score(
    truth: np.ndarray, found: np.ndarray, spacing: Sequence[float], tolerance: float, shape: Sequence[int] = ()
) -> Score:
    """HD95 is the larger of the two directions' 95th percentiles; where one mask is empty, the image's diagonal.

    `shape` is the image's, if the masks are cut out of it.
    """
    tp, fp, fn = overlap(truth, found)
    if not tp + fp + fn:
        return Score(tp, fp, fn)
    if not (tp + fn and tp + fp):
        return Score(tp, fp, fn, float(np.linalg.norm(np.multiply(shape or truth.shape, spacing))), 0.0)
    first, second = _surfaces([truth, found], spacing)
    distances = [spatial.KDTree(to).query(start)[0] for start, to in ((first, second), (second, first))]
    hd95 = max(np.percentile(each, 95) for each in distances)
    return Score(tp, fp, fn, float(hd95), float(np.mean(np.concatenate(distances) <= tolerance + 1e-6)))


def pooled_iou_and_accuracy(counts: np.ndarray) -> tuple[float, float]:
    """The EMF-former paper's mIoU and Acc, from (cases, classes with background, [tp, fp, fn]): means over classes."""
    tp, fp, fn = counts.sum(axis=0)[counts.sum(axis=0)[:, [0, 2]].any(axis=1)].T
    if not len(tp):  # Every voxel is to be ignored.
        return math.nan, math.nan
    return float(np.mean(tp / (tp + fp + fn))), float(np.mean(tp / (tp + fn)))
