"""An image in memory with its geometry, and the checks that hold for every format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.images.geometry import PICTURE, AxisOrder, Geometry

if TYPE_CHECKING:
    import SimpleITK as sitk

VOLUME_ENDINGS = (".nii.gz", ".nii", ".nrrd", ".mha", ".nhdr", ".mhd", ".gipl")
"""Those that nnU-Net's data sets of volumes have."""
MAX_VOXELS = 2**31
_MAX_SKEW = 0.01  # the cosine between two axes: 0.6 degrees off square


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
    def from_itk(cls, image: sitk.Image, name: object = "the image") -> Volume:
        import SimpleITK as sitk

        check_itk_header(image, name, image.GetNumberOfComponentsPerPixel())
        voxels = sitk.GetArrayFromImage(image)
        if voxels.dtype.kind == "c":
            raise UserError(f"{name}: holds complex voxels; save one real number a voxel")
        if image.GetNumberOfComponentsPerPixel() > 1:
            voxels = np.moveaxis(voxels, -1, 0)
        return cls(four_axes(voxels, image.GetSize()), _geometry(image))


def four_axes(voxels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return voxels.reshape(-1, *(*size, 1)[2::-1])


def _geometry(header: sitk.Image | sitk.ImageFileReader) -> Geometry:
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


def check_itk_header(header: sitk.Image | sitk.ImageFileReader, name: object, components: int) -> None:
    if header.GetDimension() > 4:
        raise UserError(f"{name}: has {header.GetDimension()} dimensions; the limit is 4")
    check_size((*header.GetSize(), components) if components > 1 else header.GetSize(), name)
    check_square(_geometry(header).axes, name)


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
    return volume.geometry.slice_origin(0) + indices[::-1].T @ volume.geometry.steps.T


def join_channels(volumes: Sequence[Volume], paths: Sequence[Path]) -> Volume:
    """One scan from the volumes of its channels, with their intensities checked."""
    first, *others = volumes
    for path, volume in zip(paths, volumes, strict=True):
        check_intensities(volume.voxels, path)
    channels = [on_grid_of(first, volume, path) for volume, path in zip(others, paths[1:], strict=True)]
    return Volume(np.concatenate([first.voxels, *channels]), first.geometry) if others else first


def to_itk(volume: Volume) -> sitk.Image:
    import SimpleITK as sitk

    geometry = volume.geometry
    image = sitk.GetImageFromArray(volume.voxels.reshape(volume.voxels.shape[-len(geometry.spacing) :]), isVector=False)
    image.SetSpacing(geometry.spacing)
    image.SetOrigin(geometry.origin)
    image.SetDirection(geometry.direction)
    return image
