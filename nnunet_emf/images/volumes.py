"""Medical images with their geometry, through SimpleITK and, for NIfTI, nibabel.

ITK's NIfTI reader turns NaN into 0 and fills a truncated file with zeros, both in silence. It refuses rounded direction
cosines or, when told to accept them, transposes them.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import SimpleITK as sitk

from nnunet_emf.errors import UserError
from nnunet_emf.images.geometry import LPS_TO_RAS, PICTURE, AxisOrder, Geometry
from nnunet_emf.system.files import split_ending

NIFTI_ENDINGS = (".nii.gz", ".nii")
VOLUME_ENDINGS = (*NIFTI_ENDINGS, ".nrrd", ".mha", ".nhdr", ".mhd", ".gipl")
MAX_VOXELS = 2**31
_MAX_SKEW = 0.01  # the cosine between two axes: 0.6 degrees off square
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_MILLIMETRES_PER_UNIT = {1: 1000, 3: 0.001}  # NIfTI's codes for metres and microns


@dataclass(frozen=True)
class Volume:
    voxels: np.ndarray
    """Shape (frames or channels, z, y, x), whatever the file's dimension."""
    geometry: Geometry

    @property
    def is_picture(self) -> bool:
        """Whether it is a 2D picture, which has no size in millimetres."""
        return self.geometry == PICTURE

    @classmethod
    def from_itk(cls, image: sitk.Image, name: object = "the image") -> "Volume":
        check_itk_header(image, name, image.GetNumberOfComponentsPerPixel())
        voxels = sitk.GetArrayFromImage(image)
        if voxels.dtype.kind == "c":
            raise UserError(f"{name}: holds complex voxels; save one real number a voxel")
        if image.GetNumberOfComponentsPerPixel() > 1:
            voxels = np.moveaxis(voxels, -1, 0)
        return cls(four_axes(voxels, image.GetSize()), _geometry(image))


def four_axes(voxels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return voxels.reshape(-1, *(*size, 1)[2::-1])


def _geometry(header: Any) -> Geometry:
    return Geometry(header.GetSpacing(), header.GetOrigin(), header.GetDirection())


def is_square(axes: np.ndarray) -> bool:
    """Whether the columns are at right angles."""
    lengths = np.linalg.norm(axes, axis=0)
    if not lengths.all():
        return False
    cosines = axes.T @ axes / np.outer(lengths, lengths)
    return bool(np.abs(cosines - np.eye(len(lengths))).max() <= _MAX_SKEW)


def check_square(axes: np.ndarray, name: object) -> None:
    if not is_square(axes):
        raise UserError(f"{name}: has a shear: its axes are not at right angles. Resample it to a square grid")


def check_size(size: tuple[int, ...], name: object) -> None:
    if math.prod(size) > MAX_VOXELS:
        raise UserError(f"{name}: claims {' x '.join(map(str, size))} voxels, more than the limit of {MAX_VOXELS:,}")


def check_itk_header(header: Any, name: object, components: int) -> None:
    if header.GetDimension() > 4:
        raise UserError(f"{name}: has {header.GetDimension()} dimensions; the limit is 4")
    check_size((*header.GetSize(), components) if components > 1 else header.GetSize(), name)
    check_square(_geometry(header).axes, name)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    damage = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError, zlib.error)
    try:
        yield
    except (RuntimeError, OSError, EOFError, ValueError, *damage) as error:
        reason = str(error).strip().rsplit("\n", 1)[-1]
        raise UserError(f"{path}: is truncated or not an image ({reason})") from error


def read_header(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    check_itk_header(reader, path, reader.GetNumberOfComponents())
    return reader


def _nifti_spacing(scales: np.ndarray, pixdim: np.ndarray, path: Path) -> np.ndarray:
    """Where the affine and pixdim disagree, the one that says 1 x 1 x 1 was never filled in."""
    if np.allclose(scales, pixdim, rtol=0.02) or np.allclose(scales, 1, rtol=0.02):
        return pixdim
    if np.allclose(pixdim, 1):
        return scales
    raise UserError(f"{path}: gives two spacings, {pixdim.round(3)} in pixdim and {scales.round(3)} in the sform")


def _nifti_geometry(header: Any, dimensions: int, path: Path) -> Geometry:
    n, pixdim = min(dimensions, 3), np.abs(header["pixdim"][1:5]).astype(float)
    direction, origin, spacing = np.eye(dimensions), np.zeros(dimensions), np.where(pixdim > 0, pixdim, 1)[:dimensions]
    if header["sform_code"] or header["qform_code"]:
        affine = LPS_TO_RAS @ header.get_best_affine()[:3]
        check_square(affine[:, :n], path)
        scales = np.linalg.norm(affine[:, :n], axis=0)
        left, _, right = np.linalg.svd(affine[:n, :n] / scales)
        direction[:n, :n], origin[:n] = left @ right, affine[:n, 3]  # the nearest axes at exact right angles
        spacing[:n] = _nifti_spacing(scales, spacing[:n], path)
    for values in (spacing, origin):
        values[:n] *= _MILLIMETRES_PER_UNIT.get(header["xyzt_units"] & 7, 1)
    copy = _geometry_header(header, header.get_data_shape()[:4]).binaryblock
    return Geometry(tuple(spacing.tolist()), tuple(origin.tolist()), tuple(direction.ravel().tolist()), copy)


def _read_nifti(path: Path) -> Volume:
    nifti: Any = nibabel.load(path, mmap=False)
    check_size(nifti.shape, path)
    shape = nifti.shape[:3] + tuple(side for side in nifti.shape[3:] if side > 1)
    if not 2 <= len(shape) <= 4:
        raise UserError(f"{path}: has {len(shape)} dimensions, not 2, 3 or 4")
    if nifti.get_data_dtype().kind not in "iuf":
        raise UserError(f"{path}: holds colour or complex voxels; save one real number a voxel")
    geometry = _nifti_geometry(nifti.header, len(shape), path)
    scaled = (nifti.dataobj.slope, nifti.dataobj.inter) != (1, 0)
    voxels = np.asarray(nifti.dataobj, dtype=np.float32 if scaled else nifti.get_data_dtype().newbyteorder("="))
    return Volume(four_axes(voxels.T, shape), geometry)


def _geometry_header(source: Any, shape: tuple[int, ...]) -> nibabel.Nifti1Header:
    """Only the geometry: free-text fields can name the patient, and intensity fields would not fit a mask."""
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    for field in _GEOMETRY_FIELDS:
        header[field] = source[field]
    return header


def read_volume(path: Path) -> Volume:
    """Reads an image or a label file. Raises UserError, which names the file, for anything that would mislead."""
    with reading(path):
        if split_ending(path)[1] in NIFTI_ENDINGS:
            return _read_nifti(path)
        return Volume.from_itk(read_header(path).Execute(), path)


def check_intensities(voxels: np.ndarray, name: object) -> None:
    low, high = voxels.min(), voxels.max()
    if not np.isfinite([low, high]).all():
        raise UserError(f"{name}: holds NaN or infinite voxels; replace them with a background value")
    if low == high:
        raise UserError(f"{name}: is constant: every voxel is {low}")


def on_grid_of(reference: Volume, volume: Volume, name: object) -> np.ndarray:
    """The voxels of `volume` in the axis order of `reference`, which must cover the same space."""
    turns = [AxisOrder.of(each.geometry) for each in (reference, volume)]
    voxels = turns[0].undo(turns[1].apply(volume.voxels))
    if voxels.shape[1:] != reference.voxels.shape[1:]:
        sizes = [" x ".join(map(str, each.voxels.shape[:0:-1])) for each in (volume, reference)]
        raise UserError(f"{name}: has size {sizes[0]}, but its image has {sizes[1]}")
    wanted, found = (_corners(each, turn) for each, turn in zip((reference, volume), turns, strict=True))
    if (apart := np.abs(wanted - found).max()) > min(reference.geometry.spacing[:3]) / 2:
        raise UserError(f"{name}: lies up to {apart:.1f} mm off its image: spacing, origin or direction differ")
    return voxels


def _corners(volume: Volume, turn: AxisOrder) -> np.ndarray:
    indices = turn.apply(np.indices((2, 2, 2))).reshape(3, -1) * (np.array(volume.voxels.shape[1:])[:, None] - 1)
    return nibabel.affines.apply_affine(volume.geometry.affine, indices[::-1].T)


def read_channels(paths: Sequence[Path]) -> Volume:
    """One scan from one file, or from a file for each channel, with its intensities checked."""
    return join_channels([read_volume(path) for path in paths], paths)


def join_channels(volumes: Sequence[Volume], paths: Sequence[Path]) -> Volume:
    """One scan from the volumes of its channels, with their intensities checked."""
    first, *others = volumes
    for path, volume in zip(paths, volumes, strict=True):
        check_intensities(volume.voxels, path)
    channels = [on_grid_of(first, volume, path) for volume, path in zip(others, paths[1:], strict=True)]
    return Volume(np.concatenate([first.voxels, *channels]), first.geometry) if others else first


def to_itk(volume: Volume) -> sitk.Image:
    geometry = volume.geometry
    image = sitk.GetImageFromArray(volume.voxels.reshape(volume.voxels.shape[-len(geometry.spacing) :]), isVector=False)
    image.SetSpacing(geometry.spacing)
    image.SetOrigin(geometry.origin)
    image.SetDirection(geometry.direction)
    return image


def write_volume(path: Path, volume: Volume, note: str = "") -> None:
    if split_ending(path)[1] not in NIFTI_ENDINGS:
        image = to_itk(volume)
        if note:
            image.SetMetaData("descrip", note)
        sitk.WriteImage(image, str(path), useCompression=True)
        return
    geometry = volume.geometry
    voxels = volume.voxels.T.reshape(volume.voxels.T.shape[: len(geometry.spacing)])
    if geometry.nifti_header is None:
        nifti = nibabel.Nifti1Image(voxels, geometry.affine, dtype=voxels.dtype)
        nifti.set_qform(geometry.affine, "scanner")
        nifti.set_sform(geometry.affine, "scanner")
        nifti.header.set_xyzt_units("mm")
    else:
        header = nibabel.Nifti1Header(geometry.nifti_header)
        # The mask keeps a last axis of length one if its source had it.
        shape = header.get_data_shape()
        voxels = voxels.reshape(shape) if math.prod(shape) == voxels.size else voxels
        nifti = nibabel.Nifti1Image(voxels, None, header, dtype=voxels.dtype)
    nifti.header["descrip"] = note
    nifti.to_filename(path)


def volume_note(path: Path) -> str:
    with suppress(UserError), reading(path):
        if split_ending(path)[1] in NIFTI_ENDINGS:
            nifti: Any = nibabel.load(path)
            return str(nifti.header["descrip"].item().decode(errors="replace"))
        return str(read_header(path).GetMetaData("descrip"))
    return ""


def has_unscaled_sform(geometry: Geometry) -> bool:
    """Whether the source's NIfTI header gave ITK and nibabel different spacings."""
    if geometry.nifti_header is None:
        return False
    header = nibabel.Nifti1Header(geometry.nifti_header)
    return not np.allclose(np.linalg.norm(header.get_best_affine()[:3, :3], axis=0), header["pixdim"][1:4], rtol=0.02)
