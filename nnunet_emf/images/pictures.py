"""PNG, JPEG and the other pictures that Pillow reads, in their own depth and channels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from nnunet_emf.images.channels import Pixels, as_volume, fit_channels
from nnunet_emf.images.photos import has_grey_palette, open_picture, picture_note, save_picture, turn_upright
from nnunet_emf.images.volumes import Volume

_PNG_SIGNATURE = b"\x89PNG"
_DEEP_PNG_KINDS = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # 16 bits of RGB, grey with alpha, and RGBA
_PNG_LAYOUTS = {("uint8", 1), ("uint8", 3), ("uint8", 4), ("uint16", 1)}

read_note = picture_note


def _is_deep_png(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(26)
    return start.startswith(_PNG_SIGNATURE) and start[24:] in _DEEP_PNG_KINDS


def _plain_mode(picture: Image.Image) -> str:
    """The mode whose values are what a viewer shows: grey or RGB, with or without alpha."""
    if picture.mode in ("L", "LA", "RGB", "RGBA") or picture.mode.startswith(("I", "F")):
        return picture.mode
    if picture.mode == "1":
        return "L"
    if has_grey_palette(picture):
        return "LA" if picture.has_transparency_data else "L"
    return "RGBA" if picture.has_transparency_data else "RGB"


def read_pixels(path: Path) -> Pixels:
    picture, orientation = open_picture(path)
    if _is_deep_png(path):  # Pillow would keep only the upper 8 bits.
        from imagecodecs import png_decode

        values = turn_upright(png_decode(path.read_bytes()), orientation)
        return Pixels(values, has_alpha=values.shape[2] in (2, 4))
    mode = _plain_mode(picture)
    values = np.atleast_3d(np.asarray(picture if mode == picture.mode else picture.convert(mode)))
    return Pixels(values.astype(values.dtype.newbyteorder("="), copy=False), has_alpha=mode.endswith("A"))


def read_image(paths: Sequence[Path], channels: int | None, as_picture: bool) -> Volume:
    return fit_channels([read_pixels(path) for path in paths], paths, channels)


def read_mask(path: Path) -> Volume:
    return as_volume(np.asarray(open_picture(path)[0]))


def fits_png(volume: Volume) -> bool:
    """Whether a PNG file holds this picture without loss, for nnU-Net's own reader too."""
    return (volume.voxels.dtype.name, len(volume.voxels)) in _PNG_LAYOUTS


def write(path: Path, volume: Volume, note: str) -> None:
    if not fits_png(volume):
        raise ValueError(f"{path}: {len(volume.voxels)} channels of {volume.voxels.dtype} need a TIFF file")
    values = volume.voxels[:, 0].transpose(1, 2, 0)
    save_picture(path, values[..., 0] if values.shape[2] == 1 else values, note=note)
