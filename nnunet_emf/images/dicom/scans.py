"""Reading DICOM images, as volumes or as pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.images.channels import Pixels, fit_channels
from nnunet_emf.images.dicom.listing import Series, list_dicom, list_dicom_files
from nnunet_emf.images.dicom.pixels import rescaled, stored_frames
from nnunet_emf.images.dicom.planes import read_dataset, text
from nnunet_emf.images.dicom.stacks import geometry_of, grouped
from nnunet_emf.images.failures import reading
from nnunet_emf.images.formats import is_dicom
from nnunet_emf.images.volumes import Volume, check_size, join_channels
from nnunet_emf.system.files import is_clutter


def find_series(paths: Sequence[Path]) -> Series:
    """The one scan in some files or in a folder. Subfolders count only if the folder itself has no DICOM file."""
    source = paths[0]
    if source.is_dir():
        paths = [file for file in sorted(source.iterdir()) if not is_clutter(file.name) and is_dicom(file)]
    content = list_dicom_files(paths)
    if source.is_dir() and not content.series and not content.damaged:
        content = list_dicom(source)
    if content.damaged:
        raise UserError(next(iter(content.damaged.values())))
    if not content.series and source.is_file():
        raise UserError(f"{source}: {content.left_out.get(source, 'is a segmentation, not an image')}")
    if len(content.series) != 1:
        raise UserError(f"{source}: holds {len(content.series)} DICOM series, not one")
    if problem := content.series[0].problem:
        raise UserError(problem)
    return content.series[0]


def _read_voxels(series: Series) -> np.ndarray:
    """Shape (frames, z, y, x, samples). Each file is decoded once."""
    shape = (series.frames, len(series.stack), *series.stack[0][0].shape)
    check_size(shape[::-1], series.location)
    places = [(plane, frame, z) for z, frames in enumerate(series.stack) for frame, plane in enumerate(frames)]
    voxels = None
    for in_file in grouped(places, lambda place: place[0].file):
        path = in_file[0][0].file
        with reading(path):
            stored = stored_frames(read_dataset(path), path)
            for plane, frame, z in in_file:
                values = rescaled(stored[plane.frame], plane)
                if voxels is None:
                    voxels = np.zeros((*shape, values.shape[-1]), values.dtype)
                voxels = voxels.astype(np.result_type(voxels, values), copy=False)
                voxels[frame, z] = values
    assert voxels is not None
    return voxels


def _read_scan(series: Series) -> Volume:
    voxels = _read_voxels(series)
    if voxels.shape[-1] == 1:
        return Volume(voxels[..., 0], geometry_of(series.stack))
    if series.frames > 1:
        raise UserError(f"{series.location}: is a colour video, which is not supported; save one frame a file")
    return Volume(np.moveaxis(voxels[0], -1, 0), geometry_of(series.stack))


def _read_frame(path: Path) -> Pixels:
    series = find_series([path])
    if (count := len(series.planes)) > 1:
        raise UserError(f"{path}: holds {count} frames, where one picture is wanted; save one frame a file")
    return Pixels(_read_voxels(series)[0, 0])


def read_image(paths: Sequence[Path], channels: int | None, as_picture: bool) -> Volume:
    if as_picture:
        return fit_channels([_read_frame(path) for path in paths], paths, channels)
    sources = [[path] for path in paths] if paths[0].is_dir() else [list(paths)]
    found = [find_series(source) for source in sources]
    return join_channels([_read_scan(series) for series in found], [series.location for series in found])


def read_mask(path: Path) -> Volume:
    return _read_scan(find_series([path]))


def read_note(path: Path) -> str:
    dataset = read_dataset(path, with_pixels=False)
    return text(dataset, "ImageComments") or text(dataset, "StructureSetDescription")
