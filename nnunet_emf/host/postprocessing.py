"""Choosing which classes keep only their largest piece, by nnU-Net's rule and in its files.

nnU-Net's own command fails on a class that no validation case has, and starts new processes for each class.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from batchgenerators.utilities.file_and_folder_operations import save_pickle
from nnunetv2.evaluation.evaluate_predictions import save_summary_json
from nnunetv2.postprocessing.remove_connected_components import remove_all_but_largest_component_from_segmentation
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_emf.host.contents import references_folder
from nnunet_emf.host.fold_state import summary_file, validated_cases
from nnunet_emf.host.plans import Json, spec_from_plans
from nnunet_emf.pipeline.postprocessing import keep_largest_parts
from nnunet_emf.pipeline.spec import flatten
from nnunet_emf.planners.survey import spread
from nnunet_emf.system.files import read_json, write_json
from nnunet_emf.system.machine import map_in_threads
from nnunet_emf.trainers.validation import case_metrics, summarise

Group = list[int]

_OTHER_CASES = 24
_HARMLESS_SHARE = 0.05


class _Trial:
    """Scores the folds' validation masks under any choice."""

    def __init__(self, folds: Sequence[Path]):
        model = folds[0].parent
        plans, description = read_json(model / "plans.json"), read_json(model / "dataset.json")
        self.labels = PlansManager(plans).get_label_manager(description)
        self.classes = self.labels.foreground_regions if self.labels.has_regions else self.labels.foreground_labels
        self._reader = PlansManager(plans).image_reader_writer_class()
        self._spec = spec_from_plans(plans, plans["configurations"]["2d"], description)
        ending, references = description["file_ending"], references_folder(model.parent.name)
        self._masks = {
            references / f"{name}{ending}": summary_file(fold).with_name(f"{name}{ending}")
            for fold in folds
            for name in validated_cases(fold)
        }
        self._others = spread(sorted(set(references.glob(f"[!.]*{ending}")) - self._masks.keys()), _OTHER_CASES)

    def _read(self, file: Path, groups: Sequence[Group] = ()) -> np.ndarray:
        labels = self._reader.read_seg(str(file))[0][0].astype(np.uint16)
        keep_largest_parts(labels, replace(self._spec, keep_largest=list(groups)))
        return labels

    def summary(self, groups: Sequence[Group]) -> Json:
        def score(reference: Path) -> Json:
            found = self._read(self._masks[reference], groups)
            metrics = case_metrics(self._read(reference), found, self.classes, self.labels.ignore_label)
            return {
                "reference_file": str(reference),
                "prediction_file": str(self._masks[reference]),
                "metrics": metrics,
            }

        return summarise(list(map_in_threads(score, self._masks)))

    def harmless(self, groups: Sequence[Group]) -> list[Group]:
        """A few validation cases cannot show that a class always has one piece, so the other cases' labels must."""
        kept = list(groups)
        for file in self._others:
            if kept:
                whole, cut = self._read(file), self._read(file, kept)
                kept = [group for group in kept if _lost_share(whole, cut, group) <= _HARMLESS_SHARE]
        return kept


def _lost_share(whole: np.ndarray, cut: np.ndarray, group: Group) -> float:
    before, after = (int(np.isin(labels, group).sum()) for labels in (whole, cut))
    return (before - after) / max(before, 1)


def _gains(before: Json, after: Json) -> np.ndarray:
    """In each class's Dice."""
    return np.nan_to_num([after["mean"][each]["Dice"] - means["Dice"] for each, means in before["mean"].items()])


def choose_postprocessing(folds: Sequence[Path], file: Path) -> str:
    """Tries the foreground as a whole, then each class. Returns a line for the user."""
    trial = _Trial(folds)
    plain = best = trial.summary([])
    chosen: list[Group] = []

    def adopt_if_better(groups: list[Group]) -> None:
        nonlocal best
        if groups := trial.harmless(groups):
            summary = trial.summary(chosen + groups)
            gains = _gains(best, summary)
            if gains.min() >= 0 and gains.max() > 0:
                chosen.extend(groups)
                best = summary

    adopt_if_better([flatten(list(trial.labels.foreground_labels))])
    if len(trial.classes) > 1:
        groups = [flatten(each) for each in trial.classes]
        gains = _gains(best, trial.summary(chosen + groups))
        adopt_if_better([group for group, gain in zip(groups, gains, strict=True) if gain > 0])

    file.parent.mkdir(exist_ok=True)
    steps = [{"labels_or_regions": group} for group in chosen]
    functions = [remove_all_but_largest_component_from_segmentation] * len(steps)
    save_summary_json(plain, str(file.with_name("summary.json")))
    save_pickle((functions, steps), str(file.with_suffix(".pkl")))
    write_json(file, {"postprocessing_fns": [each.__name__ for each in functions], "postprocessing_kwargs": steps})
    if not chosen:
        return "Post-processing: none, as keeping only the largest piece does not help."
    before, after = (each["foreground_mean"]["Dice"] for each in (plain, best))
    return (
        f"Post-processing: labels {chosen} keep their largest piece, which lifts Dice from {before:.4f} to {after:.4f}."
    )
