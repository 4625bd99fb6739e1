"""Fitting the channels that a picture has to those that a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from nnunet_emf.errors import UserError
from nnunet_emf.images.geometry import PICTURE
from nnunet_emf.images.photos import to_eight_bits
from nnunet_emf.images.volumes import Volume

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Pixels:
    values: np.ndarray
    """Shape (y, x, channels), upright and in the file's own depth."""
    has_alpha: bool = False
    """Whether the last channel is opacity."""

    @property
    def opaque(self) -> np.ndarray:
        return self.values[..., :-1] if self.has_alpha else self.values


def as_volume(values: np.ndarray) -> Volume:
    """From an array of shape (y, x) or (y, x, channels)."""
    return Volume(np.atleast_3d(values).transpose(2, 0, 1)[:, None], PICTURE)


def _check_values(values: np.ndarray, path: Path) -> None:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UserError(f"{path}: holds NaN or infinite pixels")


def _is_plain(values: np.ndarray) -> bool:
    # The thinned copy settles nearly every picture at a hundredth of the cost.
    return all((each == values[0, 0]).all() for each in (values[::16, ::16], values))


def _as_grey(values: np.ndarray) -> np.ndarray:
    if values.shape[2] != 3:
        return values
    if values.dtype == np.uint8:
        return np.asarray(Image.fromarray(values).convert("L"))[..., None]
    return (values.astype(np.float32) @ _LUMA)[..., None]


def _fit(pictures: Sequence[Pixels], channels: int | None) -> list[np.ndarray]:
    """Where nothing fits, the pictures keep their own channels, and the model says that it takes others."""
    stored = [picture.values for picture in pictures]
    if sum(each.shape[2] for each in stored) == channels:
        return stored
    opaque = [picture.opaque for picture in pictures]
    if len(pictures) == channels:
        return [_as_grey(each) for each in opaque]
    found = sum(each.shape[2] for each in opaque)
    if (found, channels) == (1, 3):
        return [to_eight_bits(opaque[0])] * 3
    return opaque


def fit_channels(pictures: Sequence[Pixels], paths: Sequence[Path], channels: int | None) -> Volume:
    """One picture from one file's pixels, or from those of a file for each channel."""
    for picture, path in zip(pictures, paths, strict=True):
        _check_values(picture.values, path)
        if picture.values.shape[:2] != pictures[0].values.shape[:2]:
            raise UserError(f"{paths[0]}: its channels differ in size")
    parts = _fit(pictures, channels)
    values = parts[0] if len(parts) == 1 else np.dstack(parts)
    if _is_plain(values):
        raise UserError(f"{paths[0]}: is constant: every pixel has the same colour")
    return as_volume(values)
