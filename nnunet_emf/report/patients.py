"""Whose scans the evaluated cases are, found as conversion finds it."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from nnunet_emf.dataset_conversion.acdc import read_info
from nnunet_emf.dataset_conversion.patients import patients_by_name
from nnunet_emf.dataset_conversion.raw_set import CaseRecords

Details = dict[str, dict[str, str]]
"""For each case, its patient, and for a heart its phase."""

ACDC_CASE = re.compile(r"(patient\d{3})_frame(\d\d)")


def _acdc_phases(label_of: Mapping[str, Path]) -> dict[str, str]:
    """By the Info.cfg beside the labels. Without one, a patient's first of two frames is end-diastole, as in ACDC."""
    frames: dict[str, dict[int, str]] = defaultdict(dict)
    for name in label_of:
        if match := ACDC_CASE.search(name):
            frames[match[1]][int(match[2])] = name
    phases: dict[str, str] = {}
    for names in frames.values():
        info = label_of[min(names.values())].with_name("Info.cfg")
        if info.is_file():
            numbers = [int(read_info(info)[phase]) for phase in ("ed", "es")]
        else:
            numbers = sorted(names) if len(names) == 2 else []
        phases |= {names[n]: phase for n, phase in zip(numbers, ("ED", "ES"), strict=False) if n in names}
    return phases


def case_details(label_of: Mapping[str, Path], recorded: CaseRecords, group: str | None) -> tuple[Details, list[str]]:
    """For cases given with their label files, and what the user should check. `recorded` is from the raw set."""
    unrecorded = [name for name in label_of if group or name not in recorded]
    patients, notes = patients_by_name(unrecorded, group)
    details: Details = {name: {"phase": phase} for name, phase in _acdc_phases(label_of).items()}
    details |= {name: {key: str(item) for key, item in recorded[name].items()} for name in label_of if name in recorded}
    for name, patient in zip(unrecorded, patients, strict=True):
        acdc = None if group else ACDC_CASE.search(name)
        details.setdefault(name, {})["patient"] = acdc[1] if acdc else patient
    return details, notes if len(set(patients)) < len(patients) else []
