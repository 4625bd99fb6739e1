"""The steps of a whole run. Each does only what is missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nnunet_emf.host import folders
from nnunet_emf.host.commands import default_device, run_host
from nnunet_emf.host.fold_state import checkpoints, is_finished, summary_file
from nnunet_emf.host.record import refuse_if_outdated
from nnunet_emf.host.splits import FOLDS
from nnunet_emf.host.variables import EPOCHS_VARIABLE, LATER_FOLDS_VARIABLE, MINUTES_VARIABLE
from nnunet_emf.networks.registry import FAMILIES, Family
from nnunet_emf.report import NSD_TOLERANCE, REPORT_NAME
from nnunet_emf.runs.fine_tuning import Source
from nnunet_emf.runs.length import saved_schedule
from nnunet_emf.runs.preparation import Preparation
from nnunet_emf.runs.verdict import pooled_folds, postprocessing_file, verdict


@dataclass(frozen=True)
class Run:
    dataset: str
    """The data set's full name."""
    net: str
    folds: Sequence[str] = tuple(map(str, range(FOLDS)))
    minutes: float | None = None
    epochs: int | None = None
    size: str | None = None
    device: str | None = None
    gpus: int = 1
    pretrained: str | None = None
    """The file of ImageNet weights, or "1" to download them."""
    source: Source | None = None
    """The model to fine-tune."""

    @property
    def family(self) -> Family:
        return FAMILIES[self.net]

    @property
    def plans(self) -> str:
        origin = self.source.tag if self.source else self.pretrained and "pretrained"
        return "_".join(filter(None, (self.family.plans, self.size, origin)))

    @property
    def model_options(self) -> tuple[str, ...]:
        return "-tr", self.family.trainer, "-p", self.plans

    @property
    def model(self) -> Path:
        return folders.results(self.dataset) / f"{self.family.trainer}__{self.plans}__2d"

    @property
    def preparation(self) -> Preparation:
        has_folds = any(fold != "all" for fold in self.folds)
        return Preparation(self.dataset, self.plans, self.family, has_folds, self.size, self.pretrained, self.source)

    def _is_done(self, fold: str) -> bool:
        folder = self.model / f"fold_{fold}"
        return is_finished(folder) and not saved_schedule(folder).is_short_of(self.minutes, self.epochs)

    def missing_folds(self) -> list[str]:
        """Those that are unfinished, or were trained for less than this run's length."""
        return [fold for fold in self.folds if not self._is_done(fold)]

    def prepare(self) -> None:
        self.preparation.complete()
        refuse_if_outdated(self.model)  # new plans or folds may differ from those that the model began with

    def train(self, fold: str, *options: object, later_folds: int = 0) -> None:
        folder = self.model / f"fold_{fold}"
        if self._is_done(fold):
            print(f"Fold {fold} is finished already, in {folder}")
            return
        length = {MINUTES_VARIABLE: self.minutes, EPOCHS_VARIABLE: self.epochs}
        environment = {name: str(value or "") for name, value in length.items()} if any(length.values()) else {}
        environment[LATER_FOLDS_VARIABLE] = str(later_folds or "")
        options += ("-device", self.device or default_device(), *(["-num_gpus", self.gpus] if self.gpus > 1 else []))
        options += ("--c",) if checkpoints(folder) else ()
        run_host("nnUNetv2_train", self.dataset, "2d", fold, *self.model_options, *options, environment=environment)

    def _is_newer_than_folds(self, file: Path) -> bool:
        summaries = self.model.glob(str(summary_file(Path("fold_*"))))
        return file.is_file() and all(each.stat().st_mtime <= file.stat().st_mtime for each in summaries)

    def _lacks_postprocessing(self) -> bool:
        folds = pooled_folds(self.model)
        return bool(folds) and not self._is_newer_than_folds(postprocessing_file(folds))

    def is_concluded(self) -> bool:
        """The report alone does not show it: another model's run may have written that."""
        return self._is_newer_than_folds(self.model.parent / REPORT_NAME) and not self._lacks_postprocessing()

    def conclude(self) -> None:
        """Pools the folds' validation, chooses the post-processing, writes the report and gives a verdict."""
        from nnunet_emf.report.command import write_report
        from nnunet_emf.report.models import study_dataset

        refuse_if_outdated(self.model)
        if self._lacks_postprocessing():
            from nnunet_emf.host.postprocessing import choose_postprocessing

            folds = pooled_folds(self.model)
            print(choose_postprocessing(folds, postprocessing_file(folds)))
        print(write_report(study_dataset(self.dataset, NSD_TOLERANCE), self.model.parent / REPORT_NAME))
        print(verdict(self.model))
