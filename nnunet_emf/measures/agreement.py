"""How well two models' masks agree."""

from collections.abc import Iterable

import numpy as np


def mean_dice(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    """The mean over pairs of label maps, and over the foreground labels that either holds. NaN if all are empty."""
    scores = [
        2 * np.count_nonzero((first == label) & (second == label)) / (np.sum(first == label) + np.sum(second == label))
        for first, second in pairs
        for label in np.setdiff1d(np.union1d(first, second), [0])
    ]
    return float(np.mean(scores)) if scores else float("nan")
