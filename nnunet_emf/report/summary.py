"""The report's numbers, as plain data: the content of its JSON file and of its page."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

from nnunet_emf.report.cases import CaseResult
from nnunet_emf.report.clinical import clinical_measures
from nnunet_emf.report.methods import methods, versions
from nnunet_emf.report.metrics import METRICS, Score, pooled_iou_and_accuracy
from nnunet_emf.report.models import Model, Study

GENERATOR = "nnunet-emf report"
_RESAMPLES = 2000


def estimate(values: np.ndarray, patients: Sequence[str]) -> dict[str, float]:
    """Of (cases, classes) values: the mean over cases, then classes, and a 95% interval from resampling patients."""
    known = ~np.isnan(values)
    if not known.any():
        return dict.fromkeys(("mean", "low", "high"), math.nan)
    values, known = (each[:, known.any(axis=0)] for each in (np.nan_to_num(values), known))
    names, owner = np.unique(patients, return_inverse=True)
    mean = float(np.mean(values.sum(axis=0) / known.sum(axis=0)))
    if len(names) < 2:
        return {"mean": mean, "low": math.nan, "high": math.nan}
    draws = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), _RESAMPLES)[:, owner]
    resampled = np.ma.masked_invalid((draws @ values) / np.where(draws @ known > 0, draws @ known, np.nan)).mean(axis=1)
    low, high = np.percentile(resampled.compressed(), (2.5, 97.5))
    return {"mean": mean, "low": float(low), "high": float(high)}


def _values(cases: Sequence[CaseResult], metric: str) -> np.ndarray:
    return np.array([[getattr(score, metric) for score in case.scores.values()] for case in cases])


def _table(study: Study, cases: Sequence[CaseResult]) -> dict[str, Any]:
    patients = [study.patient(case) for case in cases]
    values = {metric: _values(cases, metric) for metric in METRICS}
    counts = np.array([[case.background, *((s.tp, s.fp, s.fn) for s in case.scores.values())] for case in cases])
    return {
        "cases": len(cases),
        "mean": {metric: estimate(each, patients) for metric, each in values.items()},
        "classes": {
            name: {metric: estimate(each[:, [index]], patients) for metric, each in values.items()}
            for index, name in enumerate(study.classes.values)
        },
        **dict(zip(("miou", "acc"), pooled_iou_and_accuracy(counts), strict=True)),
    }


def _agreement(pairs: dict[str, np.ndarray]) -> dict[str, Any]:
    errors = np.array([found - truth for truth, found in pairs.values() if not np.isnan(found - truth)])
    bias, spread = errors.mean() if len(errors) else math.nan, errors.std(ddof=1) if len(errors) > 1 else math.nan
    subjects = {name: {"reference": float(truth), "predicted": float(found)} for name, (truth, found) in pairs.items()}
    limits = {"low": float(bias - 1.96 * spread), "high": float(bias + 1.96 * spread)}
    return {"count": len(errors), "bias": float(bias), **limits, "subjects": subjects}


def _volumes(study: Study, case: CaseResult, score: Score) -> dict[str, float]:
    """A partly labelled case has none."""
    voxel_ml = case.voxel_ml if case.voxel_ml and study.classes.ignore is None else math.nan
    return {"reference_ml": (score.tp + score.fn) * voxel_ml, "predicted_ml": (score.tp + score.fp) * voxel_ml}


def _model(study: Study, model: Model) -> dict[str, Any]:
    folds = sorted({case.pair.fold for case in model.cases} - {""})
    return {
        "name": model.name,
        "unscored_folds": model.unscored_folds,
        "cost": model.cost,
        "overall": _table(study, model.cases) if model.cases else None,
        "folds": {fold: _table(study, [case for case in model.cases if case.pair.fold == fold]) for fold in folds},
        "clinical": {measure: _agreement(pairs) for measure, pairs in clinical_measures(study, model).items()},
        "cases": [
            {"case": case.pair.name, "patient": study.patient(case), "fold": case.pair.fold, "class": name}
            | {"dice": score.dice, "iou": score.iou, **asdict(score)}
            | _volumes(study, case, score)
            for case in model.cases
            for name, score in case.scores.items()
        ],
    }


def compare(study: Study, first: Model, second: Model) -> dict[str, Any] | None:
    """Dice of the first less the second, on the cases that both have. The test is Wilcoxon's, on patients' means."""
    others = {case.pair.name: case.mean("dice") for case in second.cases}
    shared = [case for case in first.cases if not math.isnan(case.mean("dice") - others.get(case.pair.name, math.nan))]
    if not shared:
        return None
    differences = np.array([case.mean("dice") - others[case.pair.name] for case in shared])
    patients = [study.patient(case) for case in shared]
    owner = np.unique(patients, return_inverse=True)[1]
    by_patient = np.bincount(owner, differences) / np.bincount(owner)
    return {
        "first": first.name,
        "second": second.name,
        "cases": len(shared),
        "difference": estimate(differences[:, None], patients),
        "p": float(stats.wilcoxon(by_patient).pvalue) if by_patient.any() else 1.0,
    }


def summarise(study: Study) -> dict[str, Any]:
    unit = "pixels" if any(case.is_picture for model in study.models for case in model.cases) else "mm"
    return {
        "generator": GENERATOR,
        "title": study.title,
        "unit": unit,
        "versions": versions(),
        "notes": study.notes,
        "methods": methods(study, unit),
        "nsd_tolerance": study.tolerance,
        "models": [_model(study, model) for model in study.models],
        "comparisons": [each for pair in combinations(study.models, 2) if (each := compare(study, *pair))],
    }
