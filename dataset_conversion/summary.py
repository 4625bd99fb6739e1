"""What the user is told about a converted set."""

from collections.abc import Sequence

import numpy as np

from nnunet_emf.dataset_conversion.cases import Case, Source
from nnunet_emf.dataset_conversion.classes import BACKGROUND, IGNORE
from nnunet_emf.dataset_conversion.splits import FOLDS
from nnunet_emf.errors import listing, some_of

_CLASSES_SHOWN = 20


def holders_of_classes(source: Source, training: Sequence[Case], counts: np.ndarray) -> dict[str, set[str]]:
    """The patients who have each class. `counts` holds each training case's voxels of each label."""
    return {
        name: {training[index].patient for index in np.flatnonzero(counts[:, label]).tolist()}
        for name, label in source.labels.items()
        if name not in (BACKGROUND, IGNORE)
    }


def _class_lines(source: Source, counts: np.ndarray) -> list[str]:
    shares = counts.sum(axis=0) / counts.sum()
    lines = [f"{label} {name}: {shares[label]:.2%}" for name, label in source.labels.items()]
    if len(lines) > _CLASSES_SHOWN:
        return [*lines[:_CLASSES_SHOWN], f"and {len(lines) - _CLASSES_SHOWN} more, which dataset.json lists"]
    return lines


def _cautions(patients: int, holders: dict[str, set[str]]) -> list[str]:
    lines = []
    if patients == 1:
        lines.append("One patient leaves nobody to validate on, so there are no folds.")
    elif patients < FOLDS:
        lines.append(f"That is too few patients for {FOLDS} different folds: only the first {patients} differ.")
    if absent := [name for name, own in holders.items() if not own]:
        lines.append(f"No training mask has these classes, so they cannot be learnt: {some_of(absent)}")
    if patients > 1 and (rare := [name for name, own in holders.items() if len(own) == 1]):
        lines.append(f"Only one patient has these classes, so the fold that holds it out scores 0: {some_of(rare)}")
    return lines


def describe_set(source: Source, training: Sequence[Case], counts: np.ndarray) -> list[str]:
    patients = len({case.patient for case in training})
    testing = len(source.cases) - len(training)
    return [
        f"Cases: {len(training)} for training from {patients} patients, {testing} for testing",
        *_cautions(patients, holders_of_classes(source, training, counts)),
        *dict.fromkeys(source.findings),
        listing("Classes:", _class_lines(source, counts)),
    ]


def next_step(dataset_id: int, training: Sequence[Case]) -> str:
    patients = len({case.patient for case in training})
    folds = "all" if patients == 1 else " ".join(map(str, range(patients)))
    return f"Next: nnunet-emf run {dataset_id} --net emf{f' --folds {folds}' if patients < FOLDS else ''}"
