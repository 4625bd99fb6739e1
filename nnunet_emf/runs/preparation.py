"""Plans and preprocessed cases that match the raw set as it is now."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from nnunet_emf.errors import UserError, some_of
from nnunet_emf.host import folders
from nnunet_emf.host.commands import run_host
from nnunet_emf.host.contents import Contents, case_files, raw_contents
from nnunet_emf.host.fold_state import LOCK_NAME
from nnunet_emf.host.splits import check_planner_accepts_splits, settle_splits
from nnunet_emf.host.stamps import (
    cases_folder,
    changes_since_preprocessing,
    plans_digest,
    stamped_plans,
    stored_contents,
)
from nnunet_emf.host.variables import PRETRAINED_VARIABLE, SIZE_VARIABLE, variables_set
from nnunet_emf.networks.registry import Family
from nnunet_emf.runs.fine_tuning import Source
from nnunet_emf.system.files import read_json
from nnunet_emf.system.machine import file_workers


def has_objects(masks: list[Path], ignore: int | None) -> bool:
    from nnunet_emf.images.formats import read_mask

    labels = (read_mask(file).voxels for file in masks)
    return any(((each != 0) & (each != ignore)).any() for each in labels)


def _check_trainable(dataset: str, raw: Contents) -> None:
    from nnunet_emf.images.formats import FORMATS

    if unlabelled := [name for name, digest in raw.labels.items() if not digest]:
        raise UserError(f"These cases of {folders.raw(dataset)} have no label file: {some_of(unlabelled)}")
    masks = [Path(case["label"]) for case in case_files(dataset).values()]
    is_readable = any(raw.description["file_ending"] in each.endings for each in FORMATS)
    if is_readable and not has_objects(masks, raw.description["labels"].get("ignore")):
        raise UserError(f"All masks of {folders.raw(dataset)} are empty, so there is nothing to learn.")


@dataclass(frozen=True)
class Preparation:
    dataset: str
    plans: str
    family: Family
    has_folds: bool
    size: str | None
    pretrained: str | None
    source: Source | None

    @property
    def _base(self) -> Path:
        return folders.preprocessed(self.dataset)

    @property
    def _cases(self) -> Path | None:
        return cases_folder(self.dataset, self.plans, "2d")

    def is_complete(self) -> bool:
        if self._cases is None:
            return False
        if raw_contents(self.dataset) is None:
            # nnU-Net writes each case's .pkl last, and copies the labels after all cases.
            labels = stored_contents(self.dataset, self._cases).labels
            return all(labels.values()) and len(labels) == read_json(self._base / "dataset.json")["numTraining"]
        follows_plans = stamped_plans(self._cases) == plans_digest(self.dataset, self.plans, "2d")
        return follows_plans and not changes_since_preprocessing(self.dataset, self._cases)

    def fetch_weights(self) -> None:
        """Apart from planning, which may run on a node without a network."""
        if self.pretrained:
            from nnunet_emf.planners.pretrained import provide_backbone

            self._base.mkdir(parents=True, exist_ok=True)
            with variables_set({PRETRAINED_VARIABLE: self.pretrained}):
                provide_backbone(self.dataset, self.size or "")

    def complete(self) -> None:
        self._base.mkdir(parents=True, exist_ok=True)
        with FileLock(self._base / LOCK_NAME):
            if self.is_complete():
                return
            raw = raw_contents(self.dataset)
            if raw is None:
                raise UserError(f"{self.dataset} is not in {folders.folder(folders.RAW)}.")
            _check_trainable(self.dataset, raw)
            if self.has_folds:
                settle_splits(self.dataset, raw.labels)
            if self._plans_fit(raw):
                self._preprocess()
            elif self.source:
                self._adopt_plans(self.source)
            else:
                self._plan_and_preprocess()

    def _plans_fit(self, raw: Contents) -> bool:
        """Plans for unchanged data are kept, with any edits of the user's."""
        if self._cases is None:
            return False
        stored = stored_contents(self.dataset, self._cases)
        if not stored.labels:
            return False
        changes = stored.changes_to(raw)
        if changes and all(stored.labels.values()):
            print(f"Planning and preprocessing again, as {'; '.join(changes)}")
        return not changes

    @property
    def _host_options(self) -> tuple[object, ...]:
        return "-d", folders.dataset_id(self.dataset), "-np", file_workers()

    def _preprocess(self) -> None:
        run_host("nnUNetv2_preprocess", *self._host_options, "-c", "2d", "-plans_name", self.plans)

    def _adopt_plans(self, source: Source) -> None:
        run_host("nnUNetv2_extract_fingerprint", *self._host_options, "--clean")
        source.hand_over(self.dataset, self.plans)
        self._preprocess()

    def _plan_and_preprocess(self) -> None:
        check_planner_accepts_splits(self.dataset)
        if self._cases:
            shutil.copy(self._base / f"{self.plans}.json", folders.new_earlier_folder(self._base))
        # Without --clean, nnU-Net would plan from the fingerprint of the earlier data.
        arguments = [*self._host_options, "-npfp", file_workers(), "-c", "2d", "-pl", self.family.planner, "--clean"]
        if self.plans != self.family.plans:
            arguments += ["-overwrite_plans_name", self.plans]
        wishes = {SIZE_VARIABLE: self.size, PRETRAINED_VARIABLE: self.pretrained}
        environment = {name: value for name, value in wishes.items() if value}
        run_host("nnUNetv2_plan_and_preprocess", *arguments, environment=environment)
