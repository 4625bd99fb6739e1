"""Masks that are inverted or turned against their photograph, judged on thumbnails."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from nnunet_emf.dataset_conversion.cases import case_name
from nnunet_emf.dataset_conversion.classes import Classes
from nnunet_emf.dataset_conversion.mask_values import Mask
from nnunet_emf.errors import UserError, listing, some_of
from nnunet_emf.images.photos import turn_upright

_SIDE = 96
_FEW = 0.34
_LINES = 10


def thumbnail(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BOX), dtype=np.float32)


def _cover(foreground: np.ndarray) -> np.ndarray:
    return thumbnail(Image.fromarray(foreground * np.uint8(255))) / 255


def _outline_contrast(photo: np.ndarray, foreground: np.ndarray) -> float:
    """How sharply the photograph's thumbnail changes along the mask's outline."""
    outline = np.hypot(*np.gradient(_cover(foreground)))
    edges = np.hypot(*np.gradient(photo, axis=(0, 1))).sum(axis=-1)
    return float((outline * edges).sum() / (outline.sum() + 1e-6))


def find_turn(mask: Mask, orientation: int, size: tuple[int, int], photo: np.ndarray) -> int | None:
    """The EXIF orientation that sets a mask on its photograph, of this upright size and thumbnail. None if none fits.

    An editor that ignores EXIF draws the mask on the stored pixels.
    """
    turns = [1, orientation] if mask.orientation == 1 != orientation else [1]
    fitting = {turn: values for turn in turns if (values := turn_upright(mask.values, turn)).shape[::-1] == size}
    if len(fitting) < 2:
        return next(iter(fitting), None)
    upright, stored = (_outline_contrast(photo, values != values[0, 0]) for values in fitting.values())
    return orientation if stored > 1.25 * upright else 1


@dataclass(frozen=True)
class Look:
    border: float
    """The share of the picture's border that is foreground."""
    area: float
    contrast: np.ndarray
    """Mean colour inside the mask minus mean colour outside, in standard deviations of the photograph."""

    @classmethod
    def of(cls, foreground: np.ndarray, photo: np.ndarray | None = None) -> Look:
        border = np.concatenate([foreground[0], foreground[-1], foreground[:, 0], foreground[:, -1]]).mean()
        cover, contrast = _cover(foreground), np.zeros(3)
        if photo is not None and 0 < cover.mean() < 1:
            inside, outside = (np.tensordot(weight, photo, 2) / weight.sum() for weight in (cover, 1 - cover))
            contrast = (inside - outside) / (photo.std(axis=(0, 1)) + 1)
        return cls(float(border), float(cover.mean()), contrast)


def _find_inverted(names: Sequence[str], looks: Sequence[Look]) -> list[str]:
    """The binary masks that are plainly inverted. Stops where some may be.

    A suspect covers most of the border while other masks do not. Its photograph then tells a true close-up, whose
    object has the colours of the other objects, from an inverted mask, whose object has those of their backgrounds.
    """
    ordinary = [look for look in looks if look.border <= 0.5 and look.area > 0]
    suspects = {name: look for name, look in zip(names, looks, strict=True) if look.border > 0.5}
    if not suspects or not ordinary:
        return []
    usual = np.median([look.contrast for look in ordinary], axis=0)
    has_usual_colours = np.linalg.norm(usual) > 0.5 and np.mean([look.contrast @ usual > 0 for look in ordinary]) >= 0.9
    few = len(suspects) <= _FEW * len(looks)
    clear_borders = np.quantile([look.border for look in ordinary], 0.9) < 0.25
    largest = max(look.area for look in ordinary)

    inverted, doubtful = list[str](), list[str]()
    for name, look in suspects.items():
        likeness = look.contrast @ usual / (usual @ usual) if has_usual_colours else 0
        if likeness < -0.25:
            inverted.append(name)
        elif likeness <= 0.25 and clear_borders and look.border > 0.75:
            mirrors_the_rest = few and look.border > 0.9 and 0 < 1 - look.area <= 1.5 * largest
            (inverted if mirrors_the_rest else doubtful).append(name)
    if doubtful or len(inverted) > _FEW * len(looks):
        heading = (
            "These masks may be inverted, and the rest of the set does not settle it. "
            "List the inverted ones with --inverted NAME ..., or give --inverted alone if none is."
        )
        names = sorted(inverted + doubtful)
        raise UserError(listing(heading, names if len(names) <= _LINES else [", ".join(names)]))
    return inverted


def settle_inverted(looks: dict[str, Look], classes: Classes, given: Sequence[str] | None) -> list[str]:
    """The cases whose masks are inverted: those that the user gave, or else those that are found."""
    is_binary = len(classes.names) == 2
    if given is None:
        is_on_black = [value for value, label in classes.label_of.items() if label == 0] == [0]
        return _find_inverted(list(looks), list(looks.values())) if is_binary and is_on_black else []
    known = {case_name(name): name for name in looks}
    if unknown := sorted({case_name(name) for name in given} - known.keys()):
        raise UserError(f"--inverted takes the photographs' names without their endings, not {some_of(unknown)}.")
    if given and not is_binary:
        raise UserError("--inverted needs masks with one class and background.")
    return [known[case_name(name)] for name in given]
