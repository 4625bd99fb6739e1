"""The one table of file formats, through which every image and mask is read and written."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from nnunet_emf.errors import UserError
from nnunet_emf.images.failures import reading
from nnunet_emf.images.photos import UNREADABLE_ENDINGS
from nnunet_emf.images.pictures import fits_png
from nnunet_emf.images.volumes import Volume


class Reader(Protocol):
    """What a format's module offers. `write` is needed only where a mask's ending leads to the module."""

    def read_image(self, paths: Sequence[Path], channels: int | None, as_picture: bool) -> Volume: ...
    def read_mask(self, path: Path) -> Volume: ...
    def write(self, path: Path, volume: Volume, note: str) -> None: ...
    def read_note(self, path: Path) -> str: ...


@dataclass(frozen=True)
class Format:
    endings: tuple[str, ...]
    module: str
    """Imported when it is first used, so that no file waits for another format's library."""
    volume_mask: str | None
    """The ending of a volume's mask: "" for the file's own, and None where the format holds no volumes."""
    holds_pictures: bool = False
    """A picture's mask is always a PNG file."""
    data_endings: tuple[str, ...] = ()
    """Of the files that hold the voxels beside a header."""

    @property
    def reader(self) -> Reader:
        return cast(Reader, import_module(f"nnunet_emf.images.{self.module}"))

    def note(self, path: Path) -> str:
        """The note that `write_image` left in a file; empty for any other file."""
        with suppress(UserError), reading(path):
            return self.reader.read_note(path)
        return ""


_RAW = (".raw", ".raw.gz", ".zraw")
_RARE_PICTURES = (".jfif", ".jpe", ".jp2", ".j2k", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".pcx", ".qoi")
DICOM = Format((".dcm", ".dicom", ".ima"), "dicom.scans", ".nii.gz", holds_pictures=True)
FORMATS = (
    Format((".nii.gz", ".nii"), "nifti", ""),
    Format((".hdr", ".hdr.gz"), "nifti", ".nii.gz", data_endings=(".img", ".img.gz", ".mat")),
    Format((".mgz", ".mgh", ".mnc", ".mnc.gz", ".nii.bz2"), "nifti", ".nii.gz"),
    Format((".par", ".head"), "nifti", ".nii.gz", data_endings=(".rec", ".brik", ".brik.gz")),
    Format((".nrrd", ".mha", ".gipl"), "itk", ""),
    Format((".nhdr",), "itk", ".nrrd", data_endings=_RAW),
    Format((".mhd",), "itk", ".mha", data_endings=_RAW),
    Format((".vtk", ".mrc", ".gipl.gz"), "itk", ".nii.gz"),
    Format((".tif", ".tiff"), "tiff", "", holds_pictures=True),
    Format((".lsm", ".btf"), "tiff", ".tif", holds_pictures=True),
    Format((".png", ".jpg", ".jpeg", ".bmp", ".webp", ".gif", *_RARE_PICTURES), "pictures", None, holds_pictures=True),
    DICOM,
)
_BY_ENDING = {ending: each for each in FORMATS for ending in each.endings}
# Without the mark, a file starts with a tag of group 2 or 8, in either byte order.
_FIRST_TAGS = ((2, 0), (2, 1), (8, 0), (8, 1), (8, 5), (8, 8), (8, 0x12), (8, 0x16))
_BARE_DICOM_STARTS = tuple(struct.pack(f"{order}HH", *tag) for tag in _FIRST_TAGS for order in "<>")


def known_ending(path: Path) -> str:
    """The ending by which the table knows a file, in lower case; empty if there is none."""
    name = path.name.lower()
    return next((ending for ending in _BY_ENDING if name.endswith(ending)), "")


def stem_of(path: Path) -> str:
    """The name without a known ending. Scanners name files by numbers with dots, whose last part is no ending."""
    return path.name[: len(path.name) - len(known_ending(path))]


def is_dicom(path: Path) -> bool:
    """Scanners name these files anything, so the file's own mark decides where its ending does not."""
    if ending := known_ending(path):
        return ending in DICOM.endings
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(132)
            return start[128:] == b"DICM" or (start.startswith(_BARE_DICOM_STARTS) and not header_of(path))
    return False


def header_of(path: Path) -> Path | None:
    """The header beside a file that holds only voxels, as scan.hdr beside scan.img."""
    for each in FORMATS:
        for data_ending in each.data_endings:
            if path.name.lower().endswith(data_ending):
                stem = path.name[: -len(data_ending)]
                headers = [path.with_name(stem + case(end)) for end in each.endings for case in (str.lower, str.upper)]
                if header := next(filter(Path.is_file, headers), None):
                    return header
    return None


def format_of(path: Path) -> Format:
    """By the ending. DICOM is the format of folders, and of files that have no known ending."""
    return DICOM if path.is_dir() else _BY_ENDING.get(known_ending(path), DICOM)


def _readable(path: Path) -> Path:
    """The file to open for `path`."""
    if not path.exists():
        raise UserError(f"{path}: does not exist")
    if known_ending(path) or path.is_dir() or is_dicom(path):
        return path
    if header := header_of(path):
        return header
    kind = f"{path.suffix.lower()} files are" if path.suffix else "its format is"
    advice = "JPEG, PNG or TIFF" if path.suffix.lower() in UNREADABLE_ENDINGS else "NIfTI, NRRD, DICOM, PNG or TIFF"
    raise UserError(f"{path}: {kind} not supported; save it as {advice}")


def read_image(paths: Sequence[Path], channels: int | None = None, as_picture: bool = False) -> Volume:
    """One scan or picture, from one file, a file for each channel, or a DICOM series' files or folder.

    A picture keeps its depth. Its colours are fitted to `channels`, where that is given and means something: grey
    becomes 8-bit RGB for a colour model, colour is made grey for a grey one, and alpha stays only for a model that has
    a channel for it. `as_picture` says that pictures are wanted, so that a single DICOM frame is read as one, and the
    few pages of a TIFF file as channels.
    """
    paths = [_readable(path) for path in paths]
    with reading(paths[0]):
        return format_of(paths[0]).reader.read_image(paths, channels, as_picture)


def read_mask(path: Path) -> Volume:
    """A label file's values as they are stored."""
    path = _readable(path)
    with reading(path):
        return format_of(path).reader.read_mask(path)


def write_image(path: Path, volume: Volume, note: str = "") -> None:
    """Any picture fits a TIFF file; `lossless_ending` says which fit PNG too."""
    format_of(path).reader.write(path, volume, note)


def lossless_ending(picture: Volume) -> str:
    return ".png" if fits_png(picture) else ".tif"
