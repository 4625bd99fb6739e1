"""Finds and reads the masks in a user's folders, by the rules of conversion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nnunet_emf.dataset_conversion.cases import LABELS_NOTE, Entry
from nnunet_emf.dataset_conversion.classes import Classes, Contents
from nnunet_emf.dataset_conversion.entries import Selection
from nnunet_emf.dataset_conversion.mask_values import read_picture_mask
from nnunet_emf.dataset_conversion.name_rules import names_a_mask
from nnunet_emf.dataset_conversion.pairing import CHOOSE_FILES, Pairing, pair_by_name
from nnunet_emf.dataset_conversion.scan_masks import ScanMask, read_label_map, read_scan_mask, with_structure_names
from nnunet_emf.errors import UserError, by_cause, listing
from nnunet_emf.images.channels import as_volume
from nnunet_emf.images.formats import DICOM, format_of, is_dicom, known_ending, read_image, read_mask
from nnunet_emf.images.photos import turn_upright
from nnunet_emf.images.segments import has_segments
from nnunet_emf.images.volumes import Volume
from nnunet_emf.report import PARTS_ENDING


def _is_mask_file(file: Path) -> bool:
    if file.stem.endswith((".overlay", ".cutout")) or file.parent.name.endswith(PARTS_ENDING):
        return False
    return has_segments(file) if is_dicom(file) else bool(known_ending(file))


def list_masks(given: Path) -> list[Entry]:
    selection = Selection.of(given)
    masks = [Entry.of(file, selection.root) for file in selection.files if _is_mask_file(file)]
    if not masks:
        raise UserError(f"{given} holds no mask.")
    return masks


def _pair(predictions: Sequence[Entry], labels: Sequence[Entry]) -> Pairing:
    """The labels' folder may hold the images too, as ACDC's does."""
    marked = [label for label in labels if names_a_mask(label.shown)]
    if 0 < len(marked) < len(labels):
        pairing = pair_by_name(predictions, marked, spare_masks=True)
        if not pairing.lone_images:
            return pairing
    return pair_by_name(predictions, labels, spare_masks=True)


def _is_picture(path: Path) -> bool:
    kind = format_of(path)
    if kind.volume_mask is None:
        return True
    return kind.holds_pictures and kind is not DICOM and read_mask(path).is_picture


def is_raw_label(path: Path) -> bool:
    """Whether conversion wrote this file, wherever it lies now."""
    return format_of(path).note(path) == LABELS_NOTE


@dataclass(frozen=True)
class MaskCase:
    name: str
    labels: tuple[Entry, ...]
    prediction: Entry
    image: Path | None = None

    def _grid(self) -> Volume:
        """Slicer crops its files and DICOM lists only marked slices, so a plain file knows the grid best."""
        paths = [self.labels[0].path, self.prediction.path]
        if plain := [path for path in paths if not has_segments(path)]:
            return read_label_map(plain[0])
        if not is_dicom(self.prediction.path):
            return read_mask(self.prediction.path)
        if self.image is None:
            raise UserError(f"{self.prediction.path}: has no grid of its own; evaluate a NIfTI or NRRD prediction")
        return read_image([self.image])

    def read(self, wanted: set[str] | None) -> tuple[Volume, ScanMask, ScanMask]:
        """The grid, the reference and the prediction. Pictures have yet to be compared in size."""
        if not _is_picture(self.labels[0].path):
            grid = self._grid()
            return grid, read_scan_mask(self.labels, grid, wanted), read_scan_mask([self.prediction], grid, wanted)
        if len(self.labels) > 1:
            raise UserError(f"{self.prediction.path}: has several labels, as {self.labels[1].path}. {CHOOSE_FILES}")
        truth, found = (_read_picture(entry.path) for entry in (self.labels[0], self.prediction))
        return as_volume(found.values[0]), truth, found


def _read_picture(path: Path) -> ScanMask:
    mask = read_picture_mask(path)
    return ScanMask(mask.values[None], Contents.of_picture(path, mask))


def picture_labels(mask: ScanMask, classes: Classes, turn: int, is_inverted: bool) -> Volume:
    labels = turn_upright(mask.labels(classes)[0], turn)
    return as_volume(1 - labels if is_inverted else labels)


def pair_with_labels(predictions: Path, labels: Sequence[Entry]) -> tuple[list[MaskCase], int]:
    """The cases, and the number of label files that no prediction needs."""
    pairing = _pair(list_masks(predictions), labels)
    problems = [f"{entry.path}: has no label" for entry in pairing.lone_images]
    problems += [f"{pair.masks[0].path}: has several predictions: {pair}" for pair in pairing.pairs if pair.images[1:]]
    if problems:
        raise UserError(listing("Each prediction needs a label of its own:", by_cause(problems)))
    pairs = with_structure_names(pairing.pairs)
    cases = [MaskCase(pair.images[0].name, pair.masks, replace(pair.images[0], role="")) for pair in pairs]
    return cases, len(pairing.lone_masks) // max(len(pair.masks) for pair in pairs)
