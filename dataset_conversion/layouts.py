"""From the folders that the user names to the pairs of a training set and a test set."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from nnunet_emf.dataset_conversion.dicom_entries import pair_scans
from nnunet_emf.dataset_conversion.entries import Selection, find_entries
from nnunet_emf.dataset_conversion.pairing import Pair
from nnunet_emf.errors import UserError


@dataclass(frozen=True)
class Folders:
    """Each is a folder or a pattern."""

    images: Path
    masks: Path
    test_images: Path | None = None
    test_masks: Path | None = None


@dataclass
class Layout:
    training: list[Pair] = field(default_factory=list)
    testing: list[Pair] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _without(selection: Selection, files: set[Path]) -> Selection:
    return replace(selection, files=[file for file in selection.files if file not in files])


def _add_pairs(images: Selection, masks: Selection | None, pictures: bool, layout: Layout) -> list[Pair]:
    found = find_entries(images, masks, pictures)
    layout.problems += found.problems
    layout.notes += found.notes
    if masks is None:
        return [Pair((image,), ()) for image in found.images]
    pairing = pair_scans(found.images, found.masks)
    layout.problems += pairing.problems()
    layout.notes += pairing.notes
    # An image with no mask is still read, since it may have a second fault.
    return [*pairing.pairs, *(Pair((image,), ()) for image in pairing.lone_images if pictures)]


def find_layout(folders: Folders, pictures: bool) -> Layout:
    if folders.test_masks and not folders.test_images:
        raise UserError("--test-masks needs --test-images.")
    test_images = Selection.of(folders.test_images) if folders.test_images else None
    test_masks = Selection.of(folders.test_masks) if folders.test_masks else None
    for_testing = {file for selection in (test_images, test_masks) if selection for file in selection.files}
    images, masks = (_without(Selection.of(path), for_testing) for path in (folders.images, folders.masks))
    layout = Layout()
    layout.training = _add_pairs(images, masks, pictures, layout)
    if test_images:
        layout.testing = _add_pairs(test_images, test_masks, pictures, layout)
    return layout
