"""NIfTI, and the other volumes that nibabel reads.

ITK's NIfTI reader turns NaN into 0 and fills a truncated file with zeros, both in silence. It refuses rounded direction
cosines or, when told to accept them, transposes them.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.images.geometry import LPS_TO_RAS, Geometry
from nnunet_emf.images.volumes import Volume, check_size, check_square, four_axes, is_square, join_channels
from nnunet_emf.system.imports import hidden_package

# nibabel would load pydicom, for a header extension that nothing here reads, and take twice as long to start.
with hidden_package("pydicom"):
    import nibabel
    from nibabel import Nifti1Header
    from nibabel.spatialimages import SpatialImage

_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_MILLIMETRES_PER_UNIT = {1: 1000, 3: 0.001}  # NIfTI's codes for metres and microns
_FIRST_TEMPLATE_CODE = 3  # Talairach; the codes above it are templates too


def _agree(spacing: np.ndarray, other: np.ndarray | float) -> bool:
    return bool(np.allclose(spacing, other, rtol=0.02))


def _scanner_affine(header: Nifti1Header, pixdim: np.ndarray) -> np.ndarray:
    """The sform, unless it scales or shears the scan onto a template and the qform gives the scanner's own grid."""
    affine = header.get_best_affine()
    if not (header["sform_code"] and header["qform_code"]):
        return affine
    steps = affine[:3, : len(pixdim)]
    scales = np.linalg.norm(steps, axis=0)
    if not is_square(steps):
        return header.get_qform()
    if _agree(scales, pixdim):
        return affine
    is_template = header["sform_code"] >= _FIRST_TEMPLATE_CODE
    if _agree(scales, 1) and not is_template:
        return affine
    is_blank = np.allclose(pixdim, 1) and not header.get_qform()[:3, 3].any()
    return affine if is_blank and not is_template else header.get_qform()


def _spacing(scales: np.ndarray, pixdim: np.ndarray, path: Path) -> np.ndarray:
    """Where the affine and pixdim disagree, the one that says 1 x 1 x 1 was never filled in."""
    if _agree(scales, pixdim) or _agree(scales, 1):
        return pixdim
    if np.allclose(pixdim, 1):
        return scales
    raise UserError(f"{path}: gives two spacings, {pixdim.round(3)} in pixdim and {scales.round(3)} in the sform")


def _geometry_header(source: Nifti1Header) -> bytes:
    """Only the geometry: free-text fields can name the patient, and intensity fields would not fit a mask."""
    header = Nifti1Header()
    header.set_data_shape(source.get_data_shape()[:4])
    for field in _GEOMETRY_FIELDS:
        header[field] = source[field]
    return header.binaryblock


def _geometry(header: Nifti1Header, dimensions: int, path: Path) -> Geometry:
    n = min(dimensions, 3)
    pixdim = np.abs(header["pixdim"][1 : dimensions + 1]).astype(float)
    spacing = np.where(pixdim > 0, pixdim, 1)
    direction, origin = np.eye(dimensions), np.zeros(dimensions)
    if header["sform_code"] or header["qform_code"]:
        affine = LPS_TO_RAS @ _scanner_affine(header, spacing[:n])[:3]
        check_square(affine[:, :n], path)
        scales = np.linalg.norm(affine[:, :n], axis=0)
        left, _, right = np.linalg.svd(affine[:n, :n] / scales)
        direction[:n, :n] = left @ right  # the nearest axes at exact right angles
        origin[:n] = affine[:n, 3]
        spacing[:n] = _spacing(scales, spacing[:n], path)
    for values in (spacing, origin):
        values[:n] *= _MILLIMETRES_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1)
    return Geometry(
        tuple(spacing.tolist()), tuple(origin.tolist()), tuple(direction.ravel().tolist()), _geometry_header(header)
    )


def _nifti_header(image: SpatialImage) -> Nifti1Header:
    """The image's own header or, for another format, one with the same geometry."""
    if isinstance(image.header, Nifti1Header):
        return image.header
    affine = image.affine.copy()
    if isinstance(image.header, nibabel.AnalyzeHeader):
        affine[:3] *= {b"m": 1e3, b"cm": 10, b"um": 1e-3}.get(image.header["vox_units"].item().strip(b". "), 1)
    header = Nifti1Header()
    header.set_data_shape(image.shape)
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units("mm")
    return header


def _load(path: Path) -> SpatialImage:
    image = nibabel.load(path, mmap=False)
    if not isinstance(image, SpatialImage):
        raise UserError(f"{path}: holds values on a surface (CIFTI or GIFTI), not a grid of voxels")
    return image


def read_mask(path: Path) -> Volume:
    image = _load(path)
    check_size(image.shape, path)
    shape = image.shape[:3] + tuple(side for side in image.shape[3:] if side > 1)
    if not 2 <= len(shape) <= 4:
        raise UserError(f"{path}: has {len(shape)} dimensions, not 2, 3 or 4")
    if image.get_data_dtype().kind not in "iuf":
        raise UserError(f"{path}: holds colour or complex voxels; save one real number a voxel")
    if len(shape) == 4 and isinstance(image, nibabel.Minc1Image):
        raise UserError(f"{path}: is MINC with a time axis, which is not supported; convert it to NIfTI")
    geometry = _geometry(_nifti_header(image), len(shape), path)
    is_unscaled = (getattr(image.dataobj, "slope", None), getattr(image.dataobj, "inter", None)) == (1, 0)
    voxels = np.asarray(image.dataobj, dtype=image.get_data_dtype().newbyteorder("=") if is_unscaled else np.float32)
    return Volume(four_axes(voxels.T, shape), geometry)


def read_image(paths: Sequence[Path], channels: int | None, as_picture: bool) -> Volume:
    return join_channels([read_mask(path) for path in paths], paths)


def _sheared_affine(geometry: Geometry) -> np.ndarray:
    """Follows a tilted stack from its first slice to its last. The qform cannot, and keeps the square grid."""
    affine = geometry.affine
    if origins := geometry.slice_origins:
        affine[:3, 2] = LPS_TO_RAS @ np.subtract(origins[-1], origins[0]) / (len(origins) - 1)
    return affine


def write(path: Path, volume: Volume, note: str) -> None:
    geometry = volume.geometry
    voxels = volume.voxels.T.reshape(volume.voxels.T.shape[: len(geometry.spacing)])
    if geometry.nifti_header is None:
        nifti = nibabel.Nifti1Image(voxels, geometry.affine, dtype=voxels.dtype)
        nifti.set_qform(geometry.affine, "scanner")
        nifti.set_sform(_sheared_affine(geometry), "scanner")
        nifti.header.set_xyzt_units("mm")
    else:
        header = Nifti1Header(geometry.nifti_header)
        # The mask keeps a last axis of length one if its source had it.
        shape = header.get_data_shape()
        voxels = voxels.reshape(shape) if math.prod(shape) == voxels.size else voxels
        nifti = nibabel.Nifti1Image(voxels, None, header, dtype=voxels.dtype)
    nifti.header["descrip"] = note
    nifti.to_filename(path)


def read_note(path: Path) -> str:
    return str(_nifti_header(_load(path))["descrip"].item().decode(errors="replace"))


def has_unscaled_sform(geometry: Geometry) -> bool:
    """Whether the source's NIfTI header gave ITK and nibabel different spacings."""
    if geometry.nifti_header is None:
        return False
    header = Nifti1Header(geometry.nifti_header)
    return not _agree(np.linalg.norm(header.get_best_affine()[:3, :3], axis=0), header["pixdim"][1:4])
