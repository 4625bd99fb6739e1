"""The way in: a scan is turned, cropped, normalised and resampled to the model's grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.images.geometry import AxisOrder, Geometry
from nnunet_emf.images.photos import to_eight_bits
from nnunet_emf.pipeline.cropping import Box, content_box
from nnunet_emf.pipeline.layout import Scaling
from nnunet_emf.pipeline.normalising import Normalizer, nonzero_mask
from nnunet_emf.pipeline.resampling import resize_depth, resize_labels, resize_plane
from nnunet_emf.pipeline.spec import ModelSpec

MAX_PLANNED_VOXELS = 2**31


@dataclass(frozen=True)
class Placement:
    """Where one scan lies on the model's grid. All but `turn` are in the model's axis order."""

    turn: AxisOrder
    spacing: tuple[float, ...]
    box: Box
    shape: tuple[int, ...]
    """Of the box, once it is resampled."""

    @property
    def box_shape(self) -> tuple[int, ...]:
        return tuple(side.stop - side.start for side in self.box)

    def inside(self, stored: np.ndarray) -> np.ndarray:
        """A view of the box in an array whose last three axes are the scan's own."""
        depth, rows, columns = self.box
        return self.turn.apply(stored)[..., depth, rows, columns]

    def offsets(self, spec: ModelSpec) -> list[float]:
        """The model's neighbouring slices, counted in this grid's slices."""
        step = spec.space.slice_step(self.spacing[0] * self.box_shape[0] / self.shape[0])
        return [offset * step for offset in spec.slice_offsets]


def pixel_spacing(spacing: Sequence[float], shape: Sequence[int], scaling: Scaling) -> tuple[float, ...]:
    """A slice's (y, x) spacing. An image that is scaled as a whole has a side of 1 at any resolution."""
    if scaling == "spacing":
        return tuple(spacing[-2:])
    if scaling == "long side":
        return (1 / max(shape[-2:]),) * 2
    return 1 / shape[-2], 1 / shape[-1]


def planned_shape(box: Box, shape: Sequence[int], spacing: Sequence[float], spec: ModelSpec) -> tuple[int, ...]:
    """Rounded as nnU-Net rounds. Thin slices are merged; thick ones stay, and their neighbours are interpolated."""
    slice_scale = 1 / max(1, spec.space.slice_step(spacing[0]))
    pixel_scales = np.divide(pixel_spacing(spacing, shape, spec.scaling), spec.spacing)
    scales = (slice_scale, *pixel_scales.tolist())
    return tuple(max(1, round(scale * (side.stop - side.start))) for scale, side in zip(scales, box, strict=True))


def place(voxels: np.ndarray, geometry: Geometry, spec: ModelSpec, name: object | None) -> Placement:
    """For (channels, z, y, x) as stored. A scan at an absurd scale is refused by `name`; a training case has none."""
    turn = spec.space.turn_for(geometry, voxels.shape[1:])
    turned = turn.apply(voxels)
    spacing = turn.permute(spec.space.spacing_of(geometry))
    if name is not None and spec.scaling == "spacing" and not spec.takes_pictures:
        spec.space.check_scale(turned.shape[1:], spacing, name)
    box = content_box(turned, spec.air)
    shape = planned_shape(box, turned.shape[1:], spacing, spec)
    if math.prod(shape) > MAX_PLANNED_VOXELS:
        raise UserError(
            f"{name or 'A case'}: would have {' x '.join(map(str, shape[::-1]))} voxels at the model's spacing, more "
            f"than the limit of {MAX_PLANNED_VOXELS:,}. Check the spacing in its header: is it in mm?"
        )
    return Placement(turn, spacing, box, shape)


def prepare_image(voxels: np.ndarray, placement: Placement, spec: ModelSpec) -> np.ndarray:
    """From (channels, z, y, x) as stored, to normalised float32 on the model's grid."""
    cropped = placement.inside(voxels)
    if all(each.takes_bytes for each in spec.normalizers) and not 1 < cropped.max() <= 255:
        cropped = to_eight_bits(cropped)
    nonzero = nonzero_mask(cropped) if any(each.nonzero_only for each in spec.normalizers) else None
    prepared = np.empty((len(cropped), *placement.shape), np.float32)
    for channel, normalizer, result in zip(cropped, spec.normalizers, prepared, strict=True):
        mask = nonzero if normalizer.nonzero_only else None
        shift, scale = normalizer.shift_and_scale(channel, mask)
        planes = (_shifted(channel, z, normalizer, shift, mask) for z in range(len(channel)))
        if spec.image_spline:
            coarse_axis = spec.image_spline.coarse_axis(placement.spacing, (placement.spacing[0], *spec.spacing))
            resized = spec.image_spline.resize(np.stack(list(planes)), placement.shape[1:], coarse_axis)
        else:
            resized = np.empty((len(channel), *placement.shape[1:]), np.float32)
            for z, plane in enumerate(planes):
                resized[z] = resize_plane(plane, placement.shape[1:], "cubic")
        # Resampling is linear, so the division can wait until the image is small.
        np.divide(resize_depth(resized, placement.shape[0]), scale, out=result)
        normalizer.stretch_in_place(result)
    return prepared


def _shifted(channel: np.ndarray, z: int, normalizer: Normalizer, shift: float, mask: np.ndarray | None) -> np.ndarray:
    plane = channel[z].astype(np.float32, order="C")
    if normalizer.clip:
        plane.clip(*normalizer.clip, out=plane)
    plane -= shift
    if mask is not None:
        plane *= mask[z]
    return plane


def prepare_labels(labels: np.ndarray, placement: Placement) -> np.ndarray:
    """From (z, y, x) as stored, to the model's grid."""
    return resize_labels(placement.inside(labels), placement.shape)
