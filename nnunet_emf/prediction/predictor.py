"""Segmenting images from Python."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnunet_emf.errors import UserError
from nnunet_emf.images.formats import read_image
from nnunet_emf.images.geometry import PICTURE, Geometry
from nnunet_emf.images.volumes import Volume, check_intensities, to_itk
from nnunet_emf.measures.classes import class_values
from nnunet_emf.measures.confidence import ConfidenceMeter
from nnunet_emf.measures.findings import Findings
from nnunet_emf.measures.flags import prediction_flags
from nnunet_emf.measures.structures import measure_structures
from nnunet_emf.pipeline.placement import Placement, place, prepare_image
from nnunet_emf.pipeline.postprocessing import keep_largest_parts, with_values
from nnunet_emf.pipeline.restoring import blank_results, restore
from nnunet_emf.pipeline.spec import ModelSpec
from nnunet_emf.pipeline.tiles import Backend, Tiler
from nnunet_emf.prediction.onnx_backend import OnnxBackend
from nnunet_emf.system.ledger import digest_of
from nnunet_emf.system.machine import keep_freed_memory

if TYPE_CHECKING:
    import SimpleITK as sitk
    from torch import nn

FilePath = str | PathLike[str]


@dataclass(frozen=True)
class Segmentation(Findings):
    """A mask, with its measurements, confidence and flags."""

    labels: np.ndarray
    """(y, x), (z, y, x) or (frames, z, y, x), on the image's own grid."""
    probabilities: np.ndarray | None
    """The same with the classes, or regions, as a first axis."""
    geometry: Geometry

    def as_volume(self) -> Volume:
        return Volume(self.labels.reshape(-1, *(1, *self.labels.shape)[-3:]), self.geometry)

    def to_itk(self) -> sitk.Image:
        return to_itk(self.as_volume())


def _load(model: Path, folds: Sequence[str], device: str | None) -> tuple[ModelSpec, Backend, list[nn.Module]]:
    if not model.exists():
        raise UserError(f"{model} does not exist.")
    if model.is_file():
        if folds:
            raise UserError("An export's folds are fixed. Choose them with `nnunet-emf export --folds`.")
        backend = OnnxBackend(model, device)
        return backend.spec, backend, []
    from nnunet_emf.host.results import load_results
    from nnunet_emf.networks.devices import choose_device
    from nnunet_emf.prediction.torch_backend import TorchBackend

    spec, networks = load_results(model, folds)
    return spec, TorchBackend(networks, choose_device(device)), networks


class Predictor:
    """A loaded model: a results folder, with all its trained folds by default, or an exported file.

    Several threads may call `predict` at once. Bad input raises UserError.
    """

    networks: list[nn.Module]
    """The folds' torch modules; none for an export."""

    def __init__(
        self, model: FilePath, folds: Sequence[int | str] | None = None, mirror: bool = True, device: str | None = None
    ):
        keep_freed_memory()
        self.spec, backend, self.networks = _load(Path(model), [str(fold) for fold in folds or ()], device)
        self._pixel_graph = None
        if isinstance(backend, OnnxBackend) and backend.takes_pixels and self.spec.format == 1:
            self._pixel_graph = backend
            if self.spec.mirror_axes and not mirror:
                raise UserError("This export has its mirroring built in. Export the model again.")
        self._model = Path(model).absolute()
        self._mirror_axes = self.spec.mirror_axes if mirror else []
        self.tiler = Tiler(backend, self.spec.patch_size, self._mirror_axes)

    def digest(self) -> str:
        """Changes with all that decides a mask: the weights, folds, mirroring, and steps before and after."""
        total = hashlib.sha256(replace(self.spec, mirror_axes=self._mirror_axes).to_json().encode())
        if not self.networks:
            total.update(digest_of([self._model]).encode())
        for network in self.networks:
            for weights in network.state_dict().values():
                total.update(weights.cpu().numpy().tobytes())
        return total.hexdigest()

    def predict(
        self,
        image: FilePath | Sequence[FilePath] | np.ndarray | sitk.Image,
        spacing: Sequence[float] | None = None,
        probabilities: bool = False,
    ) -> Segmentation:
        """Segments a path, a path for each channel, a DICOM folder, a SimpleITK image or an array.

        A volume's array is (z, y, x) or (channels or frames, z, y, x), with `spacing` as (z, y, x) in millimetres;
        it is taken to lie as most training files did. A picture's array is (y, x) or (y, x, channels).
        """
        if isinstance(image, np.ndarray):
            volume = self._from_array(image, spacing)
        elif spacing is not None:
            raise UserError("Only an array takes a spacing; files and SimpleITK images carry their own.")
        elif isinstance(image, str | PathLike):
            return self.predict([image], probabilities=probabilities)
        elif isinstance(image, Sequence):
            paths = [Path(each) for each in image]
            return self.segment(self.read(paths), probabilities, paths[0])
        else:
            volume = Volume.from_itk(image)
            volume = replace(volume, geometry=PICTURE) if self.spec.takes_pictures else volume
        check_intensities(volume.voxels, "the image")
        return self.segment(volume, probabilities, "the image")

    def _from_array(self, array: np.ndarray, spacing: Sequence[float] | None) -> Volume:
        if self.spec.takes_pictures and array.ndim in (2, 3):
            channels = np.atleast_3d(array).transpose(2, 0, 1)[:, None]
            return Volume(np.repeat(channels, self.spec.channels, 0) if array.ndim == 2 else channels, PICTURE)
        if spacing is None or len(spacing) != min(array.ndim, 3) or not 2 <= array.ndim <= 4 or not min(spacing) > 0:
            raise UserError(f"An array of shape {array.shape} needs a positive spacing for each of its z, y and x.")
        steps_xyz = (*map(float, spacing[::-1]), 1.0)[: array.ndim]
        direction = np.eye(array.ndim)
        if array.ndim > 2:
            direction[:3, :3] = np.reshape(self.spec.usual_direction, (3, 3))
        geometry = Geometry(steps_xyz, (0.0,) * array.ndim, tuple(direction.flat))
        return Volume(array.reshape(-1, *(1, *array.shape)[-3:]), geometry)

    def read(self, paths: Sequence[Path]) -> Volume:
        volume = read_image(paths, self.spec.channels, self.spec.takes_pictures)
        if volume.is_picture != self.spec.takes_pictures:
            kind = "pictures such as PNG or JPEG" if self.spec.takes_pictures else "NIfTI, NRRD, MHA or DICOM"
            raise UserError(f"{paths[0]}: this model takes {kind}")
        return volume

    def segment(self, volume: Volume, probabilities: bool, name: object) -> Segmentation:
        """A fourth axis holds the model's channels or, for a model with one, frames that are segmented one by one."""
        spec, geometry = self.spec, volume.geometry
        is_cine = spec.channels == 1 and len(geometry.spacing) == 4
        if not is_cine and len(volume.voxels) != spec.channels:
            names = f" ({', '.join(spec.channel_names)})" if spec.channel_names else ""
            raise UserError(f"{name}: has {len(volume.voxels)} channels, and the model takes {spec.channels}{names}")
        scans = volume.voxels[:, None] if is_cine else volume.voxels[None]
        labels, shares = blank_results((len(scans), *scans.shape[2:]), spec, probabilities)
        confidences = []
        for frame, scan in enumerate(scans):
            if is_cine:
                check_intensities(scan, f"{name}, frame {frame + 1}")
            placement = place(scan, geometry, spec, name)
            meter = ConfidenceMeter(spec)
            logits = meter.watch(self._logits(prepare_image(scan, placement, spec), placement, name))
            restore(logits, placement, spec, labels[frame], None if shares is None else shares[:, frame])
            keep_largest_parts(labels[frame], spec)
            confidences.append(meter.confidence())

        geometry = geometry if is_cine else geometry.spatial()
        shape = labels.shape[-len(geometry.spacing) :]
        mask = Volume(with_values(labels, spec.label_values), geometry)
        measurements = measure_structures(mask, class_values(spec.labels, spec.label_values), volume.voxels)
        confidence = sum(confidences) / len(confidences)
        return Segmentation(
            measurements=measurements,
            confidence=confidence,
            flags=prediction_flags(volume, placement, measurements, confidence, spec),
            labels=mask.voxels.reshape(shape),
            probabilities=None if shares is None else shares.reshape(-1, *shape),
            geometry=geometry,
        )

    def _logits(self, image: np.ndarray, placement: Placement, name: object) -> Iterable[np.ndarray]:
        slices: Iterable[np.ndarray]
        if self._pixel_graph:
            slices = [self._pixel_graph.logits_through_pixels(image[:, 0])]
        else:
            slices = self.tiler.logits(image, placement.offsets(self.spec))
        for logits in slices:
            if not np.isfinite(logits).all():
                raise UserError(f"{name}: the network's output is not finite; the intensities may be out of range")
            yield logits
