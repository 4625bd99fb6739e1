"""What the files in a fold's folder say about it."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from filelock import FileLock, Timeout

from nnunet_emf.errors import UserError, listing
from nnunet_emf.system.files import read_json

LOCK_NAME = ".lock"
PROGRESS_NAME = "progress.json"
BEFORE_FINE_TUNING = "validation_before"
POSTPROCESSING_FILES = "crossval_results_folds_*/postprocessing.json"
FINAL, LATEST = "checkpoint_final.pth", "checkpoint_latest.pth"


def checkpoints(fold: Path) -> list[Path]:
    return sorted(fold.glob("checkpoint_*.pth"))


def summary_file(fold: Path) -> Path:
    return fold / "validation" / "summary.json"


def validated_cases(fold: Path) -> list[str]:
    ending = read_json(fold.parent / "dataset.json")["file_ending"]
    # The summary may have been written on another system, and a Windows path takes either kind of slash.
    files = (PureWindowsPath(case["prediction_file"]) for case in read_json(summary_file(fold))["metric_per_case"])
    return sorted(file.name.removesuffix(ending) for file in files)


def is_finished(fold: Path) -> bool:
    return (fold / FINAL).is_file() and summary_file(fold).is_file()


def is_running(fold: Path) -> bool:
    if not (fold / LOCK_NAME).is_file():
        return False
    try:
        with FileLock(fold / LOCK_NAME, blocking=False):
            return False
    except Timeout:
        return True


def locate_folds(folder: Path, wanted: Sequence[str] | None = None) -> tuple[Path, list[Path]]:
    """The model's folder and its trained folds, from a model's folder, a fold's, or a data set's with one model."""
    if folder.resolve().name.startswith("fold_"):
        folder, wanted = folder.resolve().parent, wanted or [folder.resolve().name.removeprefix("fold_")]
    if not (folder / "plans.json").is_file():
        models = sorted(file.parent for file in folder.glob("*/plans.json"))
        if len(models) != 1:
            raise UserError(listing(f"{folder} is not one model's folder, with a plans.json.", map(str, models)))
        folder = models[0]
    if any(folder.glob("fold_*/*.safetensors")) and not any(folder.glob(f"fold_*/{FINAL}")):
        raise UserError(f"{folder} has the .safetensors checkpoints of nnU-Net 2.9 or later, which are not supported.")
    if wanted:
        folds = [folder / f"fold_{fold}" for fold in dict.fromkeys(wanted)]
    else:
        trained = sorted(file.parent for file in folder.glob(f"fold_*/{FINAL}"))
        folds = [fold for fold in trained if fold.name != "fold_all"] or trained or [folder / "fold_0"]
    if missing := [str(fold) for fold in folds if not (fold / FINAL).is_file()]:
        raise UserError(listing(f"These folds have not finished training; they have no {FINAL}:", missing))
    return folder, folds
