"""The user's own scans and masks, whose modality and classes are found from the files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nnunet_emf.dataset_conversion.cases import Case, case_name
from nnunet_emf.dataset_conversion.entries import VOLUMES, find_entries
from nnunet_emf.dataset_conversion.mask_classes import Classes, Contents, declared_classes, infer_classes
from nnunet_emf.dataset_conversion.mask_values import distinct
from nnunet_emf.dataset_conversion.modality import channel_name, holds_hounsfield_units
from nnunet_emf.dataset_conversion.pairing import pair_by_name
from nnunet_emf.dataset_conversion.scans import ScanSource, read_label_map, read_scan
from nnunet_emf.images.volumes import Volume, on_grid_of


def _read_case(case: Case) -> tuple[Volume, np.ndarray]:
    image, path = read_scan(case), case.masks[0].path
    return image, on_grid_of(image, read_label_map(path), path)


@dataclass(kw_only=True)
class StudySource(ScanSource):
    declared_labels: Sequence[str] = ()
    modalities: Sequence[str] = ()
    _classes: Classes = field(init=False)

    @staticmethod
    def _inspect(case: Case) -> tuple[Contents, list[bool]]:
        image, values = _read_case(case)
        contents = Contents(case.masks[0].path, tuple(distinct(values).tolist()), {})
        return contents, [holds_hounsfield_units(channel) for channel in image.voxels]

    def check(self) -> None:
        contents, are_ct = zip(*self.survey(self._inspect), strict=True)
        found = ["CT" if share >= 0.9 else "image" for share in np.mean(are_ct, axis=0)]
        self.channels = [channel_name(name) for name in self.modalities] or found
        self.findings.append(f"Modality: {', '.join(self.channels)}")
        if self.declared_labels:
            self._classes = declared_classes(self.declared_labels, contents)
        else:
            self._classes = infer_classes(contents, "foreground")
        self.labels = {name: label for label, name in enumerate(self._classes.names)}
        value_of = {label: value for value, label in reversed(self._classes.label_of.items())}
        if any(value != label for label, value in value_of.items()):
            self.label_values = [value_of[label] for label in range(len(self.labels))]

    def read(self, case: Case) -> tuple[Volume, np.ndarray | None]:
        image, values = _read_case(case)
        return image, self._classes.apply(values)


def find_study(images: Path, masks: Path) -> StudySource:
    found = find_entries(images, masks, VOLUMES)
    pairing = pair_by_name(found.images, found.masks)
    cases = [Case(case_name(pair.images[0].name), pair.images, pair.masks) for pair in pairing.pairs]
    problems = [*found.problems, *pairing.problems()]
    problems += [f"{pair.images[0].path}: has several masks" for pair in pairing.pairs if len(pair.masks) > 1]
    return StudySource(name="", cases=cases, channels=[], labels={}, problems=problems, findings=pairing.rule())
