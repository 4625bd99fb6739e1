"""Pictures of masks on their images."""

import colorsys
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

# Steps of the golden ratio keep neighbouring labels far apart in hue. Label 0 is black.
PALETTE = np.array(
    [(0, 0, 0), *(colorsys.hsv_to_rgb((0.33 + 0.618 * label) % 1, 0.9, 255) for label in range(255))]
).astype(np.uint8)
OVERLAY, CUTOUT = ".overlay.png", ".cutout.png"
"""The endings of the pictures that lie beside a predicted mask."""
_CAPTION_HEIGHT = 14


def fullest_slice(voxels: np.ndarray, labels: np.ndarray) -> tuple[Image.Image, np.ndarray]:
    """From arrays of shape (z, y, x), the slice with the most foreground, as a grey picture and its labels."""
    index = np.argmax([np.count_nonzero(plane) for plane in labels])
    grey = np.interp(voxels[index], np.percentile(voxels[index], (0.5, 99.5)), (0, 255))
    return Image.fromarray(grey.astype(np.uint8)), labels[index]


def overlay(picture: Image.Image, labels: np.ndarray, side: int | None = None) -> Image.Image:
    """The picture, with its long side scaled to `side`, under a tint and an outline for each label."""
    scale = (side or max(picture.size)) / max(picture.size)
    size = (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    pixels = np.array(picture.resize(size, reducing_gap=2).convert("RGB"))
    labels = np.asarray(Image.fromarray(labels.astype(np.uint8)).resize(size, Image.Resampling.NEAREST))
    around = np.pad(labels, 1, mode="edge")
    neighbours = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
    inside = labels > 0
    opacity = np.where(np.any([labels != other for other in neighbours], axis=0)[inside], 1, 0.25)[:, None]
    pixels[inside] = pixels[inside] * (1 - opacity) + PALETTE[labels[inside]] * opacity
    return Image.fromarray(pixels)


def contact_sheet(tiles: Sequence[tuple[str, Image.Image]], columns: int = 10) -> Image.Image:
    """Captioned tiles in rows."""
    columns = min(columns, len(tiles))
    width = max(tile.width for _, tile in tiles) + 2
    height = max(tile.height for _, tile in tiles) + _CAPTION_HEIGHT
    sheet = Image.new("RGB", (columns * width, math.ceil(len(tiles) / columns) * height))
    for index, (caption, tile) in enumerate(tiles):
        cell = Image.new("RGB", (width, height))
        cell.paste(tile, (0, _CAPTION_HEIGHT))
        ImageDraw.Draw(cell).text((2, 1), caption, fill="white")
        sheet.paste(cell, (index % columns * width, index // columns * height))
    return sheet
