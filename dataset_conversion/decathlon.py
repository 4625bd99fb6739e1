"""Tasks of the Medical Segmentation Decathlon (Antonelli et al., 2022), Hippocampus among them."""

import re
from pathlib import Path
from typing import Any

from nnunet_emf.dataset_conversion.cases import Case, case_name
from nnunet_emf.dataset_conversion.scans import ScanSource
from nnunet_emf.errors import UserError, listing
from nnunet_emf.images.volumes import VOLUME_ENDINGS
from nnunet_emf.system.files import is_clutter, list_files, read_json, split_ending


def _by_number(names: dict[str, str]) -> list[str]:
    return [names[str(number)] for number in range(len(names))]


def _describe(description: dict[str, Any], root: Path) -> ScanSource:
    def case(image: str, label: str | None) -> Case:
        name = case_name(split_ending(Path(image))[0])
        return Case.of_files(name, root / image, root / label if label else None, is_test=not label)

    pairs = [(entry["image"], entry["label"]) for entry in description["training"]]
    pairs += [(entry if isinstance(entry, str) else entry["image"], None) for entry in description.get("test", [])]
    names = ["background", *_by_number(description["labels"])[1:]]
    if len(set(names)) < len(names):
        raise ValueError("two labels have one name")
    task = re.fullmatch(r"Task\d+_(.+)", root.resolve().name)
    return ScanSource(
        name=task[1] if task else description["name"],
        cases=[
            case(image, label)
            for image, label in sorted(pairs, key=lambda pair: pair[0])
            if not is_clutter(Path(image).name)
        ],
        channels=_by_number(description["modality"]),
        labels={name: number for number, name in enumerate(names)},
        extras={key: str(description[key]).strip() for key in ("reference", "licence") if key in description},
    )


def find_decathlon(folder: Path) -> ScanSource:
    files = list_files(folder)
    found = [file for file in files if file.name == "dataset.json"]
    if len(found) != 1:
        raise UserError(listing(f"{folder} must hold one dataset.json, not {len(found)}.", map(str, found)))
    root = found[0].parent
    try:
        source = _describe(read_json(found[0]), root)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{found[0]}: is not in the Decathlon's format: wrong or missing entry ({error})") from error

    present = set(files)
    listed = {path for case in source.cases for path in case.files}
    source.problems += [f"{path}: is listed in dataset.json, but missing" for path in sorted(listed - present)]
    source.problems += [
        f"{path}: is not listed in dataset.json"
        for path in sorted(present - listed)
        if path.parent in (root / "imagesTr", root / "labelsTr") and split_ending(path)[1] in VOLUME_ENDINGS
    ]
    source.cases = [case for case in source.cases if present.issuperset(case.files)]
    return source
