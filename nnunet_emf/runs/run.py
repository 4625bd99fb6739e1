"""The steps of a whole run, each through nnU-Net's own command. Each does only what is missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from nnunet_emf.errors import UserError
from nnunet_emf.host import folders
from nnunet_emf.host.commands import default_device, run_host
from nnunet_emf.host.fold_state import LOCK_NAME, checkpoints, is_finished, summary_file
from nnunet_emf.host.variables import EPOCHS_VARIABLE, MINUTES_VARIABLE, SIZE_VARIABLE
from nnunet_emf.networks.registry import FAMILIES, Family
from nnunet_emf.report import NSD_TOLERANCE, REPORT_NAME
from nnunet_emf.system.files import read_json
from nnunet_emf.system.machine import file_workers


@dataclass(frozen=True)
class Run:
    dataset: str
    """The data set's full name."""
    net: str
    folds: Sequence[str] = ("0", "1", "2", "3", "4")
    minutes: float | None = None
    epochs: int | None = None
    size: str | None = None
    device: str | None = None
    gpus: int = 1

    @property
    def family(self) -> Family:
        return FAMILIES[self.net]

    @property
    def plans(self) -> str:
        return self.family.plans + (f"_{self.size}" if self.size else "")

    @property
    def model_options(self) -> tuple[str, ...]:
        return "-tr", self.family.trainer, "-p", self.plans

    @property
    def model(self) -> Path:
        return folders.folder(folders.RESULTS) / self.dataset / f"{self.family.trainer}__{self.plans}__2d"

    @property
    def _preprocessed(self) -> Path:
        return folders.folder(folders.PREPROCESSED) / self.dataset

    def is_prepared(self) -> bool:
        """nnU-Net writes each case's .pkl last, and copies the labels after all cases."""
        if not all((self._preprocessed / name).is_file() for name in (f"{self.plans}.json", "dataset.json")):
            return False
        cases = read_json(self._preprocessed / "dataset.json")["numTraining"]
        stored = (
            self._preprocessed
            / read_json(self._preprocessed / f"{self.plans}.json")["configurations"]["2d"]["data_identifier"]
        )
        return len(list(stored.glob("*.pkl"))) == cases <= len(list(self._preprocessed.glob("gt_segmentations/*")))

    def missing_folds(self) -> list[str]:
        return [fold for fold in self.folds if not is_finished(self.model / f"fold_{fold}")]

    def prepare(self) -> None:
        self._preprocessed.mkdir(parents=True, exist_ok=True)
        with FileLock(self._preprocessed / LOCK_NAME):
            if self.is_prepared():
                return
            if not (folders.folder(folders.RAW) / self.dataset / "dataset.json").is_file():
                raise UserError(f"{self.dataset} is not in {folders.folder(folders.RAW)}.")
            workers, number = file_workers(), folders.dataset_id(self.dataset)
            size = {SIZE_VARIABLE: self.size} if self.size else {}
            arguments = ["-d", number, "-c", "2d", "-pl", self.family.planner, "-np", workers, "-npfp", workers]
            arguments += ["-overwrite_plans_name", self.plans] if self.size else []
            run_host("nnUNetv2_plan_and_preprocess", *arguments, environment=size)

    def train(self, fold: str, *options: object) -> None:
        folder = self.model / f"fold_{fold}"
        if is_finished(folder):
            print(f"Fold {fold} is finished already, in {folder}")
            return
        length = {MINUTES_VARIABLE: self.minutes, EPOCHS_VARIABLE: self.epochs}
        environment = {name: str(value or "") for name, value in length.items()} if any(length.values()) else {}
        options += ("-device", self.device or default_device(), *(["-num_gpus", self.gpus] if self.gpus > 1 else []))
        options += ("--c",) if checkpoints(folder) else ()
        run_host("nnUNetv2_train", self.dataset, "2d", fold, *self.model_options, *options, environment=environment)

    def _is_newer_than_folds(self, file: Path) -> bool:
        summaries = [summary_file(self.model / f"fold_{fold}") for fold in self.folds]
        return file.is_file() and all(
            each.is_file() and each.stat().st_mtime <= file.stat().st_mtime for each in summaries
        )

    @property
    def _validated_folds(self) -> list[str]:
        return [fold for fold in self.folds if fold != "all"]

    def _lacks_postprocessing(self) -> bool:
        pooled = self.model / f"crossval_results_folds_{'_'.join(self._validated_folds)}" / "postprocessing.json"
        return len(self._validated_folds) > 1 and not self._is_newer_than_folds(pooled)

    def is_concluded(self) -> bool:
        """The report alone does not show it: another model's run may have written that."""
        return self._is_newer_than_folds(self.model.parent / REPORT_NAME) and not self._lacks_postprocessing()

    def conclude(self) -> None:
        """Pools the folds' validation, chooses the post-processing and writes the report."""
        from nnunet_emf.report.command import write_report
        from nnunet_emf.report.models import study_dataset

        if self._lacks_postprocessing():
            options = ("-c", "2d", "-f", *self._validated_folds, "-np", file_workers(), "--disable_ensembling")
            run_host("nnUNetv2_find_best_configuration", self.dataset, *self.model_options, *options)
        print(write_report(study_dataset(self.dataset, NSD_TOLERANCE), self.model.parent / REPORT_NAME))
