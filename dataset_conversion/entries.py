"""Lists the images and the masks among the user's files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from nnunet_emf.dataset_conversion.cases import Entry
from nnunet_emf.dataset_conversion.dicom_entries import is_segmentation, list_dicom_entries
from nnunet_emf.dataset_conversion.mask_values import distinct
from nnunet_emf.dataset_conversion.name_rules import names_a_mask
from nnunet_emf.errors import UserError, some_of
from nnunet_emf.images.formats import DICOM, format_of, is_dicom, known_ending, read_mask
from nnunet_emf.images.photos import UNREADABLE_ENDINGS
from nnunet_emf.images.segments import has_segments
from nnunet_emf.system.files import is_clutter, list_files
from nnunet_emf.system.machine import map_in_threads

_MAX_MASK_VALUES = 32


@dataclass(frozen=True)
class Selection:
    """The files in a folder, or those that a pattern such as data/*/ct.nii.gz finds."""

    root: Path
    files: list[Path]
    is_pattern: bool = False

    @classmethod
    def of(cls, given: Path) -> Selection:
        plain_parts = list(takewhile(lambda part: not set(part) & set("*?["), given.parts))
        if given.exists() or len(plain_parts) == len(given.parts):
            return cls(given.resolve(), list_files(given.resolve()))
        root = Path(*plain_parts).resolve()
        try:
            matches = list(root.glob("/".join(given.parts[len(plain_parts) :])))
        except ValueError as error:
            raise UserError(f"{given} is not a valid pattern: {error}") from error
        matches = [path for path in matches if not any(map(is_clutter, path.relative_to(root).parts))]
        if not matches:
            raise UserError(f"Nothing matches {given}.")
        files = {file for path in matches for file in (list_files(path) if path.is_dir() else [path])}
        return cls(root, sorted(files), is_pattern=True)


@dataclass
class Found:
    images: list[Entry] = field(default_factory=list)
    masks: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def is_picture_file(file: Path) -> bool:
    return format_of(file).holds_pictures if known_ending(file) else is_dicom(file)


def _is_volume_file(file: Path) -> bool:
    """DICOM is listed apart, by series."""
    return format_of(file) is not DICOM and format_of(file).volume_mask is not None


def _list_entries(files: Sequence[Path], root: Path, pictures: bool, found: Found) -> list[Entry]:
    if pictures:
        unreadable = [file for file in files if file.suffix.lower() in UNREADABLE_ENDINGS]
        found.problems += [f"{file}: has a format that cannot be read; save it as PNG" for file in unreadable]
        return [Entry.of(file, root) for file in files if is_picture_file(file)]
    dicom = list_dicom_entries([file for file in files if is_dicom(file)], root)
    found.problems += dicom.problems
    found.notes += dicom.notes
    return [*(Entry.of(file, root) for file in files if _is_volume_file(file)), *dicom.entries]


def _holds_few_values(entry: Entry) -> bool:
    try:
        return not entry.dicom and len(distinct(read_mask(entry.path).voxels)) <= _MAX_MASK_VALUES
    except UserError:  # The check of every file will name it.
        return False


def _says_mask(entry: Entry) -> bool:
    if entry.dicom:
        return is_segmentation(entry)
    return names_a_mask(entry.shown) or (entry.ending.lower() == ".nrrd" and has_segments(entry.path))


def _tell_apart(entries: Sequence[Entry], found: Found) -> None:
    """For images and masks in one folder. Where no name says which is which, the content does."""
    are_masks = [_says_mask(entry) for entry in entries]
    if len(set(are_masks)) == 1:
        are_masks = list(map_in_threads(_holds_few_values, entries))
    for entry, is_mask in zip(entries, are_masks, strict=True):
        (found.masks if is_mask else found.images).append(entry)


def _check_any(entries: Sequence[Entry], what: str, selection: Selection, pictures: bool) -> None:
    if entries:
        return
    endings = Counter(file.suffix.lower() or "no ending" for file in selection.files)
    held = some_of(f"{count} with {ending}" for ending, count in endings.most_common()) or "none"
    other_command = "Scans go through `convert volumes`" if pictures else "Pictures go through `convert photos`"
    raise UserError(f"{selection.root} holds no {what} that can be read. Its files: {held}. {other_command}.")


def find_entries(images: Selection, masks: Selection | None, pictures: bool) -> Found:
    """A file that both selections hold belongs to the narrower one."""
    found = Found()
    if masks is None:
        found.images = _list_entries(images.files, images.root, pictures, found)
    elif images.files == masks.files:
        _tell_apart(_list_entries(images.files, images.root, pictures, found), found)
    else:
        shared = set(images.files) & set(masks.files)
        lost_by_images = shared if len(masks.files) <= len(images.files) else set()
        image_files = [file for file in images.files if file not in lost_by_images]
        mask_files = [file for file in masks.files if file in lost_by_images or file not in shared]
        found.images = _list_entries(image_files, images.root, pictures, found)
        found.masks = _list_entries(mask_files, masks.root, pictures, found)
        if masks.is_pattern and lost_by_images and not all(map(_says_mask, found.images)):  # masks that were not chosen
            found.images = [entry for entry in found.images if not _says_mask(entry)]
    found.images = [entry for entry in found.images if not is_segmentation(entry)]
    if not found.problems:
        _check_any(found.images, "images", images, pictures)
        if masks:
            _check_any(found.masks, "masks", masks, pictures)
    return found
