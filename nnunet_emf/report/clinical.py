"""What clinicians read from the masks."""

from collections import defaultdict

import numpy as np

from nnunet_emf.report.cases import CaseResult
from nnunet_emf.report.models import Model, Study

_MYOCARDIUM_GRAMS_PER_ML = 1.05
_VENTRICLES, _MYOCARDIUM = {"LV": "LVC", "RV": "RV"}, "MLV"


def _millilitres(case: CaseResult, name: str) -> np.ndarray:
    score = case.scores[name]
    return np.array([score.tp + score.fn, score.tp + score.fp]) * case.voxel_ml


def _cardiac(ed: CaseResult, es: CaseResult) -> dict[str, np.ndarray]:
    measures = {}
    for side, label in _VENTRICLES.items():
        full, emptied = _millilitres(ed, label), _millilitres(es, label)
        measures[f"{side} end-diastolic volume (mL)"], measures[f"{side} end-systolic volume (mL)"] = full, emptied
        measures[f"{side} ejection fraction (%)"] = 100 * (1 - emptied / np.where(full > 0, full, np.nan))
    return measures | {"Myocardial mass (g)": _millilitres(ed, _MYOCARDIUM) * _MYOCARDIUM_GRAMS_PER_ML}


def clinical_measures(study: Study, model: Model) -> dict[str, dict[str, np.ndarray]]:
    """For each measure and patient or case, [reference, predicted]. Partly labelled cases have no volumes."""
    cases = [case for case in model.cases if case.voxel_ml and study.classes.ignore is None]
    phases: dict[str, dict[str, CaseResult]] = defaultdict(dict)
    for case in cases:
        phases[study.patient(case)][study.details.get(case.pair.name, {}).get("phase", "")] = case
    hearts = {patient: each for patient, each in phases.items() if {"ED", "ES"} <= each.keys()}
    if hearts and {*_VENTRICLES.values(), _MYOCARDIUM} <= study.classes.values.keys():
        rows = {patient: _cardiac(each["ED"], each["ES"]) for patient, each in hearts.items()}
    else:
        rows = {c.pair.name: {f"{name} volume (mL)": _millilitres(c, name) for name in c.scores} for c in cases}
        values = [value for each in study.classes.values.values() for value in each]
        if len(values) == len(set(values)) and len(study.classes.values) > 1:
            rows = {
                name: {"Total volume (mL)": np.sum(list(row.values()), axis=0), **row} for name, row in rows.items()
            }
    measures: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for subject, row in rows.items():
        for measure, pair in row.items():
            measures[measure][subject] = pair
    return measures
