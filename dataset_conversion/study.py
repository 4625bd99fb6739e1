"""The user's own scans and masks, whose modality and classes are found from the files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nnunet_emf.dataset_conversion.cases import Case, Entry
from nnunet_emf.dataset_conversion.class_table import USUAL_NAMES
from nnunet_emf.dataset_conversion.classes import Classes, Contents, structure_key
from nnunet_emf.dataset_conversion.declared_classes import Declaration
from nnunet_emf.dataset_conversion.layouts import Folders, find_layout
from nnunet_emf.dataset_conversion.modality import holds_hounsfield_units, settle_channels
from nnunet_emf.dataset_conversion.pairing import CHOOSE_FILES
from nnunet_emf.dataset_conversion.scan_masks import ScanMask, read_scan_mask, with_structure_names
from nnunet_emf.dataset_conversion.scans import ScanSource, read_scan
from nnunet_emf.dataset_conversion.sequences import as_cases, grouped_by_sequence, sequence_problems
from nnunet_emf.errors import UserError, by_cause, listing, some_of
from nnunet_emf.images.nifti import has_unscaled_sform
from nnunet_emf.images.volumes import Volume


@dataclass(frozen=True)
class _Look:
    are_ct: list[bool]
    """One for each channel."""
    contents: Contents | None
    has_two_spacings: bool


def _is_ct(entry: Entry, voxels: np.ndarray) -> bool:
    modality = getattr(entry.dicom, "modality", "")
    return modality == "CT" if modality not in ("", "OT") else holds_hounsfield_units(voxels)


def _check_sequences(case: Case, image: Volume) -> None:
    if len(image.voxels) != len(case.images):
        raise UserError(f"{case.images[0].path}: has sequences with several frames or channels each")
    for entry, channel in zip(case.images, image.voxels, strict=True):
        if channel.max() in (1, 255) and np.count_nonzero(channel) == np.count_nonzero(channel == channel.max()):
            raise UserError(f"{entry.path}: lies among the images, but looks like a mask. {CHOOSE_FILES}")


def _structure_notes(masks: Sequence[Contents], classes: Classes) -> list[str]:
    """Nothing of a mask is dropped in silence."""
    structures = [structure for mask in masks for structure in mask.structures]
    names = {
        "structures left out, as empty or not asked for": [
            each.name for each in structures if structure_key(each.name) not in classes.label_of_structure
        ],
        "smaller structures took the voxels that they share with": [each.name for each in structures if each.covered],
    }
    return [f"{what}: {some_of(dict.fromkeys(found))}" for what, found in names.items() if found]


@dataclass(kw_only=True)
class StudySource(ScanSource):
    declaration: Declaration = field(default_factory=Declaration)
    modalities: Sequence[str] = ()
    nearby_tables: Sequence[Path] = ()

    def _read_case(self, case: Case) -> tuple[Volume, ScanMask | None]:
        image = read_scan(case)
        return image, read_scan_mask(case.masks, image, self.declaration.wanted_structures) if case.masks else None

    def _look_at(self, case: Case) -> _Look:
        image, mask = self._read_case(case)
        if len(case.images) > 1:
            _check_sequences(case, image)
        self.remember(case, image.voxels)
        entries = case.images * (len(image.voxels) // len(case.images))
        are_ct = [_is_ct(entry, channel) for entry, channel in zip(entries, image.voxels, strict=True)]
        return _Look(are_ct, mask.contents if mask else None, has_unscaled_sform(image.geometry))

    def _settle_channels(self, looks: Sequence[_Look]) -> None:
        count = Counter(len(look.are_ct) for look in looks).most_common(1)[0][0]
        odd = [
            f"{case.images[0].path}: has {len(look.are_ct)} channels or frames, not {count}"
            for case, look in zip(self.cases, looks, strict=True)
            if len(look.are_ct) != count
        ]
        if odd:
            raise UserError(listing("All scans need the same channels:", by_cause(odd)))
        sequences = [image.role for image in self.cases[0].images]
        if len(sequences) != count:
            sequences = [f"channel_{index}" for index in range(count)]
        self.channels, reasons = settle_channels(sequences, [look.are_ct for look in looks], self.modalities)
        self.findings += reasons

    def _settle_classes(self, masks: Sequence[Contents]) -> Classes:
        if not self.declaration.marks and not any(mask.structures for mask in masks):
            for table in self.nearby_tables:
                try:
                    classes = Declaration.of_table(table).classes(masks)
                except UserError:
                    self.findings.append(f"{table} does not name every value. Give it to --labels to see why.")
                else:
                    self.findings.append(f"Class names are from {table}")
                    return classes
        return self.declaration.classes(masks)

    def check(self) -> None:
        looks = self.survey(self._look_at)
        self._settle_channels(looks)
        masks = [look.contents for look in looks if look.contents]
        self.classes = self._settle_classes(masks)
        self.labels = self.classes.labels
        if self.classes.user_values != list(self.labels.values()):
            self.extras["label_values"] = self.classes.user_values
            self.corrections.append("labels were numbered without gaps for nnU-Net; predictions get your own values")
        self.corrections += _structure_notes(masks, self.classes)
        self.note_unscaled(sum(look.has_two_spacings for look in looks))

    def read(self, case: Case) -> tuple[Volume, np.ndarray | None]:
        assert self.classes is not None
        image, mask = self._read_case(case)
        return image, mask.labels(self.classes)[None] if mask else None


def find_study(folders: Folders, declaration: Declaration, modalities: Sequence[str]) -> StudySource:
    layout = find_layout(folders, pictures=False)
    pairs = with_structure_names([*layout.training, *layout.testing])
    training = as_cases(pairs[: len(layout.training)], is_test=False)
    sequences = [image.role for case in training[:1] for image in case.images]
    testing = as_cases(grouped_by_sequence(pairs[len(layout.training) :], sequences), is_test=True)
    places = (folders.masks, folders.masks.resolve().parent)
    return StudySource(
        name="Study",
        cases=[*training, *testing],
        channels=[],
        labels={},
        problems=[*layout.problems, *sequence_problems([*training, *testing])],
        findings=layout.notes,
        declaration=declaration,
        modalities=modalities,
        nearby_tables=[place / name for place in places for name in USUAL_NAMES if (place / name).is_file()],
    )
