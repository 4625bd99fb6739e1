"""Which value in a set's masks is which class."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ImageColor

from nnunet_emf.dataset_conversion.mask_values import COLOUR, WHITE, describe, pack
from nnunet_emf.errors import UserError, listing

_MAX_CLASSES = 255
_MAX_CLASS_NUMBER = 50


@dataclass(frozen=True)
class Contents:
    """The values of one mask, and the palette index of each where the file has a palette."""

    path: Path
    values: tuple[int, ...]
    palette_indices: dict[int, int]


@dataclass(frozen=True)
class Classes:
    names: list[str]
    label_of: dict[int, int]

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Looks up each run of equal values once. Every value must be known."""
        known = np.array(sorted(self.label_of))
        labels = np.array([self.label_of[value] for value in known.tolist()], np.min_scalar_type(len(self.names) - 1))
        flat = values.ravel()
        starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
        run_labels = labels[np.searchsorted(known, flat[starts])]
        return np.repeat(run_labels, np.diff(starts, append=flat.size)).reshape(values.shape)

    def __str__(self) -> str:
        return ", ".join(f"{describe(value)} is {label}" for value, label in sorted(self.label_of.items()))


def _parse_value(text: str) -> int:
    return int(text) if text.strip().isdecimal() else int(pack(np.array(ImageColor.getrgb(text.strip())[:3])))


def declared_classes(declarations: Sequence[str], masks: Sequence[Contents]) -> Classes:
    """From arguments such as ["tongue=255,1", "lesion=#800000"]. A number also matches a colour's palette index."""
    values_of: dict[str, list[int]] = {"background": []}
    for declaration in declarations:
        name, _, values = declaration.rpartition("=")
        try:
            values_of.setdefault(name, []).extend(_parse_value(value) for value in values.split(","))
        except ValueError:
            name = ""
        if not name:
            raise UserError(f"--labels takes NAME=VALUE, such as lesion=200 or lesion=#800000, not {declaration!r}.")
    names = sorted(values_of, key=lambda name: name == "ignore")  # nnU-Net wants the ignore label last
    label_of = {value: label for label, name in enumerate(names) for value in values_of[name]}
    if len(label_of) < sum(len(set(values)) for values in values_of.values()):
        raise UserError("--labels gives one value to two classes.")
    label_of.setdefault(0, 0)
    for colour, index in _shared_palette(masks).items():
        if index in label_of:
            label_of.setdefault(colour, label_of[index])
    strangers = [
        f"{mask.path}: holds {', '.join(map(describe, unknown[:10]))}"
        for mask in masks
        if (unknown := [value for value in mask.values if value not in label_of])
    ]
    if strangers:
        raise UserError(listing("Nothing was converted. These masks hold values that --labels lacks:", strangers))
    return Classes(names, label_of)


def _shared_palette(masks: Sequence[Contents]) -> dict[int, int]:
    """Each colour's index, if all palettes agree. An optimiser's palettes differ by file, and mean nothing."""
    pairs = {pair for mask in masks for pair in mask.palette_indices.items()}
    palette = dict(pairs)
    agree = len(pairs) == len(palette) == len(set(palette.values()))
    return palette if agree and palette.get(0, 0) == 0 else {}


def _ask_for_labels(reason: str, masks: Sequence[Contents]) -> UserError:
    holders = defaultdict(list)
    for mask in masks:
        for value in mask.values:
            holders[value].append(mask.path.name)
    lines = [f"{describe(value)} in {len(names)} masks, such as {names[0]}" for value, names in sorted(holders.items())]
    advice = "Say what they mean, for example --labels organ=100,255 lesion=#800000"
    return UserError(listing(f"Nothing was converted: {reason}. {advice}", lines[:30]))


def infer_classes(masks: Sequence[Contents], object_name: str) -> Classes:
    """Black is background, and every other value is a class, in the order of its palette index or value."""
    palette = _shared_palette(masks)
    number_of = {value: palette.get(value, value) for mask in masks for value in mask.values}
    objects = [{number_of[value] for value in mask.values} - {0} for mask in masks]
    numbers = set().union(*objects)
    if 0 not in number_of.values():
        raise _ask_for_labels("no mask has black or 0 as its background", masks)
    if not numbers:
        raise UserError("Nothing was converted: every mask is empty.")
    if len(numbers) > _MAX_CLASSES:
        raise _ask_for_labels(f"the masks hold {len(numbers)} different values", masks)
    if len(numbers) > 1 and max(map(len, objects)) == 1:
        # No mask shows two of the values together, so they may be one object, saved by different tools.
        if numbers == {1, WHITE}:
            return Classes(["background", object_name], {value: min(n, 1) for value, n in number_of.items()})
        if max(numbers) > _MAX_CLASS_NUMBER:
            raise _ask_for_labels("the masks mark their object with different values", masks)
    white_stands_alone = WHITE in numbers and all(each == {WHITE} for each in objects if WHITE in each)
    if white_stands_alone and any(n <= _MAX_CLASS_NUMBER or n >= COLOUR for n in numbers):
        raise _ask_for_labels("some masks are black and white, while the others hold classes", masks)
    ranks = {number: rank for rank, number in enumerate([0, *sorted(numbers)])}
    names = [object_name] if len(numbers) == 1 else [f"class_{describe(n).lstrip('#')}" for n in sorted(numbers)]
    return Classes(["background", *names], {value: ranks[number] for value, number in number_of.items()})
