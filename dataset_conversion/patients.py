"""Which cases come from one person."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from nnunet_emf.dataset_conversion.cases import Case
from nnunet_emf.dataset_conversion.name_rules import Words, folded, pieces_of, shared_start, words_of
from nnunet_emf.errors import UserError, some_of

_SAYS_PATIENT = re.compile(r"(?<![a-z])(?:patient|pat|pt|subject|subj|sub)[-_ ]?0*(\d+)")
# In the Decathlon's task, cases 2k-1 and 2k are the two sides of one brain.
_HIPPOCAMPUS = re.compile(r"hippocampus_(\d{3})")


def _by_pattern(name: str, pattern: str) -> str:
    try:
        match = re.search(pattern, name, re.IGNORECASE)
    except re.error as error:
        raise UserError(f"--group {pattern!r} is not a regular expression: {error}") from error
    if match is None:
        raise UserError(f"--group {pattern!r} finds no patient in {name!r}.")
    return match[match.lastindex or 0].casefold()


def _stated(name: str) -> str:
    if match := _HIPPOCAMPUS.search(folded(name)):
        return f"person{(int(match[1]) + 1) // 2}"
    match = _SAYS_PATIENT.search(folded(name))
    return f"patient{match[1]}" if match else ""


def _first_difference(names: Sequence[Words]) -> list[str]:
    """The first word in which the names differ, up to the end of its number: 01 of Image_01L."""
    start = shared_start(names)
    words = [pieces_of("".join(name[start : start + 1])) for name in names]
    shapes = {tuple(piece for piece in word if not piece.isdecimal()) for word in words}
    if len(shapes) > max(4, len(set(words)) / 2):  # random codes, whose parts mean nothing
        return ["".join(word) for word in words]
    shared = shared_start(words)
    ends = [next((i for i in range(shared, len(word)) if word[i].isdecimal()), len(word)) for word in words]
    return ["".join(word[: end + 1]) for word, end in zip(words, ends, strict=True)]


def with_patients(cases: Sequence[Case], pattern: str | None) -> tuple[list[Case], list[str]]:
    """The cases with their patients filled in, and what the user should know about that."""
    names = [case.images[0].name for case in cases]
    if pattern is not None:
        patients = [_by_pattern(name, pattern) for name in names]
    else:
        guesses = _first_difference([words_of(name) for name in names])
        patients = [
            case.patient or _stated(n) or guess or n for case, n, guess in zip(cases, names, guesses, strict=True)
        ]
    return [replace(case, patient=patient) for case, patient in zip(cases, patients, strict=True)], []


def with_copies_joined(cases: Sequence[Case], checksums: Sequence[str]) -> tuple[list[Case], list[str]]:
    """Cases with the same image are one patient's, whatever they are called."""
    holders = defaultdict(list)
    for case, checksum in zip(cases, checksums, strict=True):
        holders[checksum].append(case)
    copies = [same for same in holders.values() if len(same) > 1]
    people = DisjointSet(case.patient for case in cases)
    for first, *others in copies:
        for other in others:
            people.merge(first.patient, other.patient)
    joined = [replace(case, patient=people[case.patient]) for case in cases]
    examples = some_of(" = ".join(case.name for case in same[:3]) for same in copies)
    return joined, [f"Identical images count as one patient: {examples}"] if copies else []
