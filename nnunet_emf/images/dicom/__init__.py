"""DICOM series."""

import locale
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from nnunet_emf.errors import UserError
from nnunet_emf.images.volumes import Volume, check_intensities, check_size, check_square, read_header, reading

_LOCALE_LOCK = threading.Lock()


@contextmanager
def _reading_dicom(path: Path) -> Iterator[None]:
    """ITK's DICOM code leaves the process in the C locale, where Python reads every text file as ASCII."""
    with _LOCALE_LOCK, reading(path):
        before = locale.setlocale(locale.LC_ALL)
        try:
            yield
        finally:
            locale.setlocale(locale.LC_ALL, before)


def is_dicom(path: Path) -> bool:
    """Scanners name these files anything, so the file's own mark decides."""
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM" and path.name.upper() != "DICOMDIR"


def list_series(folder: Path) -> list[list[Path]]:
    """The files of each series in a folder, in the order of their slices."""
    with _reading_dicom(folder):
        reader = sitk.ImageSeriesReader
        series = sorted(reader.GetGDCMSeriesIDs(str(folder)))
        return [[Path(name) for name in reader.GetGDCMSeriesFileNames(str(folder), each)] for each in series]


def _check_stack(files: Sequence[Path]) -> None:
    """ITK would stack uneven or tilted slices as if they were even and square."""
    headers = [read_header(file) for file in files]
    check_size((*headers[0].GetSize(), len(files)), files[0].parent)
    steps = np.diff([header.GetOrigin() for header in headers], axis=0)
    step = np.median(steps, axis=0)
    if not step.any() or np.abs(steps - step).max() > 0.1 * np.linalg.norm(step):
        raise UserError(
            f"{files[0].parent}: its slices are missing, unevenly spaced or repeated in time; convert it to NIfTI"
        )
    check_square(np.column_stack([*np.reshape(headers[0].GetDirection(), (3, 3)).T[:2], step]), files[0].parent)


def read_dicom(paths: Sequence[Path]) -> Volume:
    """From a series' files in order, one file, or a folder with one series."""
    if paths[0].is_dir():
        series = list_series(paths[0])
        if len(series) != 1:
            raise UserError(f"{paths[0]}: holds {len(series)} DICOM series, not one")
        paths = series[0]
    with _reading_dicom(paths[0]):
        if len(paths) > 1:
            _check_stack(paths)
        image = sitk.ReadImage([str(path) for path in paths]) if len(paths) > 1 else read_header(paths[0]).Execute()
    volume = Volume.from_itk(image, paths[0])
    check_intensities(volume.voxels, paths[0])
    return volume
