"""What one mask file holds, before the set decides what it means."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from nnunet_emf.errors import UserError
from nnunet_emf.images.photos import open_picture

WHITE = 255
COLOUR = 1 << 24
"""A value is a grey level, or COLOUR plus 0xRRGGBB, so that every way to store a colour gives one number."""

_MAX_CRISP_VALUES = 8
_NOISE = 48


@dataclass(frozen=True)
class Mask:
    values: np.ndarray
    present: tuple[int, ...]
    orientation: int
    palette_indices: dict[int, int] = field(default_factory=dict)
    was_soft: bool = False


def describe(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def pack(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(rgb.astype(np.int32), -1, 0)
    return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)


def distinct(values: np.ndarray) -> np.ndarray:
    """Sorts only the first pixel of each run."""
    flat = values.ravel()
    return np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))


def _flatten_alpha(picture: Image.Image) -> Image.Image:
    """Transparent means background. A black mask has its shape in the alpha channel alone."""
    alpha, colours = np.asarray(picture.getchannel("A")), np.asarray(picture.convert("RGB"))
    if alpha.min() == alpha.max():
        return Image.fromarray(colours)
    opaque = alpha > alpha.max() // 2
    return Image.fromarray(colours * opaque[..., None] if colours[opaque].any() else opaque)


def _exact_values(picture: Image.Image, path: Path) -> tuple[np.ndarray, dict[int, int]]:
    if picture.mode == "P":
        indices = np.asarray(picture)
        used = distinct(indices)
        colours = pack(np.resize(picture.getpalette() or [0], (256, 3)))
        if len(set(colours[used])) < len(used):
            return indices, {}
        return colours[indices], {int(colours[index]): int(index) for index in used}
    if picture.mode.startswith(("I", "F")):
        deep = np.asarray(picture)
        if not ((deep >= 0) & (deep <= 65535) & (deep == np.rint(deep))).all():
            raise UserError(f"{path}: holds values that are not whole numbers from 0 to 65535")
        return (deep // 257 if deep.max() == 65535 else deep).astype(np.int32), {}
    if picture.mode in ("1", "L"):
        return np.asarray(picture.convert("L")), {}
    return pack(np.asarray(picture.convert("RGB"))), {}


def _has_soft_edges(values: np.ndarray, present: np.ndarray) -> bool:
    """Many values, most of which fill no area, are shades along an outline rather than classes."""
    if len(present) <= _MAX_CRISP_VALUES or present[-1] < 128:
        return False
    solid = values[ndimage.minimum_filter(values, 3) == ndimage.maximum_filter(values, 3)]
    return solid.size == 0 or len(distinct(solid)) < len(present) / 2


def _split_at_half(picture: Image.Image, path: Path) -> np.ndarray:
    """One object on black, from a noisy or soft mask. Several objects cannot be told apart along their outlines."""
    rgb = np.asarray(picture.convert("RGB"))
    brightness = np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])
    if 0 < brightness.max() <= _NOISE:
        raise UserError(f"{path}: is a lossy mask with levels up to {brightness.max()}, lost in its noise; use PNG")
    calm = ndimage.uniform_filter(brightness, 3)
    low, high = ndimage.minimum_filter(calm, 5), ndimage.maximum_filter(calm, 5)
    solid = rgb[(low > _NOISE) & (high - low <= _NOISE // 2)]
    level = np.median(solid, axis=0) if len(solid) else np.full(3, WHITE)
    if np.count_nonzero(np.abs(solid - level).max(axis=1) > _NOISE) > 16:
        raise UserError(f"{path}: has several classes and lossy or soft outlines; save it as PNG, without smoothing")
    white = level.max() if level.max() < WHITE - _NOISE else WHITE
    return (brightness > white / 2) * np.uint8(WHITE)


def read_mask(path: Path) -> Mask:
    picture, orientation = open_picture(path)
    lossy = picture.format in ("JPEG", "MPO")
    if picture.mode in ("RGBA", "LA"):
        picture = _flatten_alpha(picture)
    if not lossy:
        values, palette_indices = _exact_values(picture, path)
        present = distinct(values)
        if (picture.mode.startswith(("I", "F")) and present[-1] > WHITE) or not _has_soft_edges(values, present):
            return Mask(values, tuple(present.tolist()), orientation, palette_indices)
    values = _split_at_half(picture, path)
    return Mask(values, tuple(distinct(values).tolist()), orientation, was_soft=True)
