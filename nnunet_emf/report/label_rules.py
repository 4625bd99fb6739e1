"""Which value of the reference masks, and of each folder of predictions, is which class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnunet_emf.dataset_conversion.classes import (
    BACKGROUND,
    RULES_FILE,
    Classes,
    Contents,
    shared_palette,
    structure_key,
)
from nnunet_emf.dataset_conversion.declared_classes import Declaration
from nnunet_emf.dataset_conversion.mask_values import MAX_CLASS_NUMBER, WHITE
from nnunet_emf.errors import UserError, by_cause, listing, some_of

_ADVICE = "Give the data set's id, or say what the values mean with --classes NAME=VALUE"


@dataclass(frozen=True)
class Side:
    """The reference masks, or one folder of predictions."""

    masks: list[Contents]
    holds_labels: bool = False
    """Whether nnU-Net's own labels are to be expected here, and not the user's values."""


@dataclass(frozen=True)
class Rules:
    labels: dict[str, int | list[int]]
    """As in dataset.json."""
    sides: list[Classes]
    """The reference's first."""


def _with_values(classes: Classes, values: Sequence[int]) -> Classes:
    """Label k is stored as values[k]. A mask of one class may be white instead."""
    white = {WHITE: 1} if len(values) == 2 else {}
    return replace(classes, label_of=white | {value: label for label, value in enumerate(values)})


def _first_fit(candidates: Sequence[Classes], masks: Sequence[Contents]) -> Classes | None:
    fitted = (candidate.fitted_to(masks) for candidate in candidates)
    return next((classes for classes in fitted if not classes.strangers(masks)), None)


def _fit(side: Side, classes: Classes, is_reference: bool) -> Classes | None:
    numbered = _with_values(classes, range(len(classes.names)))
    as_predicted = _with_values(classes, classes.user_values)
    if side.holds_labels:
        return _first_fit([numbered, classes], side.masks)
    return _first_fit([classes, numbered] if is_reference else [as_predicted, numbered, classes], side.masks)


def _check_structures(side: Side, classes: Classes) -> None:
    names = {structure.name for mask in side.masks for structure in mask.structures}
    if names and not any(structure_key(name) in classes.label_of_structure for name in names):
        raise UserError(f"{side.masks[0].path}: its structures, {some_of(sorted(names))}, are no classes. {_ADVICE}.")


def _fit_all(sides: Sequence[Side], classes: Classes) -> list[Classes]:
    by_name = {structure_key(name): label for label, name in enumerate(classes.names) if label}
    classes = replace(classes, label_of_structure=by_name | classes.label_of_structure)
    fits = []
    for side in sides:
        _check_structures(side, classes)
        fit = _fit(side, classes, side is sides[0])
        if fit is None:
            strangers = by_cause(classes.fitted_to(side.masks).strangers(side.masks))
            raise UserError(listing("These masks hold values of no class. Name all with --classes:", strangers))
        fits.append(fit)
    return fits


def classes_of_dataset(labels: dict[str, int | list[int]], values: Sequence[int], raw: Path | None) -> Classes:
    """`values` are the user's own, if they differ from the labels."""
    if raw and (raw / RULES_FILE).is_file():
        return Classes.load(raw)
    name_of = {int(np.max(own)): name for name, own in labels.items() if np.size(own) == 1}
    count = max(int(np.max(own)) for own in labels.values()) + 1
    names = [name_of.get(label, f"label {label}") for label in range(count)]
    return Classes(names, {value: label for label, value in enumerate(values or range(count))})


def rules_of_dataset(sides: Sequence[Side], labels: dict[str, int | list[int]], classes: Classes) -> Rules:
    if _fit(sides[0], classes, is_reference=True) is None:
        # Another batch of masks may be drawn in other shades. Conversion numbers them in the same order.
        inferred = Declaration(option="--classes").classes(sides[0].masks)
        if len(inferred.names) == len(classes.names) and min(inferred.user_values[1:]) > MAX_CLASS_NUMBER:
            classes = replace(classes, label_of=inferred.label_of)
    return Rules(labels, _fit_all(sides, classes))


def _numbers(masks: Sequence[Contents]) -> set[int]:
    palette = shared_palette(masks)
    return {palette.get(value, value) for mask in masks for value in mask.values} - {0}


def _rules_by_number(sides: Sequence[Side]) -> Rules:
    """Every value of any mask is a class."""
    wanted = _numbers(sides[0].masks)
    for side in sides[1:]:
        found = _numbers(side.masks)
        if found - wanted and max(found) <= len(wanted) and len(found) > 1:
            raise UserError(
                f"The labels hold {some_of(map(str, sorted(wanted)))}, while the predictions seem to be numbered "
                f"without gaps, as in {side.masks[0].path}. {_ADVICE}."
            )
    numbers = sorted(set().union(*(_numbers(side.masks) for side in sides)))
    names = [BACKGROUND, *(f"label {number}" for number in numbers)]
    classes = Classes(names, {number: label for label, number in enumerate([0, *numbers])})
    for side in sides:
        _check_structures(side, classes)
    return Rules(dict(classes.labels), [classes.fitted_to(side.masks) for side in sides])


def rules_of_masks(sides: Sequence[Side], declaration: Declaration) -> Rules:
    """Without a data set, the reference masks say what the classes are."""
    reference = sides[0].masks
    # A class that the user names may be absent from a test set.
    is_complete = declaration.names_classes and not declaration.table
    classes = declaration.all_classes(reference) if is_complete else declaration.classes(reference)
    if declaration.marks or any(mask.structures for mask in reference):
        return Rules(dict(classes.labels), _fit_all(sides, classes))
    numbers = _numbers(reference)
    is_one_object = len(classes.names) == 2 and any(WHITE in _numbers(side.masks) for side in sides)
    if not is_one_object and min(numbers, default=0) <= MAX_CLASS_NUMBER:
        return _rules_by_number(sides)
    classes = replace(classes, names=[BACKGROUND, *(f"label {label}" for label in range(1, len(classes.names)))])
    return Rules(dict(classes.labels), _fit_all(sides, classes))
