"""NRRD, MHA and the other volumes that SimpleITK reads."""

import gzip
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from nnunet_emf.errors import UserError
from nnunet_emf.images.geometry import MILLIMETRES_PER_UNIT, Geometry
from nnunet_emf.images.volumes import Volume, check_itk_header, join_channels, to_itk

_NOTE_KEY = "descrip"
_UNCHECKED_ENDINGS = (".gipl", ".gipl.gz", ".mrc", ".vtk")
_UNIT_LINE = re.compile(r"^(?:space ?units:|units:|DistanceUnits *=)(.*)$", re.MULTILINE)
_HEADER_END = re.compile(rb"\r?\n\r?\n|ElementDataFile")

sitk.ProcessObject.SetGlobalWarningDisplay(False)


def read_header(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    check_itk_header(reader, path, reader.GetNumberOfComponents())
    return reader


def _read_unit(path: Path) -> str:
    """ITK passes over the units in NRRD and MHA headers. A word that is no length, such as "pixel", counts as mm."""
    with path.open("rb") as file:
        header = _HEADER_END.split(file.read(1 << 16), 1)[0].decode(errors="replace")
    words = re.findall(r"\w+", " ".join(_UNIT_LINE.findall(header)).lower())
    units = {unit for word in words if word != "ms" and (unit := word.removesuffix("s")) in MILLIMETRES_PER_UNIT}
    if len({MILLIMETRES_PER_UNIT[unit] for unit in units}) > 1:
        raise UserError(f"{path}: gives its axes in different units ({', '.join(sorted(units))}); save it in one")
    factor = MILLIMETRES_PER_UNIT[min(units, default="mm")]
    return next(unit for unit, each in MILLIMETRES_PER_UNIT.items() if each == factor)


def _scaled(geometry: Geometry, factor: float) -> Geometry:
    def scale(values: tuple[float, ...]) -> tuple[float, ...]:
        return (*(value * factor for value in values[:3]), *values[3:])

    return replace(geometry, spacing=scale(geometry.spacing), origin=scale(geometry.origin))


def _check_length(path: Path, volume: Volume) -> None:
    """ITK fills what a GIPL, MRC or VTK file lacks with whatever was in memory."""
    if path.name.lower().endswith(_UNCHECKED_ENDINGS):
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            is_text = b"\nASCII" in file.read(512)
            if not is_text and file.seek(0, io.SEEK_END) < volume.voxels.nbytes:
                raise UserError(f"{path}: is truncated: it is shorter than its header says")


def read_mask(path: Path) -> Volume:
    volume = Volume.from_itk(read_header(path).Execute(), path)
    _check_length(path, volume)
    unit = _read_unit(path)
    return Volume(volume.voxels, replace(_scaled(volume.geometry, MILLIMETRES_PER_UNIT[unit]), source_unit=unit))


def read_image(paths: Sequence[Path], channels: int | None, as_picture: bool) -> Volume:
    return join_channels([read_mask(path) for path in paths], paths)


def _declare_unit(path: Path, unit: str, dimensions: int) -> None:
    """ITK writes no units, so the line is put in after it."""
    if path.suffix.lower() in (".nrrd", ".nhdr"):
        before, line = "\nencoding:", "\nspace units:" + f' "{unit}"' * dimensions
    else:
        before, line = "\nDimSize", f"\nDistanceUnits = {unit}"
    path.write_bytes(path.read_bytes().replace(before.encode(), (line + before).encode(), 1))


def write(path: Path, volume: Volume, note: str, fields: dict[str, str] | None = None) -> None:
    unit = volume.geometry.source_unit
    factor = MILLIMETRES_PER_UNIT.get(unit, 1.0)
    image = to_itk(Volume(volume.voxels, _scaled(volume.geometry, 1 / factor)))
    for key, value in {_NOTE_KEY: note, **(fields or {})}.items():
        if value:
            image.SetMetaData(key, value)
    sitk.WriteImage(image, str(path), useCompression=True)
    if factor != 1:
        _declare_unit(path, unit, image.GetDimension())


def read_note(path: Path) -> str:
    header = read_header(path)
    return str(header.GetMetaData(_NOTE_KEY)) if header.HasMetaDataKey(_NOTE_KEY) else ""
