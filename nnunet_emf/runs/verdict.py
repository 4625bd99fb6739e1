"""What a finished run has learnt, and what to do next."""

import math
import re
import shlex
from collections import defaultdict
from pathlib import Path

import numpy as np

from nnunet_emf.errors import listing, some_of
from nnunet_emf.host.fold_state import BEFORE_FINE_TUNING, is_finished, summary_file, validated_cases
from nnunet_emf.host.plans import Json
from nnunet_emf.host.record import begun_folds
from nnunet_emf.pipeline.spec import flatten
from nnunet_emf.runs.length import saved_schedule
from nnunet_emf.system.files import read_json

_NOT_LEARNT = 0.2
_NEARLY_PERFECT = 0.97
_SHORT_STEPS = 5000
_LOSS_NOISE = 0.005
_OVERFITTED_GAP = 0.15


def pooled_folds(model: Path) -> list[Path]:
    """The finished folds that held cases out, less any that repeats a case of an earlier one."""
    folds, seen = [], set[str]()
    for fold in begun_folds(model):
        if fold.name != "fold_all" and is_finished(fold) and seen.isdisjoint(cases := validated_cases(fold)):
            folds.append(fold)
            seen.update(cases)
    return folds


def postprocessing_file(folds: list[Path]) -> Path:
    numbers = "_".join(fold.name.removeprefix("fold_") for fold in folds)
    return folds[0].parent / f"crossval_results_folds_{numbers}" / "postprocessing.json"


def _class_dice(summaries: list[Path], labels: Json) -> dict[str, float]:
    """By name. NaN for a class that no validation case has."""
    scores = defaultdict(list)
    for file in summaries:
        for case in read_json(file)["metric_per_case"]:
            for key, score in case["metrics"].items():  # such as "1", or "(1, 2)" for a region
                scores[tuple(map(int, re.findall(r"\d+", key)))].append(score)
    dice = {}
    for name, value in labels.items():
        if own := scores[tuple(flatten(value))]:
            is_present = any(score["n_ref"] for score in own)
            dice[name] = float(np.nanmean([score["Dice"] for score in own])) if is_present else math.nan
    return dice


def _mean(dice: dict[str, float]) -> float:
    known = [value for value in dice.values() if not math.isnan(value)]
    return sum(known) / len(known) if known else math.nan


def advice_on_length(train_losses: list[float], val_losses: list[float], steps: int, dice: float) -> tuple[bool, str]:
    """Whether longer training is likely to help, and why. It compares the last two thirds of the run."""
    if dice > _NEARLY_PERFECT:
        return False, "there is little left to gain"
    third = max(len(val_losses) // 3, 1)
    latest = np.mean(val_losses[-third:])
    if len(val_losses) > 1 and latest < np.mean(val_losses[-2 * third : -third]) - _LOSS_NOISE:
        return True, "the validation loss was still falling"
    if dice > _NOT_LEARNT and latest - np.mean(train_losses[-third:]) > _OVERFITTED_GAP:
        return False, "the model fits its training cases far better than others, so more cases would help more"
    if steps < _SHORT_STEPS:
        return True, f"a fold took only {steps:,} steps"
    return False, "the validation loss had stopped falling, so more or better labelled cases would help more"


def _on_length(folds: list[Path], dice: float) -> str:
    from nnunet_emf.host.results import load_checkpoint

    opinions = []
    for fold in folds:
        log, steps = load_checkpoint(fold)["logging"], saved_schedule(fold).steps
        opinions.append(advice_on_length(log["train_losses"], log["val_losses"], steps, dice))
    helps, reason = sorted(opinions)[len(opinions) // 2]
    if not helps:
        return f"Longer training is unlikely to help: {reason}."
    ((unit, count),) = saved_schedule(folds[0]).length.items()
    return f"Longer training is likely to help: {reason}. Run again with --{unit} {4 * count:g} to train on."


def verdict(model: Path) -> str:
    held_out = pooled_folds(model)
    folds, labels = held_out or [model / "fold_all"], read_json(model / "dataset.json")["labels"]
    dice = _class_dice([summary_file(fold) for fold in folds], labels)
    failed = [f"{name} (Dice {value:.2f})" for name, value in dice.items() if value < _NOT_LEARNT]
    unchecked = [name for name, value in dice.items() if math.isnan(value)]
    cases = "held-out cases" if held_out else "the training cases, which flatters the model"
    lines = [] if len(unchecked) == len(dice) else [f"Mean Dice is {_mean(dice):.4f} on {cases}."]
    before = [fold / BEFORE_FINE_TUNING / summary_file(fold).name for fold in folds]
    if lines and all(map(Path.is_file, before)):
        lines.append(f"Dice before fine-tuning: {_mean(_class_dice(before, labels)):.4f}; after: {_mean(dice):.4f}.")
    if failed:
        lines.append(f"Not learnt: {some_of(failed, 12)}. Do not rely on the model for these.")
        lines.append("Check their masks in the report, label more patients who have them, or train longer.")
    if unchecked:
        lines.append(f"Not checked, as no validation case has them: {some_of(unchecked, 12)}.")
    lines.append(_on_length(folds, _mean(dice)))
    if not failed:
        lines.append(f"Next: nnunet-emf predict -m {shlex.quote(str(model))} -i IMAGES -o MASKS")
    return listing("Verdict:", lines)
