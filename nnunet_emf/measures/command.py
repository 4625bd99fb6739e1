"""nnunet-emf measure: a table for a folder of masks from anywhere."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from nnunet_emf.errors import UserError
from nnunet_emf.images.formats import is_dicom, known_ending
from nnunet_emf.images.overlay import CUTOUT, OVERLAY
from nnunet_emf.measures.classes import ClassValues, class_values
from nnunet_emf.measures.findings import Findings
from nnunet_emf.measures.flags import mask_flags
from nnunet_emf.measures.mask_files import case_name, measure_file, recorded_classes
from nnunet_emf.system.files import list_files, read_json
from nnunet_emf.system.ledger import Ledger
from nnunet_emf.system.machine import map_in_threads
from nnunet_emf.system.progress import progress_bar

_DESCRIPTION = "dataset.json"


def _read_classes(file: Path, in_own_values: bool) -> ClassValues:
    description = read_json(file)
    try:
        labels = description["labels"]
        if all(key.isdecimal() and isinstance(name, str) and not name.isdecimal() for key, name in labels.items()):
            labels = {name: int(key) for key, name in labels.items()}  # as in the Decathlon
        return class_values(labels, description.get("label_values") if in_own_values else None)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f'{file}: needs "labels" that give each class its value, as in nnU-Net') from error


def _classes_for(folder: Path, given: Path | None) -> ClassValues:
    """A data set's own labels have nnU-Net's consecutive values, and predictions have the user's."""
    in_data_set = folder.name.startswith(("labelsT", "gt_segmentations")) and (folder.parent / _DESCRIPTION).is_file()
    file = given or (folder.parent if in_data_set else folder) / _DESCRIPTION
    return _read_classes(file, not in_data_set) if given or file.is_file() else {}


def _is_image_file(file: Path) -> bool:
    return (bool(known_ending(file)) or is_dicom(file)) and not file.name.endswith((OVERLAY, CUTOUT))


def _images_by_case(folder: Path) -> dict[str, list[Path]]:
    """Under each name that `predict` could give their mask: a file's, that of a case's channels, or a series'."""
    files: dict[str, list[Path]] = defaultdict(list)
    groups: dict[str, list[Path]] = defaultdict(list)
    for file in filter(_is_image_file, list_files(folder)):
        name = case_name(file, folder)
        files[name].append(file)
        if is_dicom(file):
            series = folder.name if file.parent == folder else file.parent.relative_to(folder).as_posix()
            groups[series] = [file.parent]
        elif re.search(r"_\d{4}$", name):
            groups[name[:-5]].append(file)
    return dict(groups | files)


def measure_masks(source: Path, labels: Path | None, images: Path | None) -> tuple[dict[str, Findings], list[str]]:
    """Each case's findings, and a message for each mask that could not be measured."""
    if not source.exists():
        raise UserError(f"{source} does not exist.")
    source = source.resolve() if source.is_dir() else source.absolute()
    folder = source if source.is_dir() else source.parent
    masks = list(filter(_is_image_file, list_files(source))) if source.is_dir() else [source]
    if not masks:
        raise UserError(f"{source} holds no mask.")
    classes = _classes_for(folder, labels)
    scans = _images_by_case(images.resolve()) if images else {}
    ledger = Ledger(folder)

    def measure(mask: Path) -> Findings | str:
        case = case_name(mask, folder)
        if images and case not in scans:
            return f"{mask}: has no image of its name in {images}"
        try:
            entry = ledger.untouched(mask)
            if entry and entry.details and not labels and not images:
                return Findings.from_json(entry.details)
            named = classes if labels else recorded_classes(ledger, mask) or classes
            measurements = measure_file(mask, named, scans.get(case, ()))
        except (UserError, OSError) as error:
            return str(error)
        return Findings(measurements, None, mask_flags(measurements))

    results = progress_bar(map_in_threads(measure, masks), "Measuring", total=len(masks))
    uses = Counter(case_name(mask, folder) for mask in masks)
    cases, failures = {}, []
    for mask, result in zip(masks, results, strict=True):
        case = case_name(mask, folder)
        if isinstance(result, str):
            failures.append(result)
        else:
            cases[case if uses[case] == 1 else mask.relative_to(folder).as_posix()] = result
    return cases, failures
