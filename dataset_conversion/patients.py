"""Which cases come from one person."""

import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nnunet_emf.dataset_conversion.cases import Case
from nnunet_emf.dataset_conversion.patient_names import guess_patients, stated_patient
from nnunet_emf.dataset_conversion.splits import FOLDS, SEED
from nnunet_emf.errors import UserError, some_of


def _by_pattern(name: str, pattern: str) -> str:
    try:
        match = re.search(pattern, name, re.IGNORECASE)
    except re.error as error:
        raise UserError(f"--group {pattern!r} is not a regular expression: {error}") from error
    if match is None or not match[match.lastindex or 0]:
        raise UserError(f"--group {pattern!r} finds no patient in {name!r}.")
    return match[match.lastindex or 0].casefold()


def patients_by_name(names: Sequence[str], pattern: str | None) -> tuple[list[str], list[str]]:
    """A patient for each name, and what the user should check about that."""
    if pattern is not None:
        return [_by_pattern(name, pattern) for name in names], []
    stated = [stated_patient(name) for name in names]
    others = [name for name, patient in zip(names, stated, strict=True) if not patient]
    if not others:
        return stated, []
    guess = guess_patients(others)
    guessed = iter(guess.patients)
    return [patient or next(guessed) for patient in stated], [guess.doubt]


def _joined(patients: Sequence[str], marks: Sequence[str]) -> list[str]:
    """Makes one patient of those whose cases share a mark, under the first of their names."""
    leader_of = {patient: patient for patient in patients}

    def leader(patient: str) -> str:
        while leader_of[patient] != patient:
            leader_of[patient] = leader_of[leader_of[patient]]
            patient = leader_of[patient]
        return patient

    first_with: dict[str, str] = {}
    for patient, mark in zip(patients, marks, strict=True):
        if mark:
            first, second = sorted((leader(patient), leader(first_with.setdefault(mark, patient))))
            leader_of[second] = first
    return [leader(patient) for patient in patients]


def _by_names_and_headers(cases: Sequence[Case], pattern: str | None) -> tuple[list[str], list[str]]:
    names = [case.images[0].name for case in cases]
    patients, notes = patients_by_name(names, pattern)
    ids = [series.patient if (series := case.images[0].dicom) else "" for case in cases]
    if pattern is not None or not any(ids):
        return patients, notes
    if len(set(ids)) == 1 < len(ids):
        return patients, [*notes, "All DICOM headers give one patient id, as after anonymising. It was not used."]
    # The folders' names may be those of hospitals; the headers know better.
    if all(ids) and notes and len(set(patients)) < min(FOLDS, len(set(ids))):
        patients = names
    return _joined(patients, ids), ["Cases with one patient id in their DICOM headers count as one patient."]


def _copies_note(cases: Sequence[Case], checksums: Sequence[str]) -> list[str]:
    holders = defaultdict(list)
    for case, checksum in zip(cases, checksums, strict=True):
        holders[checksum].append(case.name)
    copies = [" = ".join(names[:3]) for names in holders.values() if len(names) > 1]
    return [f"Identical images count as one patient: {some_of(copies)}"] if copies else []


def _overlap_note(cases: Sequence[Case]) -> list[str]:
    trained = {case.patient for case in cases if not case.is_test}
    shared = [case.name for case in cases if case.is_test and case.patient in trained]
    said = "These test cases seem to come from training patients, so their scores would flatter"
    return [f"{said}: {some_of(shared)}"] if shared else []


def with_patients(
    cases: Sequence[Case], pattern: str | None, checksum_of: Mapping[str, str]
) -> tuple[list[Case], list[str]]:
    """The cases with their patients filled in, and what the user should check about that."""
    if pattern is None and all(case.patient for case in cases):
        return list(cases), []
    patients, notes = _by_names_and_headers(cases, pattern)
    checksums = [checksum_of[case.name] for case in cases]
    patients = _joined(patients, checksums)
    if pattern is None:  # cases that are known to be one patient's stay so
        patients = _joined(patients, [case.patient for case in cases])
    named = [replace(case, patient=patient) for case, patient in zip(cases, patients, strict=True)]
    return named, [*notes, *_copies_note(cases, checksums), *_overlap_note(named)]


def with_test_patients(cases: Sequence[Case], share: float) -> list[Case]:
    """Holds a share of the patients out for testing."""
    patients = sorted({case.patient for case in cases if not case.is_test})
    count = max(1, round(share * len(patients)))
    if count >= len(patients):
        raise UserError(f"--test-share {share:g} leaves none of the {len(patients)} patients for training.")
    held_out = set(random.Random(SEED).sample(patients, count))
    return [replace(case, is_test=True) if case.patient in held_out else case for case in cases]
