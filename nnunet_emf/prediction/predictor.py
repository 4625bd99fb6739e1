"""Segmenting images from Python."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from nnunet_emf.errors import UserError
from nnunet_emf.images.dicom import read_dicom
from nnunet_emf.images.geometry import AxisOrder, Geometry
from nnunet_emf.images.photos import PHOTO_ENDINGS, read_photo
from nnunet_emf.images.slices import pixel_spacing, planned_shape, resize_slices
from nnunet_emf.images.volumes import VOLUME_ENDINGS, Volume, check_intensities, read_channels, to_itk
from nnunet_emf.pipeline.spec import ModelSpec
from nnunet_emf.pipeline.tiles import Tiler
from nnunet_emf.prediction import steps
from nnunet_emf.prediction.onnx_backend import OnnxBackend
from nnunet_emf.system.files import split_ending

MAX_PLANNED_VOXELS = 2**32
_PICTURE = Geometry((1.0, 1.0), (0.0, 0.0), (1.0, 0.0, 0.0, 1.0))


@dataclass(frozen=True)
class Segmentation:
    labels: np.ndarray
    """(y, x), (z, y, x) or (frames, z, y, x), on the image's own grid."""
    probabilities: np.ndarray | None
    """The same with the classes, or regions, as a first axis."""
    geometry: Geometry

    def as_volume(self) -> Volume:
        return Volume(self.labels.reshape(-1, *(1, *self.labels.shape)[-3:]), self.geometry)

    def to_itk(self) -> sitk.Image:
        return to_itk(self.as_volume())


def _load(model: Path, folds: Sequence[str] | None, device: str | None) -> tuple[ModelSpec, Any]:
    if not model.exists():
        raise UserError(f"{model} does not exist.")
    if model.is_file():
        if folds:
            raise UserError("An export's folds are fixed. Choose them with `nnunet-emf export --folds`.")
        backend = OnnxBackend(model, device)
        return backend.spec, backend
    from nnunet_emf.host.results import choose_device, load_results
    from nnunet_emf.prediction.torch_backend import TorchBackend

    spec, networks = load_results(model, folds)
    return spec, TorchBackend(networks, choose_device(device))


class Predictor:
    """A loaded model: a results folder, with all its trained folds by default, or an exported file.

    Several threads may call `predict` at once. Bad input raises UserError.
    """

    def __init__(
        self,
        model: str | PathLike[str],
        folds: Sequence[int | str] | None = None,
        mirror: bool = True,
        device: str | None = None,
    ):
        self.spec, self._backend = _load(Path(model), [str(fold) for fold in folds or ()], device)
        self._takes_pixels = isinstance(self._backend, OnnxBackend) and self._backend.takes_pixels
        if self._takes_pixels and self.spec.mirror_axes and not mirror:
            raise UserError("A photograph model's export has its mirroring built in. Export it with --no-mirror.")
        mirror_axes = self.spec.mirror_axes if mirror else ()
        self.tiler = Tiler(self._backend, self.spec.patch_size, self.spec.slice_offsets, mirror_axes)

    @property
    def networks(self) -> list[Any]:
        """The folds' torch modules; none for an export."""
        return [] if isinstance(self._backend, OnnxBackend) else list(self._backend.ensemble.networks)

    def predict(self, image: Any, spacing: Sequence[float] | None = None, probabilities: bool = False) -> Segmentation:
        """Segments a path, a path for each channel, a DICOM folder, a SimpleITK image or an array.

        A volume's array is (z, y, x) or (channels or frames, z, y, x), with `spacing` as (z, y, x) in millimetres;
        it is taken to lie as most training files did. A picture's array is (y, x) or (y, x, channels).
        """
        if isinstance(image, np.ndarray):
            volume = self._from_array(image, spacing)
        elif spacing is not None:
            raise UserError("Only an array takes a spacing; files and SimpleITK images carry their own.")
        elif isinstance(image, sitk.Image):
            volume = Volume.from_itk(image)
            volume = replace(volume, geometry=_PICTURE) if self.spec.takes_pictures else volume
        else:
            paths = [Path(each) for each in ([image] if isinstance(image, str | PathLike) else image)]
            return self.segment(self.read(paths), probabilities, paths[0])
        check_intensities(volume.voxels, "the image")
        return self.segment(volume, probabilities, "the image")

    def _from_array(self, array: np.ndarray, spacing: Sequence[float] | None) -> Volume:
        if self.spec.takes_pictures and array.ndim in (2, 3):
            channels = np.atleast_3d(array).transpose(2, 0, 1)[:, None]
            return Volume(np.repeat(channels, self.spec.channels, 0) if array.ndim == 2 else channels, _PICTURE)
        if spacing is None or len(spacing) != min(array.ndim, 3) or not 2 <= array.ndim <= 4 or not min(spacing) > 0:
            raise UserError(f"An array of shape {array.shape} needs a positive spacing for each of its z, y and x.")
        steps_xyz = (*map(float, spacing[::-1]), 1.0)[: array.ndim]
        direction = np.eye(array.ndim)
        if array.ndim > 2:
            direction[:3, :3] = np.reshape(self.spec.usual_direction, (3, 3))
        geometry = Geometry(steps_xyz, (0.0,) * array.ndim, tuple(direction.flat))
        return Volume(array.reshape(-1, *(1, *array.shape)[-3:]), geometry)

    def read(self, paths: Sequence[Path]) -> Volume:
        ending = split_ending(paths[0])[1]
        if (ending in PHOTO_ENDINGS) != self.spec.takes_pictures:
            kind = "pictures such as PNG or JPEG" if self.spec.takes_pictures else "NIfTI, NRRD, MHA or DICOM"
            raise UserError(f"{paths[0]}: this model takes {kind}")
        if ending in VOLUME_ENDINGS:
            return read_channels(paths)
        if ending not in PHOTO_ENDINGS:
            return read_dicom(paths)
        photos = [read_photo(path) for path in paths]
        if len({photo.size for photo in photos}) > 1:
            raise UserError(f"{paths[0]}: its channels differ in size")
        arrays = [np.asarray(photo.convert("L") if len(photos) == self.spec.channels else photo) for photo in photos]
        pixels = np.dstack(arrays) if len(arrays) > 1 else np.atleast_3d(arrays[0])
        return Volume(pixels.transpose(2, 0, 1)[:, None], _PICTURE)

    def segment(self, volume: Volume, probabilities: bool, name: object) -> Segmentation:
        """A fourth axis holds the model's channels or, for a model with one, frames that are segmented one by one."""
        spec, geometry = self.spec, volume.geometry
        is_cine = spec.channels == 1 and len(geometry.spacing) == 4
        if not is_cine and len(volume.voxels) != spec.channels:
            raise UserError(f"{name}: has {len(volume.voxels)} channels, and the model takes {spec.channels}")
        scans = volume.voxels[:, None] if is_cine else volume.voxels[None]
        labels = np.zeros(
            (len(scans), *scans.shape[2:]), np.min_scalar_type(max(spec.regions_class_order or [spec.outputs]))
        )
        shares = np.zeros((spec.outputs, *labels.shape), np.float32) if probabilities else None
        if shares is not None and not spec.regions_class_order:
            shares[0] = 1

        # Both turns are views, so the results land in the image's own axis order.
        turns = (AxisOrder.of(geometry) if spec.reorients else AxisOrder(), AxisOrder(tuple(spec.transpose)))
        spacing = turns[1].permute(turns[0].permute(geometry.voxel_spacing))

        def turned(array: np.ndarray) -> np.ndarray:
            return turns[1].apply(turns[0].apply(array))

        for frame, scan in enumerate(scans):
            if is_cine:
                check_intensities(scan, f"{name}, frame {frame + 1}")
            frame_shares = None if shares is None else turned(shares[:, frame])
            if self._takes_pixels:
                self._segment_pixels(scan, labels[frame], frame_shares, name)
            else:
                self._segment_scan(turned(scan), spacing, turned(labels[frame]), frame_shares, name)
            steps.keep_largest_parts(labels[frame], spec)
        geometry = geometry if is_cine else geometry.spatial()
        shape = labels.shape[-len(geometry.spacing) :]
        return Segmentation(labels.reshape(shape), None if shares is None else shares.reshape(-1, *shape), geometry)

    def _segment_scan(
        self, voxels: np.ndarray, spacing: Sequence[float], labels: np.ndarray, shares: np.ndarray | None, name: object
    ) -> None:
        box = steps.nonzero_box(voxels)
        cropped = voxels[:, *box]
        shape = planned_shape(cropped.shape, pixel_spacing(spacing, voxels.shape, self.spec.scaling), self.spec.spacing)
        if cropped.shape[1] * shape[0] * shape[1] > MAX_PLANNED_VOXELS or max(shape) < 4:
            raise UserError(f"{name}: its spacing {spacing} gives slices of {shape} at the model's scale; is it in mm?")
        for z, logits in enumerate(self.tiler.logits(steps.prepare(cropped, shape, self.spec))):
            if not np.isfinite(logits).all():
                raise UserError(f"{name}: the network's output is not finite; the intensities may be out of range")
            scores = steps.to_scores(logits, cropped.shape[2:], self.spec)
            steps.paint_labels(scores, self.spec, labels[box][z])
            if shares is not None:
                shares[:, *box][:, z] = steps.to_probabilities(scores, self.spec)

    def _segment_pixels(self, voxels: np.ndarray, labels: np.ndarray, shares: np.ndarray | None, name: object) -> None:
        if voxels.dtype != np.uint8:
            raise UserError(f"{name}: an exported photograph model takes 8-bit pixels, not {voxels.dtype}")
        labels[0], scores, (top, left, bottom, right) = self._backend.segment_pixels(voxels[:, 0].transpose(1, 2, 0))
        if shares is not None:
            scores = resize_slices(scores, (bottom - top, right - left), "linear")
            shares[:, 0, top:bottom, left:right] = steps.to_probabilities(scores, self.spec)
