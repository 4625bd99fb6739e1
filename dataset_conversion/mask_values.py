"""What one mask file holds, before the set decides what it means."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from nnunet_emf.errors import UserError
from nnunet_emf.images.photos import open_picture

WHITE, DEEP_WHITE = 255, 65535
COLOUR = 1 << 24
"""A value is a grey level, or COLOUR plus 0xRRGGBB, so that every way to store a colour gives one number."""

_MAX_CRISP_VALUES = 8
NOISE = 48
"""How far JPEG may move a level."""
MAX_CLASS_NUMBER = 50
"""Up to here a value is taken for a label's number, and above for a brightness."""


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


def unpack(value: int) -> np.ndarray:
    return np.array([value >> 16 & 255, value >> 8 & 255, value & 255] if value >= COLOUR else [value] * 3)


def distinct(values: np.ndarray) -> np.ndarray:
    """Sorts only the first pixel of each run."""
    flat = values.ravel()
    changes = flat[1:][flat[1:] != flat[:-1]]
    run_starts = np.append(changes, flat[0])
    return np.unique(run_starts)


def _solid(values: np.ndarray) -> np.ndarray:
    """Where a value fills an area, and is not a shade along an outline."""
    return ndimage.minimum_filter(values, 3) == ndimage.maximum_filter(values, 3)


def _flatten_alpha(picture: Image.Image, path: Path) -> Image.Image:
    """Transparent means background. A mask of one colour has its shape, or its classes, in the alpha channel alone."""
    alpha, colours = np.asarray(picture.getchannel("A")), np.asarray(picture.convert("RGB"))
    levels = distinct(alpha)
    if len(levels) == 1:
        return Image.fromarray(colours)
    has_soft_edges = len(levels) > _MAX_CRISP_VALUES
    visible = alpha > (levels[-1] // 2 if has_soft_edges else 0)
    if has_soft_edges and alpha[_solid(alpha) & ~visible].any():
        raise UserError(f"{path}: has a translucent class and soft outlines; save it without smoothing")
    shown = pack(colours[visible])
    if not has_soft_edges:
        marks = distinct(shown.astype(np.int64) << 8 | alpha[visible])
        if len(distinct(shown)) == 1 < len(marks):
            return Image.fromarray(alpha)
        if len(distinct(shown)) < len(marks) <= _MAX_CRISP_VALUES:
            raise UserError(f"{path}: has one colour in several opacities; give each class a colour of its own")
    if not shown.any():
        return Image.fromarray(visible)
    if np.count_nonzero(alpha == 0) > np.count_nonzero(shown == 0) > shown.size / 100:
        raise UserError(f"{path}: has a black class on a transparent background; give it another colour")
    return Image.fromarray(colours * visible[..., None])


def _deep_values(picture: Image.Image, path: Path) -> np.ndarray:
    """Brightness is brought to 8 bits. Small labels beside a void value of 65535 are not brightness."""
    deep = np.asarray(picture)
    if not ((deep >= 0) & (deep <= DEEP_WHITE) & (deep == np.rint(deep))).all():
        raise UserError(f"{path}: holds values that are not whole numbers from 0 to {DEEP_WHITE}")
    deep = deep.astype(np.int32)
    present = distinct(deep)
    is_blurred = len(present) > _MAX_CRISP_VALUES and present[-2] > DEEP_WHITE // 2
    is_brightness = present[-1] == DEEP_WHITE and (is_blurred or not (present % 257).any())
    return (deep // 257).astype(np.uint8) if is_brightness else deep


def _exact_values(picture: Image.Image, path: Path) -> tuple[np.ndarray, dict[int, int]]:
    if picture.mode == "P":
        indices = np.asarray(picture)
        used = distinct(indices)
        colours = pack(np.resize(picture.getpalette() or [0], (256, 3)))
        if len(set(colours[used])) < len(used):
            return indices, {}
        return colours[indices], {int(colours[index]): int(index) for index in used}
    if picture.mode.startswith(("I", "F")):
        return _deep_values(picture, path), {}
    if picture.mode in ("1", "L"):
        return np.asarray(picture.convert("L")), {}
    return pack(np.asarray(picture.convert("RGB"))), {}


def _has_soft_edges(values: np.ndarray, present: np.ndarray) -> bool:
    """Many values, most of which fill no area, are shades along an outline rather than classes."""
    if len(present) <= _MAX_CRISP_VALUES or present[-2] < 128:
        return False
    solid = values[_solid(values)]
    return solid.size == 0 or len(distinct(solid)) < len(present) / 2


def _has_several_hues(colours: np.ndarray) -> bool:
    """Of rows of RGB. This tells thin lines apart, which fill no area."""
    hues = colours / colours.max(axis=1, keepdims=True)
    strangers = np.abs(hues - np.median(hues, axis=0)).max(axis=1) > 0.45
    return bool(strangers.mean() > 0.05)


def _split_at_half(picture: Image.Image, path: Path) -> np.ndarray:
    """One object on black, from a noisy or soft mask. Several objects cannot be told apart along their outlines."""
    rgb = np.asarray(picture.convert("RGB"))
    red_or_green = np.maximum(rgb[..., 0], rgb[..., 1])
    brightness = np.maximum(red_or_green, rgb[..., 2])
    if not brightness.any():
        return brightness
    if brightness.max() <= NOISE:
        raise UserError(f"{path}: is a lossy mask with levels up to {brightness.max()}, lost in its noise; use PNG")
    calm = ndimage.uniform_filter(brightness, 3)
    low, high = ndimage.minimum_filter(calm, 5), ndimage.maximum_filter(calm, 5)
    solid = rgb[(low > NOISE) & (high - low <= NOISE // 2)]
    level = np.median(solid if len(solid) else rgb[brightness > 0.9 * brightness.max()], axis=0)
    is_grey = np.ptp(level) <= NOISE // 2
    if is_grey and (level.max() >= WHITE - NOISE or not len(solid)):
        value, peak = WHITE, WHITE
    else:
        value, peak = int(pack(np.full(3, level.mean()) if is_grey else level)), level.max()
    marked = brightness > peak / 2
    has_other_levels = np.count_nonzero(np.abs(solid - level).max(axis=1) > NOISE) > 16
    if has_other_levels or (marked.any() and _has_several_hues(rgb[marked][:: 1 + marked.size // 100_000])):
        raise UserError(f"{path}: has several classes and lossy or soft outlines; save it as PNG, without smoothing")
    return marked * np.min_scalar_type(value).type(value)


def read_picture_mask(path: Path) -> Mask:
    picture, orientation = open_picture(path)
    is_lossy = picture.format in ("JPEG", "MPO")
    if picture.mode in ("RGBA", "LA"):
        picture = _flatten_alpha(picture, path)
    if not is_lossy:
        values, palette_indices = _exact_values(picture, path)
        present = distinct(values)
        is_deep = picture.mode.startswith(("I", "F"))
        if (is_deep and present[-1] > WHITE) or not _has_soft_edges(values, present):
            return Mask(values, tuple(present.tolist()), orientation, palette_indices)
        if is_deep:
            picture = Image.fromarray(values.astype(np.uint8))
    values = _split_at_half(picture, path)
    return Mask(values, tuple(distinct(values).tolist()), orientation, was_soft=True)
