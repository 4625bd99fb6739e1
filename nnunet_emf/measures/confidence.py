"""How sure a model is of a mask: the soft Dice between its probabilities and the mask that they give."""

from collections.abc import Iterable, Iterator

import numpy as np

from nnunet_emf.pipeline.spec import ModelSpec

# Where every class trails the background by more than this, each has a probability below 2%.
_DOUBT_MARGIN = 4.0
_CLASSES_AT_EVERY_PIXEL = 24
_LOGITS_AT_ONCE = 1 << 18


class ConfidenceMeter:
    """Sums over the logits of one scan on the model's own grid, as they pass on their way to the mask."""

    def __init__(self, spec: ModelSpec):
        self._has_regions = bool(spec.regions_class_order)
        self._overlap, self._soft_size, self._hard_size = np.zeros((3, len(spec.painted_labels)))
        # With many classes a sample of the columns serves, as the mean over the classes evens out its noise.
        self._column_step = 1 + spec.outputs // _CLASSES_AT_EVERY_PIXEL
        self._waiting: list[np.ndarray] = []

    def watch(self, slices: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for logits in slices:
            self.add(logits)
            yield logits

    def add(self, logits: np.ndarray) -> None:
        """Small slices wait for each other, since a call to NumPy costs more than their sums."""
        self._waiting.append(logits[:, :, :: self._column_step].reshape(len(logits), -1))
        if len(self._waiting) * self._waiting[0].size >= _LOGITS_AT_ONCE:
            self._sum_waiting()

    def confidence(self) -> float:
        """The mean over the classes that were found, or nearly found. It is 0 for an empty mask."""
        self._sum_waiting()
        is_counted = (self._hard_size > 0) | (self._soft_size >= 1)
        if not is_counted.any():
            return 0.0
        sizes = (self._soft_size + self._hard_size)[is_counted]
        return float(np.mean(2 * self._overlap[is_counted] / sizes))

    def _sum_waiting(self) -> None:
        if not self._waiting:
            return
        logits = np.concatenate(self._waiting, axis=1)
        self._waiting = []
        shares, chosen = (_of_regions if self._has_regions else _of_classes)(logits)
        hard = chosen.astype(np.float32)
        self._overlap += np.vecdot(shares, hard)
        self._soft_size += shares.sum(axis=1)
        self._hard_size += hard.sum(axis=1)


def _of_classes(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The foreground's probabilities and decisions, at the pixels that are not plainly background."""
    best_class = logits[1:].max(axis=0)
    odds = logits.take(np.flatnonzero(best_class > logits[0] - _DOUBT_MARGIN), axis=1)
    odds -= odds.max(axis=0)
    chosen = odds[1:] == 0
    np.exp(odds.clip(min=-30, out=odds), out=odds)  # smaller numbers are slow to compute with
    odds /= odds.sum(axis=0)
    return odds[1:], chosen


def _of_regions(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scores = logits.take(np.flatnonzero(logits.max(axis=0) > -_DOUBT_MARGIN), axis=1)
    return 0.5 + 0.5 * np.tanh(scores / 2), scores > 0
