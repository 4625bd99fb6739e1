"""Data sets that are in nnU-Net's raw format already."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnunet_emf.dataset_conversion.cases import Case, Entry
from nnunet_emf.dataset_conversion.scans import ScanSource
from nnunet_emf.errors import UserError
from nnunet_emf.system.files import list_files, read_json

CASES_FILE = "cases.json"
_CARRIED_OVER = ("labels", "regions_class_order", "label_values", "description", "reference", "licence")

CaseRecords = dict[str, dict[str, str | int]]


def raw_set_around(images: Path, masks: Path) -> Path | None:
    """The raw set whose training folders these are."""
    root = images.resolve().parent
    if (images.resolve().name, masks.resolve()) != ("imagesTr", root / "labelsTr"):
        return None
    has_description = (root / "dataset.json").is_file()
    return root if has_description and "file_ending" in read_json(root / "dataset.json") else None


def read_case_details(root: Path) -> CaseRecords:
    """Each case's patient and more, if the set was converted here."""
    return read_json(root / CASES_FILE) if (root / CASES_FILE).is_file() else {}


def _files(folder: Path, ending: str) -> dict[str, Path]:
    files = list_files(folder) if folder.is_dir() else []
    return {file.name.removesuffix(ending): file for file in files if file.name.endswith(ending)}


def _cases(root: Path, part: str, ending: str, problems: list[str]) -> list[Case]:
    channels: dict[str, list[Path]] = defaultdict(list)
    for stem, file in _files(root / f"images{part}", ending).items():
        if match := re.fullmatch(r"(.+)_(\d{4})", stem):
            if int(match[2]) != len(channels[match[1]]):
                problems.append(f"{file}: follows a channel that is missing")
            channels[match[1]].append(file)
        else:
            problems.append(f"{file}: has no channel number, such as _0000, before its ending")
    labels = _files(root / f"labels{part}", ending)
    problems += [f"{file}: has no image" for name, file in labels.items() if name not in channels]
    is_test = part == "Ts"
    problems += [f"{files[0]}: has no mask" for name, files in channels.items() if name not in labels and not is_test]
    return [
        Case(name, (Entry(tuple(files), name),), (Entry.of(labels[name]),) if name in labels else (), is_test=is_test)
        for name, files in channels.items()
    ]


def _with_details(case: Case, details: dict[str, str | int]) -> Case:
    others = {key: value for key, value in details.items() if key not in ("patient", "group", "test")}
    return replace(case, patient=str(details.get("patient", "")), group=str(details.get("group", "")), details=others)


def find_raw_set(root: Path) -> ScanSource:
    description = read_json(root / "dataset.json")
    try:
        ending = description["file_ending"]
        names = description.get("channel_names") or description["modality"]
        channels = [str(names[str(index)]) for index in range(len(names))]
        values = {name: np.ravel(value).astype(int).tolist() for name, value in description["labels"].items()}
        used = sorted({value for own in values.values() for value in own})
        promised = int(description["numTraining"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{root / 'dataset.json'}: is not in nnU-Net's format: wrong or missing {error}") from error

    problems: list[str] = []
    details = read_case_details(root)
    cases = [*_cases(root, "Tr", ending, problems), *_cases(root, "Ts", ending, problems)]
    if promised != (found := sum(not case.is_test for case in cases)):
        problems.append(f"{root / 'dataset.json'}: gives numTraining as {promised}, but imagesTr holds {found} cases")
    if used != list(range(len(used))):
        problems.append(f"{root / 'dataset.json'}: has gaps in its labels; convert the set with --labels dataset.json")
    name_of = {own[0]: name for name, own in values.items() if len(own) == 1}
    return ScanSource(
        name=root.name.partition("_")[2],
        cases=[_with_details(case, details.get(case.name, {})) for case in cases],
        channels=channels,
        labels={name_of.get(value, f"label {value}"): value for value in used},
        extras={key: description[key] for key in _CARRIED_OVER if key in description},
        problems=problems,
        findings=[f"Channels and classes are from {root / 'dataset.json'}"],
    )
