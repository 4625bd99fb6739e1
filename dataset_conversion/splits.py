"""Five folds that keep each patient on one side."""

import random
from collections import defaultdict
from collections.abc import Sequence

from nnunet_emf.dataset_conversion.cases import Case

FOLDS = 5


def make_splits(cases: Sequence[Case]) -> list[dict[str, list[str]]]:
    """Deals the patients out group by group. With fewer than five patients, folds repeat; with one, there are none."""
    by_patient = defaultdict(list)
    for case in sorted(cases, key=lambda case: case.name):
        by_patient[case.patient].append(case)
    patients = list(by_patient.values())
    if len(patients) < 2:
        return []
    random.Random(12345).shuffle(patients)
    patients.sort(key=lambda scans: scans[0].group)
    hands = min(FOLDS, len(patients))
    held_out = [{case.name for scans in patients[fold % hands :: hands] for case in scans} for fold in range(FOLDS)]
    return [{"train": sorted({case.name for case in cases} - val), "val": sorted(val)} for val in held_out]
