"""ACDC (Bernard et al., IEEE TMI 2018): end-diastolic and end-systolic cardiac MRI of each patient."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from nnunet_emf.dataset_conversion.cases import Case, case_name
from nnunet_emf.dataset_conversion.scans import ScanSource
from nnunet_emf.errors import UserError
from nnunet_emf.system.files import list_files

LABELS = {"background": 0, "RV": 1, "MLV": 2, "LVC": 3}
UNUSED_ENDINGS = ("_4d.nii.gz", "_4d.nii")
_LAST_TRAINING_PATIENT = 100
_FRAME_FILE = re.compile(r"(.+)_frame(\d+)(_gt)?\.nii(?:\.gz)?", re.IGNORECASE)


def read_info(path: Path) -> dict[str, str]:
    """The "key: value" lines of an Info.cfg, with keys in lower case."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise UserError(f"{path}: cannot be read as UTF-8 text ({error})") from error
    info: dict[str, str] = {}
    for key, _, value in (line.partition(":") for line in lines if ":" in line):
        if info.setdefault(key.strip().lower(), value.strip()) != value.strip():
            raise UserError(f"{path}: gives {key.strip()} twice, with different values")
    if not (info.get("ed", "").isdecimal() and info.get("es", "").isdecimal()):
        raise UserError(f'{path}: needs the lines "ED: <frame>" and "ES: <frame>"')
    return info


def _patient_cases(folder: Path, files: list[Path], problems: list[str]) -> list[Case]:
    info = read_info(next((file for file in files if file.name.lower() == "info.cfg"), folder / "Info.cfg"))
    frames = {(int(m[2]), bool(m[3])): file for file in files if (m := _FRAME_FILE.fullmatch(file.name))}
    patient = case_name(folder.resolve().name)
    part, number = folder.resolve().parent.name.lower(), re.sub(r"\D", "", patient)
    is_test = part.startswith("test") or (not part.startswith("train") and int(number or 0) > _LAST_TRAINING_PATIENT)
    cases = []
    for phase in ("ED", "ES"):
        frame = int(info[phase.lower()])
        name, image, label = f"{patient}_frame{frame:02d}", frames.get((frame, False)), frames.get((frame, True))
        if image is None:
            problems.append(f"{folder / name}.nii.gz: is missing; Info.cfg names it as {phase}")
        if label is None and not is_test:
            problems.append(f"{folder / name}_gt.nii.gz: is missing")
        if image is not None:
            case = Case.of_files(name, image, label, is_test)
            cases.append(replace(case, patient=patient, group=info.get("group", "").upper(), details={"phase": phase}))
    return cases


def find_acdc(folder: Path) -> ScanSource:
    """Finds the patients at any depth, so either release works from any level."""
    patients = defaultdict(list)
    for file in list_files(folder):
        if file.name.lower() == "info.cfg" or _FRAME_FILE.fullmatch(file.name):
            patients[file.parent].append(file)
    if not patients:
        raise UserError(f"{folder} holds no ACDC patient: no folder with an Info.cfg and *_frameNN.nii.gz files.")
    source = ScanSource(
        name="ACDC",
        cases=[],
        channels=["cineMRI"],
        labels=dict(LABELS),
        extras={"reference": "Bernard et al., IEEE TMI 37(11), 2018", "licence": "CC BY-NC-SA 4.0"},
    )
    for patient, files in patients.items():
        try:
            source.cases += _patient_cases(patient, files, source.problems)
        except UserError as error:
            source.problems.append(str(error))
    return source
