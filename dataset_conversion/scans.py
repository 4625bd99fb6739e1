"""Sets of medical volumes with declared labels."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnunet_emf.dataset_conversion.cases import Case, Source, Written, read_all
from nnunet_emf.errors import UserError
from nnunet_emf.images.overlay import fullest_slice
from nnunet_emf.images.volumes import (
    Volume,
    has_unscaled_sform,
    on_grid_of,
    read_channels,
    read_volume,
    write_volume,
)


@dataclass(kw_only=True)
class ScanSource(Source):
    file_ending: str = ".nii.gz"

    def _read_image(self, path: Path) -> Volume:
        image = read_channels([path])
        if len(image.voxels) != len(self.channels):
            raise UserError(f"{path}: has {len(image.voxels)} channels or frames, not {len(self.channels)}")
        return image

    def _read_labels(self, path: Path) -> Volume:
        volume = read_volume(path)
        if len(volume.voxels) != 1:
            raise UserError(f"{path}: has {len(volume.voxels)} channels or frames; a label file has one")
        # Tools that store labels with a scale factor leave them a little off whole numbers.
        whole = np.rint(volume.voxels) if volume.voxels.dtype.kind == "f" else volume.voxels
        if whole is not volume.voxels and not np.abs(whole - volume.voxels).max() < 0.01:
            raise UserError(f"{path}: holds values that are not whole numbers; was it resampled with interpolation?")
        if whole.min() < 0 or whole.max() >= len(self.labels):
            strangers = np.setdiff1d(whole, range(len(self.labels)))[:10].astype(int).tolist()
            raise UserError(f"{path}: holds labels {strangers}, outside the declared 0 to {len(self.labels) - 1}")
        return replace(volume, voxels=whole.astype(np.min_scalar_type(len(self.labels))))

    def _read(self, case: Case) -> tuple[Volume, np.ndarray | None]:
        path = case.label
        if path is None:
            return self._read_image(case.image), None
        image, labels = read_all(lambda: self._read_image(case.image), lambda: self._read_labels(path))
        return image, on_grid_of(image, labels, path)

    def check(self) -> None:
        if unscaled := sum(self.survey(lambda case: has_unscaled_sform(self._read(case)[0].geometry))):
            self.corrections.append(f"{unscaled} headers gave two spacings; both now give the true one")

    def write(self, case: Case, images: list[Path], label: Path) -> Written:
        image, labels = self._read(case)
        geometry = replace(image.geometry.spatial(), nifti_header=None)
        for path, channel in zip(images, image.voxels, strict=True):
            write_volume(path, Volume(channel[None], geometry))
        if labels is None:
            return Written()
        write_volume(label, Volume(labels, geometry))
        return Written(labels, lambda: fullest_slice(image.voxels[0], labels[0]))
