"""What a report covers: a data set's trained models, or a folder of predictions."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_emf.errors import UserError, listing
from nnunet_emf.host import folders
from nnunet_emf.host.fold_state import is_finished, summary_file
from nnunet_emf.images.photos import PHOTO_ENDINGS
from nnunet_emf.images.volumes import VOLUME_ENDINGS
from nnunet_emf.report.cases import CaseResult, Classes, Pair, read_labels, score_cases
from nnunet_emf.system.files import list_files, read_json, split_ending


@dataclass
class Model:
    name: str
    cases: list[CaseResult]
    unscored_folds: dict[str, str] = field(default_factory=dict)
    cost: dict[str, float] = field(default_factory=dict)
    curves: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """For each fold, minutes of training and the Dice on validation patches."""


@dataclass(frozen=True)
class Study:
    title: str
    classes: Classes
    tolerance: float
    models: list[Model]
    details: dict[str, dict[str, Any]]
    """The converter's cases.json, where there is one."""

    def patient(self, case: CaseResult) -> str:
        return str(self.details.get(case.pair.name, {}).get("patient", case.pair.name))


def _add_training(model: Model, folds: list[Path], channels: int) -> None:
    from nnunet_emf.host.results import load_checkpoint, load_network
    from nnunet_emf.networks.cost import measure_cost
    from nnunet_emf.pipeline.layout import Layout

    for fold in folds:
        log = (checkpoint := load_checkpoint(fold))["logging"]
        minutes = np.cumsum(np.subtract(log["epoch_end_timestamps"], log["epoch_start_timestamps"])) / 60
        model.curves[fold.name.removeprefix("fold_")] = (minutes, np.array(log["mean_fg_dice"], float))
    network, configuration = load_network(folds[-1], checkpoint)
    model.cost["minutes"] = float(np.mean([minutes[-1] for minutes, _ in model.curves.values()]))
    if "previous_stage" not in configuration:  # a cascade's cost is more than its own network's
        channels *= len(Layout.of(configuration).slice_offsets)
        cost = measure_cost(network, (channels, *configuration["patch_size"]))
        model.cost |= {"parameters": cost.parameters, "gmac_per_patch": cost.operations / 1e9}


def study_dataset(dataset: str, tolerance: float) -> Study:
    """Each finished fold's validation cases, before any post-processing."""
    raw, results = (folders.folder(variable) / dataset for variable in (folders.RAW, folders.RESULTS))
    labels = folders.folder(folders.PREPROCESSED) / dataset / "gt_segmentations"
    labels = labels if labels.is_dir() else raw / "labelsTr"
    found = sorted(file.parent for file in results.glob("*/dataset.json"))
    if not found:
        raise UserError(f"{results} holds no trained model.")
    description = read_json(found[0] / "dataset.json")
    classes, ending = Classes.of(description["labels"]), description["file_ending"]
    splits = labels.with_name("splits_final.json")
    expected = {f"fold_{number}" for number in range(len(read_json(splits)) if splits.is_file() else 5)}

    models = []
    for folder in found:
        folds = [folder / name for name in sorted(expected | {fold.name for fold in folder.glob("fold_*")})]
        scored = [fold for fold in folds if is_finished(fold) and fold.name != "fold_all"]
        pairs = {
            name: Pair(name, labels / file.name, file, fold.name[5:], raw / "imagesTr" / f"{name}_0000{ending}")
            for fold in scored
            for file in list_files(summary_file(fold).parent)
            if file.name.endswith(ending) and (name := file.name.removesuffix(ending))
        }
        model = Model(folder.name, score_cases(list(pairs.values()), classes, tolerance))
        for fold in (fold for fold in folds if fold not in scored):
            reason = "trained on every case" if is_finished(fold) else "unfinished" if fold.is_dir() else "not started"
            model.unscored_folds[fold.name.removeprefix("fold_")] = reason
        if scored:
            _add_training(model, scored, len(description.get("channel_names") or description["modality"]))
        models.append(model)
    return Study(dataset, classes, tolerance, models, _details(raw))


def _details(raw: Path) -> dict[str, dict[str, Any]]:
    return read_json(raw / "cases.json") if (raw / "cases.json").is_file() else {}


def _masks_in(folder: Path) -> dict[str, Path]:
    files = defaultdict(list)
    for file in list_files(folder):
        stem, ending = split_ending(file)
        if ending in (*VOLUME_ENDINGS, *PHOTO_ENDINGS) and not stem.endswith((".overlay", ".cutout")):
            files[file.relative_to(folder).with_name(stem).as_posix()].append(file)
    if clashes := [" and ".join(map(str, each)) for each in files.values() if len(each) > 1]:
        raise UserError(listing("These files have one case name:", clashes))
    return {name: each[0] for name, each in files.items()}


def study_folders(predictions: Path, labels: Path, dataset: str | None, tolerance: float) -> Study:
    """Classes come from the raw data set, if one is named; else each label value is one."""
    found, wanted = _masks_in(predictions), _masks_in(labels)
    if strays := [str(file) for name, file in found.items() if name not in wanted]:
        raise UserError(listing(f"These predictions have no label in {labels}:", strays))
    if not found:
        raise UserError(f"{predictions} holds no mask.")
    raw = folders.folder(folders.RAW) / dataset if dataset else None
    pairs = [
        Pair(name, wanted[name], file, image=next(raw.glob(f"images*/{name}_0000.*"), None) if raw else None)
        for name, file in found.items()
    ]
    if raw:
        classes = Classes.of(read_json(raw / "dataset.json")["labels"])
    else:
        values = {
            int(v) for pair in pairs for each in read_labels(pair.truth, pair.prediction)[:2] for v in np.unique(each)
        }
        classes = Classes.of({f"label {value}": value for value in sorted(values)})
    model = Model(predictions.resolve().name, score_cases(pairs, classes, tolerance))
    title = f"{dataset or model.name}: {len(found)} of {len(wanted)} labelled cases"
    return Study(title, classes, tolerance, [model], _details(raw) if raw else {})
