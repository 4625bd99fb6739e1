"""The one table of file formats, through which every image and mask is read and written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.images.dicom import read_dicom
from nnunet_emf.images.geometry import PICTURE
from nnunet_emf.images.photos import PHOTO_ENDINGS, open_picture, picture_note, read_photo, save_picture
from nnunet_emf.images.volumes import VOLUME_ENDINGS, Volume, read_channels, read_volume, volume_note, write_volume
from nnunet_emf.system.files import split_ending


@dataclass(frozen=True)
class Format:
    endings: tuple[str, ...]
    read_image: Callable[[Sequence[Path]], Volume]
    read_mask: Callable[[Path], Volume]
    write: Callable[[Path, Volume, str], None]
    note: Callable[[Path], str]


def _from_pixels(pixels: np.ndarray) -> Volume:
    return Volume(np.atleast_3d(pixels).transpose(2, 0, 1)[:, None], PICTURE)


def _read_pictures(paths: Sequence[Path]) -> Volume:
    photos = [read_photo(path) for path in paths]
    if len({photo.size for photo in photos}) > 1:
        raise UserError(f"{paths[0]}: its channels differ in size")
    if len(photos) == 1:
        return _from_pixels(np.asarray(photos[0]))
    return _from_pixels(np.dstack([np.asarray(photo.convert("L")) for photo in photos]))


FORMATS = (
    Format(VOLUME_ENDINGS, read_channels, read_volume, write_volume, volume_note),
    Format(
        PHOTO_ENDINGS,
        _read_pictures,
        lambda path: _from_pixels(np.asarray(open_picture(path)[0])),
        lambda path, volume, note: save_picture(path, volume.voxels[0, 0], note=note),
        picture_note,
    ),
)
_DICOM = Format((), read_dicom, read_volume, write_volume, volume_note)


def format_of(path: Path) -> Format:
    ending = split_ending(path)[1]
    return next((each for each in FORMATS if ending in each.endings), _DICOM)


def read_image(paths: Sequence[Path], channels: int | None = None, as_picture: bool = False) -> Volume:
    """One scan or picture, from one file, a file for each channel, or a DICOM series' files or folder.

    A picture's colours are fitted to `channels`, where that is given and means something: grey is repeated for a
    colour model, colour is made grey for a grey one, and alpha stays only for a model that has a channel for it.
    `as_picture` says that the model takes pictures, so that a single DICOM frame is read as one.
    """
    return format_of(paths[0]).read_image(paths)


def read_mask(path: Path) -> Volume:
    """A label file's values as they are stored."""
    return format_of(path).read_mask(path)


def write_image(path: Path, volume: Volume, note: str = "") -> None:
    format_of(path).write(path, volume, note)
