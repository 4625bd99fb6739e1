"""Five folds that keep each patient on one side."""

import random
from collections import defaultdict
from collections.abc import Collection, Sequence

from nnunet_emf.dataset_conversion.cases import Case
from nnunet_emf.host.splits import FOLDS, Split

SEED = 12345
_DEALS = 50


def _deal(group_of: dict[str, str], seed: int) -> dict[str, int]:
    """Each patient's fold, dealt out group by group."""
    patients = list(group_of)
    random.Random(seed).shuffle(patients)
    patients.sort(key=lambda patient: group_of[patient])
    return {patient: place % FOLDS for place, patient in enumerate(patients)}


def make_splits(cases: Sequence[Case], holders: Sequence[Collection[str]]) -> list[Split]:
    """With fewer than five patients, folds repeat; with one, there are none.

    `holders` lists the patients who have each class. A fold that held all of them could not learn that class.
    """
    ordered = sorted(cases, key=lambda case: case.name)
    group_of: dict[str, str] = {}
    for case in ordered:
        group_of.setdefault(case.patient, case.group)
    if len(group_of) < 2:
        return []

    def unlearnable(fold_of: dict[str, int]) -> int:
        return sum(len({fold_of[patient] for patient in patients}) == 1 for patients in holders)

    fold_of = min((_deal(group_of, SEED + attempt) for attempt in range(_DEALS)), key=unlearnable)
    held_out = defaultdict(set)
    for case in ordered:
        held_out[fold_of[case.patient]].add(case.name)
    names = {case.name for case in cases}
    validated = [held_out[fold % len(held_out)] for fold in range(FOLDS)]
    return [{"train": sorted(names - val), "val": sorted(val)} for val in validated]
