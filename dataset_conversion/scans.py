"""Sets of medical volumes with declared labels."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnunet_emf.dataset_conversion.cases import LABELS_NOTE, Case, Source, Written, read_both
from nnunet_emf.dataset_conversion.modality import channel_name
from nnunet_emf.dataset_conversion.scan_masks import read_label_map
from nnunet_emf.errors import UserError
from nnunet_emf.images.formats import read_image, write_image
from nnunet_emf.images.nifti import has_unscaled_sform
from nnunet_emf.images.overlay import fullest_slice
from nnunet_emf.images.volumes import Volume, on_grid_of


def read_scan(case: Case, channels: int | None = None) -> Volume:
    """The case's sequences as channels. `channels` is their number, where a description gives it."""
    first, *others = [read_image(entry.files, channels) for entry in case.images]
    aligned = [on_grid_of(first, other, entry.path) for other, entry in zip(others, case.images[1:], strict=True)]
    return Volume(np.concatenate([first.voxels, *aligned]), first.geometry) if others else first


@dataclass(kw_only=True)
class ScanSource(Source):
    file_ending: str = ".nii.gz"

    def _read_image(self, case: Case) -> Volume:
        image = read_scan(case, len(self.channels))
        if len(image.voxels) != len(self.channels):
            path = case.images[0].path
            raise UserError(f"{path}: has {len(image.voxels)} channels or frames, not {len(self.channels)}")
        return image

    def _read_labels(self, path: Path) -> Volume:
        volume = read_label_map(path)
        if volume.voxels.min() < 0 or volume.voxels.max() >= len(self.labels):
            strangers = np.setdiff1d(volume.voxels, range(len(self.labels)))[:10].tolist()
            raise UserError(f"{path}: holds labels {strangers}, outside the declared 0 to {len(self.labels) - 1}")
        return replace(volume, voxels=volume.voxels.astype(np.min_scalar_type(len(self.labels))))

    def read(self, case: Case) -> tuple[Volume, np.ndarray | None]:
        """The scan, and its labels on the same grid."""
        if not case.masks:
            return self._read_image(case), None
        path = case.masks[0].path
        image, labels = read_both(lambda: self._read_image(case), lambda: self._read_labels(path))
        return image, on_grid_of(image, labels, path)

    def _inspect(self, case: Case) -> bool:
        image, _ = self.read(case)
        self.remember(case, image.voxels)
        return has_unscaled_sform(image.geometry)

    def note_unscaled(self, count: int) -> None:
        if count:
            self.corrections.append(f"{count} headers gave two spacings; both now give the true one")

    def check(self) -> None:
        self.channels = [channel_name(name) for name in self.channels]
        self.note_unscaled(sum(self.survey(self._inspect)))

    def write(self, case: Case, images: list[Path], label: Path) -> Written:
        image, labels = self.read(case)
        if image.is_picture:
            raise UserError(f"{case.images[0].path}: is a picture, not a scan. Use `nnunet-emf convert photos`.")
        geometry = replace(image.geometry.spatial(), nifti_header=None)
        for path, channel in zip(images, image.voxels, strict=True):
            write_image(path, Volume(channel[None], geometry))
        if labels is None:
            return Written()
        write_image(label, Volume(labels, geometry), LABELS_NOTE)
        return Written(labels, lambda: fullest_slice(image.voxels[0], labels[0]))
