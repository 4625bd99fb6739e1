"""What a report covers: models with their scored cases, here a data set's trained ones."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from nnunet_emf.dataset_conversion.raw_set import read_case_details
from nnunet_emf.errors import UserError
from nnunet_emf.host import folders
from nnunet_emf.host.contents import references_folder
from nnunet_emf.host.fold_state import is_finished, summary_file
from nnunet_emf.host.record import current_models
from nnunet_emf.host.splits import FOLDS, current_splits, distinct_folds
from nnunet_emf.report.cases import CaseResult, Classes, Pair, read_stored_labels, score_cases
from nnunet_emf.report.patients import Details, case_details
from nnunet_emf.system.files import list_files, read_json


@dataclass(frozen=True)
class Recipe:
    """What a model's plans say, for the methods paragraph."""

    network: str
    patch_size: list[int]
    batch_size: int
    spacing: list[float]
    """Empty where images are scaled to a size in pixels."""
    normalisations: list[str]
    is_stretched: bool
    neighbours: int
    """The slices that the network sees besides the one that it segments."""
    backbone: str | None
    is_fine_tuned: bool


@dataclass
class Model:
    name: str
    cases: list[CaseResult]
    unscored_folds: dict[str, str] = field(default_factory=dict)
    cost: dict[str, float] = field(default_factory=dict)
    curves: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """For each fold, minutes of training and the Dice on validation patches."""
    recipe: Recipe | None = None


@dataclass(frozen=True)
class Study:
    title: str
    classes: Classes
    tolerance: float
    models: list[Model]
    details: Details
    notes: list[str] = field(default_factory=list)
    """What was concluded from the files, for the user to check."""
    reference: str = ""
    """The data set's citation."""

    def patient(self, case: CaseResult) -> str:
        return str(self.details.get(case.pair.name, {}).get("patient", case.pair.name))


def _add_training(model: Model, folds: list[Path], channels: int) -> None:
    from nnunet_emf.host.plans import normalizers
    from nnunet_emf.host.results import load_checkpoint, load_network
    from nnunet_emf.networks.cost import measure_cost
    from nnunet_emf.pipeline.layout import Layout
    from nnunet_emf.trainers.fine_tuning import START_KEY

    for fold in folds:
        log = (checkpoint := load_checkpoint(fold))["logging"]
        minutes = np.cumsum(np.subtract(log["epoch_end_timestamps"], log["epoch_start_timestamps"])) / 60
        model.curves[fold.name.removeprefix("fold_")] = (minutes, np.array(log["mean_fg_dice"], float))
    network, configuration = load_network(folds[-1], checkpoint)
    model.cost["minutes"] = float(np.mean([minutes[-1] for minutes, _ in model.curves.values()]))
    layout = Layout.of(configuration)
    schemes = normalizers(read_json(folds[-1].with_name("plans.json")), configuration)
    model.recipe = Recipe(
        network=type(network).__name__,
        patch_size=list(layout.training_patch or configuration["patch_size"]),
        batch_size=configuration["batch_size"],
        spacing=configuration["spacing"] if layout.scaling == "spacing" else [],
        normalisations=configuration["normalization_schemes"],
        is_stretched=any(scheme and scheme.stretch for scheme in schemes),
        neighbours=len(layout.slice_offsets) - 1,
        backbone=configuration["architecture"].get("arch_kwargs", {}).get("backbone"),
        is_fine_tuned=START_KEY in configuration,
    )
    if "previous_stage" not in configuration:  # a cascade's cost is more than its own network's
        channels *= len(layout.slice_offsets)
        cost = measure_cost(network, (channels, *configuration["patch_size"]))
        model.cost |= {"parameters": cost.parameters, "gmac_per_patch": cost.operations / 1e9}


def _validation_pairs(folds: list[Path], labels: Path, images: Path, ending: str) -> list[Pair]:
    pairs: dict[str, Pair] = {}
    for fold in folds:
        for file in list_files(summary_file(fold).parent):
            if file.name.endswith(ending):
                name, read = file.name.removesuffix(ending), partial(read_stored_labels, labels / file.name, file)
                pairs.setdefault(
                    name, Pair(name, read, fold.name.removeprefix("fold_"), images / f"{name}_0000{ending}")
                )
    return list(pairs.values())


def study_dataset(dataset: str, tolerance: float, group: str | None = None) -> Study:
    """Each finished fold's validation cases, before any post-processing."""
    raw, results = (folders.folder(variable) / dataset for variable in (folders.RAW, folders.RESULTS))
    labels = references_folder(dataset)
    found = current_models(sorted(file.parent for file in results.glob("*/dataset.json")))
    if not found:
        raise UserError(f"{results} holds no trained model.")
    description = read_json(found[0] / "dataset.json")
    classes, ending = Classes.of(description["labels"]), description["file_ending"]
    splits = current_splits(dataset)
    expected = {f"fold_{number}" for number in (distinct_folds(splits) if splits else range(FOLDS))}

    models = []
    for folder in found:
        folds = [folder / name for name in sorted(expected | {fold.name for fold in folder.glob("fold_*")})]
        scored = [fold for fold in folds if is_finished(fold) and fold.name != "fold_all"]
        pairs = _validation_pairs(scored, labels, raw / "imagesTr", ending)
        model = Model(folder.name, score_cases(pairs, classes, tolerance))
        for fold in (fold for fold in folds if fold not in scored):
            reason = "trained on every case" if is_finished(fold) else "unfinished" if fold.is_dir() else "not started"
            model.unscored_folds[fold.name.removeprefix("fold_")] = reason
        if scored:
            _add_training(model, scored, len(description.get("channel_names") or description["modality"]))
        models.append(model)
    label_of = {case.pair.name: labels / case.pair.name for model in models for case in model.cases}
    details, notes = case_details(label_of, read_case_details(raw), group)
    return Study(dataset, classes, tolerance, models, details, notes, str(description.get("reference", "")))
