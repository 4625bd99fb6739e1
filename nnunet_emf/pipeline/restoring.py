"""The way back: from the network's logits to labels and probabilities on the scan's own grid, a slice at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nnunet_emf.pipeline.context import slice_at
from nnunet_emf.pipeline.placement import Placement
from nnunet_emf.pipeline.resampling import Window, resize_plane
from nnunet_emf.pipeline.spec import ModelSpec

# A class that trails by more than this at every pixel around a place is not enlarged there.
_CONTENDING_MARGIN = 2.0


def restore(
    logits: Iterable[np.ndarray], placement: Placement, spec: ModelSpec, labels: np.ndarray, shares: np.ndarray | None
) -> None:
    """Writes each slice's (classes, y, x) logits into arrays from `blank_results`, whose axes are the scan's own."""
    boxed_labels = placement.inside(labels)
    for z, planes in enumerate(_at_scan_slices(logits, placement)):
        # Classes count relative to the background, which leaves one plane fewer to enlarge.
        scores = planes if spec.regions_class_order else planes[1:] - planes[0]
        if shares is None:
            boxed_labels[z] = _paint(scores, placement.box_shape[1:], placement, spec)
        else:
            scores = _enlarge(scores, placement, spec)
            boxed_labels[z] = _paint(scores, scores.shape[1:], placement, spec)
            placement.inside(shares)[:, z] = to_probabilities(scores, spec)


def blank_results(shape: Sequence[int], spec: ModelSpec, probabilities: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """Labels and, if wanted, probabilities that say background everywhere."""
    labels = np.zeros(shape, np.min_scalar_type(max(spec.painted_labels)))
    if not probabilities:
        return labels, None
    shares = np.zeros((spec.outputs, *shape), np.float32)
    if not spec.regions_class_order:
        shares[0] = 1
    return labels, shares


def enlarge_logits(logits: Iterable[np.ndarray], placement: Placement, spec: ModelSpec) -> np.ndarray:
    """All of them at once, as (classes, z, y, x) of the box."""
    enlarged = np.empty((spec.outputs, *placement.box_shape), np.float32)
    for z, planes in enumerate(_at_scan_slices(logits, placement)):
        enlarged[:, z] = _enlarge(planes, placement, spec)
    return enlarged


def to_probabilities(scores: np.ndarray, spec: ModelSpec) -> np.ndarray:
    if spec.regions_class_order:
        return 0.5 + 0.5 * np.tanh(scores / 2)
    logits = np.concatenate([np.zeros_like(scores[:1]), scores])
    odds = np.exp(logits - logits.max(axis=0))
    return odds / odds.sum(axis=0)


def _at_scan_slices(logits: Iterable[np.ndarray], placement: Placement) -> Iterator[np.ndarray]:
    """Interpolates between the model's slices, holding only the last two."""
    arriving = enumerate(logits)
    held: dict[int, np.ndarray] = {}

    def read(index: int) -> np.ndarray:
        while index not in held:
            number, planes = next(arriving)
            held[number] = planes
            held.pop(number - 2, None)
        return held[index]

    depth, scan_depth = placement.shape[0], placement.box_shape[0]
    for z in range(scan_depth):
        yield slice_at(read, depth, (z + 0.5) * depth / scan_depth - 0.5)


def _enlarge(planes: np.ndarray, placement: Placement, spec: ModelSpec) -> np.ndarray:
    return np.stack([_enlarge_plane(plane, placement.box_shape[1:], None, placement, spec) for plane in planes])


def _enlarge_plane(
    plane: np.ndarray, shape: Sequence[int], window: Window | None, placement: Placement, spec: ModelSpec
) -> np.ndarray:
    if spec.logit_spline is None:
        return resize_plane(plane, shape, "linear", window)
    coarse_axis = spec.logit_spline.coarse_axis((placement.spacing[0], *spec.spacing), placement.spacing)
    return spec.logit_spline.resize(plane[None], shape, coarse_axis)[0][window or ...]


def _paint(scores: np.ndarray, shape: Sequence[int], placement: Placement, spec: ModelSpec) -> np.ndarray:
    """Enlarges one class at a time, and only around the pixels where it may win."""
    labels = np.zeros(shape, np.min_scalar_type(max(spec.painted_labels)))
    best = np.zeros(shape, np.float32)
    if spec.regions_class_order:
        contending = scores > 0
    else:
        contending = scores > np.maximum(scores.max(axis=0) - _CONTENDING_MARGIN, 0)
    for index in np.flatnonzero(contending.any(axis=(1, 2))):
        rows = _reach(contending[index].any(axis=1), shape[0])
        columns = _reach(contending[index].any(axis=0), shape[1])
        score = _enlarge_plane(scores[index], shape, (rows, columns), placement, spec)
        rival = best[rows, columns]
        np.copyto(labels[rows, columns], spec.painted_labels[index], where=score > rival)
        if not spec.regions_class_order:  # a later region covers an earlier one, whatever their scores
            np.maximum(rival, score, out=rival)
    return labels


def _reach(marked: np.ndarray, length: int) -> slice:
    """The pixels of a resized axis that the marked pixels of the network's axis have a share in."""
    first, last = np.flatnonzero(marked)[[0, -1]]
    scale = length / len(marked)
    return slice(max(0, math.floor((first - 1) * scale) - 1), min(length, math.ceil((last + 2) * scale) + 1))
