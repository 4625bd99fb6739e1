"""Training one fast network on a teacher's masks."""

import math
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nnunet_emf.errors import UserError, listing
from nnunet_emf.export.command import export_model
from nnunet_emf.host import folders
from nnunet_emf.host.commands import default_device, run_host
from nnunet_emf.host.fold_state import FINAL, POSTPROCESSING_FILES, is_finished, locate_folds, summary_file
from nnunet_emf.host.plans import Json
from nnunet_emf.host.variables import variables_set
from nnunet_emf.prediction.batch import Options, predict_files
from nnunet_emf.prediction.predictor import Predictor
from nnunet_emf.runs.preparation import has_objects
from nnunet_emf.runs.run import Run
from nnunet_emf.system.files import check_free, list_files, read_json, split_ending, write_json

_STUDENT = "Dataset001_Student"
_HELD_OUT_EVERY = 5


def _gather(sources: Sequence[Path], images: Path, ending: str) -> list[str]:
    """Copies the images into the student's raw folder, and returns their case names."""
    images.mkdir(parents=True)
    for source in sources:
        files = [file for file in list_files(source) if file.name.endswith(ending)]
        if not files or not all(file.name.removesuffix(ending)[-5:].startswith("_00") for file in files):
            raise UserError(f"{source} must hold images named as nnU-Net names them: CASE_0000{ending}.")
        for file in files:
            if (images / file.name).exists():
                raise UserError(f"{file}: another image has the same name")
            shutil.copyfile(file, images / file.name)
    return sorted(file.name.removesuffix(f"_0000{ending}") for file in images.glob(f"*_0000{ending}"))


def _label(model: Path, folds: list[str], raw: Path, ending: str, device: str) -> None:
    """The teacher's masks, with all its folds."""
    try:
        teacher = Predictor(model, folds, device=device)
    except UserError:  # a 3D model, or one with parts of its own
        teacher = None
    if teacher is None or ending not in (".nii.gz", ".nrrd", ".mha", ".png"):
        files = ("-i", raw / "imagesTr", "-o", raw / "labelsTr", "-npp", 1, "-nps", 1)
        run_host("nnUNetv2_predict_from_modelfolder", "-m", model, "-f", *folds, "-device", device, *files)
        return
    teacher.spec = replace(teacher.spec, label_values=None)  # a raw set's labels are consecutive
    if failures := predict_files(teacher, raw / "imagesTr", raw / "labelsTr", Options(palette=False)).failures:
        raise UserError(listing("The teacher could not segment:", failures))


def _unbiased_start(model: Path, student: Json, held_out: list[str]) -> Path | None:
    """The teacher's fold 0, if it has the student's architecture and was itself validated on the held-out cases."""
    fold, teachers = model / "fold_0", read_json(model / "plans.json")["configurations"].values()
    if not is_finished(fold) or [each.get("architecture") for each in teachers] != [student["architecture"]]:
        return None
    validated = {split_ending(file)[0] for file in list_files(summary_file(fold).parent)}
    return (fold / FINAL).absolute() if validated >= set(held_out) else None


def _inherit_postprocessing(teacher: Path, student: Path) -> None:
    for file in teacher.glob(POSTPROCESSING_FILES):
        (student / file.parent.name).mkdir()
        shutil.copy(file, student / file.parent.name)


def distill(
    teacher: Path, teacher_folds: Sequence[str] | None, extra: Path | None, output: Path, student: Run, overwrite: bool
) -> str:
    """Returns a summary for the user. `student` gives the network, the length and the device."""
    check_free(output, overwrite)
    model, fold_folders = locate_folds(teacher, teacher_folds)
    description, dataset = read_json(model / "dataset.json"), read_json(model / "plans.json")["dataset_name"]
    original = folders.folder(folders.RAW) / dataset if os.environ.get(folders.RAW) else None
    sources = [original / "imagesTr"] if original and (original / "imagesTr").is_dir() else []
    if not sources and not extra:
        raise UserError(f"{dataset} is not in {folders.RAW}. Give a folder of images with -i; they need no labels.")
    student = replace(student, dataset=_STUDENT, folds=["0"], device=student.device or default_device())

    output.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=".distilling-", dir=output.parent) as scratch,
        variables_set({variable: str(Path(scratch, variable).absolute()) for variable in folders.VARIABLES}),
    ):
        raw, ending = folders.folder(folders.RAW) / _STUDENT, description["file_ending"]
        names = _gather([*sources, *filter(None, [extra])], raw / "imagesTr", ending)
        splits = original / "splits_final.json" if original and sources else None
        validated = read_json(splits)[0]["val"] if splits and splits.is_file() else []
        held_out = [name for name in validated if name in names] or names[::_HELD_OUT_EVERY]
        if len(names) < 2:
            raise UserError("Distilling needs two images or more: some to learn from, some to check.")
        _label(model, [fold.name.removeprefix("fold_") for fold in fold_folders], raw, ending, student.device or "")
        training = sorted(set(names) - set(held_out))
        if not has_objects([raw / "labelsTr" / f"{name}{ending}" for name in training], None):
            raise UserError(
                "The teacher finds nothing in the images, so the student would learn nothing. "
                "Train the teacher longer, or give images like those that it was trained on."
            )
        description.pop("dataset", None)  # the teacher's own file list
        write_json(raw / "dataset.json", description | {"numTraining": len(names)})
        write_json(raw / "splits_final.json", [{"train": training, "val": held_out}])

        student.prepare()
        plans = read_json(folders.preprocessed(_STUDENT) / f"{student.plans}.json")
        start = _unbiased_start(model, plans["configurations"]["2d"], held_out)
        student.train("0", *(["-pretrained_weights", start] if start else []))
        dice = read_json(summary_file(student.model / "fold_0"))["foreground_mean"]["Dice"]
        _inherit_postprocessing(model, student.model)
        exported = export_model(student.model, output, overwrite=overwrite)
    if math.isnan(dice):
        return (
            f"{exported}\nIt could not be checked: neither model finds anything in the {len(held_out)} held-out cases."
        )
    return f"{exported}\nIt agrees with its teacher to Dice {dice:.4f}, on {len(held_out)} cases it has not seen."
