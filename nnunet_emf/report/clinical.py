"""What clinicians read from the masks."""

from collections import defaultdict

import numpy as np

from nnunet_emf.measures.cardiac import cardiac_function, heart_parts
from nnunet_emf.report.cases import CaseResult
from nnunet_emf.report.models import Model, Study


def _millilitres(case: CaseResult, name: str) -> np.ndarray:
    assert case.voxel_ml is not None
    score = case.scores[name]
    return np.array([score.tp + score.fn, score.tp + score.fp]) * case.voxel_ml


def _cardiac(ed: CaseResult, es: CaseResult) -> dict[str, np.ndarray]:
    measures = defaultdict(list)
    for source in (0, 1):  # the reference, and the prediction
        full, emptied = ({name: _millilitres(case, name)[source] for name in case.scores} for case in (ed, es))
        heart = cardiac_function(full, emptied)
        for side, ventricle in heart.ventricles.items():
            measures[f"{side} end-diastolic volume (mL)"].append(ventricle.end_diastolic_ml)
            measures[f"{side} end-systolic volume (mL)"].append(ventricle.end_systolic_ml)
            measures[f"{side} ejection fraction (%)"].append(ventricle.ejection_fraction)
        if heart.myocardial_mass_g is not None:
            measures["Myocardial mass (g)"].append(heart.myocardial_mass_g)
    return {measure: np.array(pair) for measure, pair in measures.items()}


def clinical_measures(study: Study, model: Model) -> dict[str, dict[str, np.ndarray]]:
    """For each measure and patient or case, [reference, predicted]. Partly labelled cases have no volumes."""
    cases = [case for case in model.cases if case.voxel_ml and study.classes.ignore is None]
    phases: dict[str, dict[str, CaseResult]] = defaultdict(dict)
    for case in cases:
        phases[study.patient(case)][study.details.get(case.pair.name, {}).get("phase", "")] = case
    hearts = {patient: each for patient, each in phases.items() if {"ED", "ES"} <= each.keys()}
    if hearts and heart_parts(study.classes.values):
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
