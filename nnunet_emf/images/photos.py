"""Photographs and other 2D pictures, upright and as 8-bit RGB."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from nnunet_emf.errors import UserError

PHOTO_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".gif")
UNREADABLE_ENDINGS = (".heic", ".heif", ".dng", ".cr2", ".nef", ".psd", ".cr3", ".arw", ".jxl", ".exr")
MAX_PIXELS = 250_000_000
_UNSUPPORTED_MARKS = {
    "HEIC under another name": rb".{4}ftyp(hei|mif)",
    "DICOM under a picture's name": rb".{128}DICM",
    "a JPEG of more than 8 bits": rb"\xff\xd8.*\xff[\xc1-\xc3]\x00.[\x09-\x10]",
}

# Pillow's own guard would warn about, then refuse, the 108 and 200 megapixels that phones take.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS


def check_pixel_count(count: int, path: Path) -> None:
    if count > MAX_PIXELS:
        raise _too_large(path)


def _too_large(path: Path) -> UserError:
    return UserError(f"{path}: is larger than the limit of {MAX_PIXELS // 10**6} megapixels")


def _unsupported_kind(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(1 << 16)
    return next((kind for kind, mark in _UNSUPPORTED_MARKS.items() if re.match(mark, start, re.DOTALL)), None)


def open_picture(path: Path) -> tuple[Image.Image, int]:
    """The decoded picture, turned upright, and the EXIF orientation that it was stored in (1 when upright)."""
    try:
        with Image.open(path) as picture:
            check_pixel_count(picture.width * picture.height, path)
            # Phones store a preview or depth map as a second frame of a JPEG (MPO).
            if picture.format != "MPO" and getattr(picture, "is_animated", False):
                raise UserError(f"{path}: holds several pages; save one picture a file, or a volume as NIfTI")
            orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
            ImageOps.exif_transpose(picture, in_place=True)
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except (OSError, SyntaxError, ValueError) as error:
        if isinstance(error, Image.UnidentifiedImageError) and (kind := _unsupported_kind(path)):
            raise UserError(f"{path}: is {kind}, which is not supported; save it as PNG or TIFF") from error
        raise UserError(f"{path}: is truncated or not a picture ({error})") from error
    return picture, orientation if orientation in range(1, 9) else 1


def turn_upright(stored: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation to an array whose first axes are height and width."""
    turned = stored.swapaxes(0, 1) if orientation >= 5 else stored
    return np.flip(turned, [(), (1,), (0, 1), (0,)][(orientation - 1) % 4])


def to_eight_bits(values: np.ndarray) -> np.ndarray:
    """For what takes only 8 bits. A few saturated pixels, or a large offset, do not flatten the picture."""
    if values.dtype == np.uint8:
        return values
    low, high = np.percentile(values, (0.1, 99.9), method="nearest").tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    black = min(float(values.min()), 0)
    # By value, not by type, as nnU-Net hands over every picture as floats.
    if values.dtype.kind == "f" and (values != np.rint(values)).any():
        white = float(values.max())
    else:
        # Cameras put 10, 12 or 14 bits in a 16-bit file, so white follows the bits in use.
        bits = max(8, int(high - black).bit_length())
        white = black + 2 ** (bits + bits % 2) - 1
    if high - low < (white - black) / 8:
        black, white = low, high
    scaled = (values.astype(np.float32) - black) * (255 / (white - black or 1))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)


def count_bands(path: Path) -> int:
    """From the header alone. A file that Pillow cannot open counts as grey, and is judged when it is read."""
    with suppress(Exception), Image.open(path) as picture:
        return 3 if picture.mode == "P" and not has_grey_palette(picture) else len(picture.getbands())
    return 1


def has_grey_palette(picture: Image.Image) -> bool:
    """GIF and BMP store grey with a palette."""
    return picture.mode == "P" and not np.ptp(np.reshape(picture.getpalette() or [], (-1, 3)), axis=1).any()


def save_picture(path: Path, pixels: np.ndarray, palette: np.ndarray | None = None, note: str = "") -> None:
    """Writes no EXIF, so no place or camera. A palette colours labels without changing them."""
    picture, texts = Image.fromarray(pixels), PngImagePlugin.PngInfo()
    if palette is not None:
        picture.putpalette(palette.tobytes())
    if note:
        texts.add_text("Software", note)
    picture.save(path, compress_level=1, pnginfo=texts)


def picture_note(path: Path) -> str:
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as picture:
        return str(picture.info.get("Software", ""))
    return ""
