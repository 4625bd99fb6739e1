"""The final validation of a fold: the pipeline's prediction, and nnU-Net's summary of it."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from batchgenerators.utilities.file_and_folder_operations import save_pickle
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_emf.host.plans import Json
from nnunet_emf.host.properties import placement_of, read_shape
from nnunet_emf.host.stored_cases import StoredCases
from nnunet_emf.pipeline.restoring import blank_results, restore
from nnunet_emf.pipeline.spec import ModelSpec, flatten
from nnunet_emf.pipeline.tiles import Tiler
from nnunet_emf.system.machine import map_in_threads
from nnunet_emf.system.progress import progress_bar

LabelOrRegion = int | tuple[int, ...]


@dataclass(frozen=True)
class Validator:
    plans: PlansManager
    description: Json
    spec: ModelSpec
    cases: StoredCases
    tiler: Tiler
    references: Path
    output: Path
    save_probabilities: bool

    def score_all(self) -> list[Json]:
        """Writes each case's mask, and returns its entry of the summary."""
        # nnU-Net's search for these classes is not safe in threads, so it happens here first.
        _ = self.plans.image_reader_writer_class, self.plans.get_label_manager(self.description)
        names = self.cases.names
        return list(progress_bar(map_in_threads(self._score, names, threads=2), "Validating", total=len(names)))

    def _score(self, name: str) -> Json:
        stored, _, properties = self.cases.open(name)
        image, transpose = stored[:], self.plans.transpose_forward
        placement = placement_of(properties, image.shape[1:], transpose)
        labels, shares = blank_results(read_shape(properties, transpose), self.spec, self.save_probabilities)
        restore(self.tiler.logits(image, placement.offsets(self.spec)), placement, self.spec, labels, shares)
        if shares is not None:
            np.savez_compressed(self.output / f"{name}.npz", probabilities=shares)
            save_pickle(properties, str(self.output / f"{name}.pkl"))
        reference, prediction = (
            str(each / name) + self.description["file_ending"] for each in (self.references, self.output)
        )
        reader = self.plans.image_reader_writer_class()
        reader.write_seg(labels, prediction, properties)
        manager = self.plans.get_label_manager(self.description)
        classes = manager.foreground_regions if manager.has_regions else manager.foreground_labels
        metrics = case_metrics(reader.read_seg(reference)[0][0], labels, classes, manager.ignore_label)
        return {"reference_file": reference, "prediction_file": prediction, "metrics": metrics}


def case_metrics(
    truth: np.ndarray, found: np.ndarray, classes: Sequence[LabelOrRegion], ignore: int | None
) -> dict[LabelOrRegion, dict[str, float]]:
    """nnU-Net's figures, from one count of the pairs of labels. Its own function reads the volume for each class."""
    size = max(*flatten(list(classes)), ignore or 0, int(truth.max())) + 1
    pairs = np.zeros(size * size, np.int64)
    for wanted, predicted in zip(truth, found, strict=True):
        pairs += np.bincount((wanted.astype(np.intp) * size + predicted).ravel(), minlength=size * size)
    confusion = pairs.reshape(size, size)
    if ignore:
        confusion[ignore] = 0
    metrics = {}
    for each in classes:
        labels = flatten(each)
        tp = int(confusion[np.ix_(labels, labels)].sum())
        fp, fn = int(confusion[:, labels].sum()) - tp, int(confusion[labels].sum()) - tp
        metrics[each] = {
            "Dice": 2 * tp / (2 * tp + fp + fn) if tp + fp + fn else math.nan,
            "IoU": tp / (tp + fp + fn) if tp + fp + fn else math.nan,
            "FP": fp,
            "TP": tp,
            "FN": fn,
            "TN": int(confusion.sum()) - tp - fp - fn,
            "n_pred": tp + fp,
            "n_ref": tp + fn,
        }
    return metrics


def summarise(cases: list[Json]) -> Json:
    """As nnU-Net's, but a class that this fold neither has nor finds leaves the overall mean a number."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        means = {
            label: {name: float(np.nanmean([case["metrics"][label][name] for case in cases])) for name in first}
            for label, first in cases[0]["metrics"].items()
        }
        names = next(iter(means.values()))
        overall = {name: float(np.nanmean([each[name] for each in means.values()])) for name in names}
    return {"metric_per_case": cases, "mean": means, "foreground_mean": overall}
