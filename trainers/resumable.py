"""A trainer with a length in epochs or minutes, whose work survives kills, full disks and other jobs."""

import math
import os
import shutil
import signal
import sys
import time
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import torch
from filelock import FileLock
from nnunetv2.training.dataloading.nnunet_dataset import infer_dataset_class
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from torch import distributed

from nnunet_emf.errors import UserError, exits_plainly, listing
from nnunet_emf.host.fold_state import BEFORE_FINE_TUNING, FINAL, LATEST, PROGRESS_NAME, checkpoints, summary_file
from nnunet_emf.host.plans import Json
from nnunet_emf.host.record import Record, installed_versions, refuse_if_outdated, write_record
from nnunet_emf.host.splits import Split, check_fold_exists, settle_splits
from nnunet_emf.host.stamps import changes_since_preprocessing, plans_digest, stored_contents
from nnunet_emf.host.variables import LATER_FOLDS_VARIABLE
from nnunet_emf.system.files import atomic_write, write_json
from nnunet_emf.system.progress import progress_bar
from nnunet_emf.trainers.fine_tuning import FINE_TUNING_RATE, START_KEY, keeps_outputs, load_start
from nnunet_emf.trainers.interruptions import noting_signals
from nnunet_emf.trainers.results_folder import claim_fold
from nnunet_emf.trainers.schedule import Schedule, default_epochs, in_words

_SAVE_SECONDS = 120
_LINE_SECONDS = 30
_PLOT_SECONDS = 900
_FORECAST_SECONDS = 10
_STEPS_BETWEEN_MEETINGS = 16


class ResumableTrainer(nnUNetTrainer):
    """Runs nnU-Net's own loop. A subclass calls `before_step` and counts its steps in `schedule`."""

    protocol_epochs: int | None = None
    """A paper's own length."""
    current_epoch: int
    cases_folder: Path

    @exits_plainly
    def __init__(
        self,
        plans: Json,
        configuration: str,
        fold: int | str,
        dataset_json: Json,
        device: torch.device = torch.device("cuda"),  # noqa: B008 (nnU-Net's signature)
    ):
        self._may_resume = plans.setdefault("continue_training", False)
        self.schedule = Schedule(self.protocol_epochs or default_epochs(dataset_json, device.type))
        self.schedule.follow_environment()
        super().__init__(plans, configuration, fold, dataset_json, device)
        self.fold_folder = Path(self.output_folder)
        self.num_epochs = self.schedule.epochs
        self.schedule.ranks = distributed.get_world_size() if self.is_ddp else 1
        self._dataset = self.plans_manager.dataset_name
        self._plans_digest = plans_digest(self._dataset, self.plans_manager.plans_name, configuration)
        self._split: Split | None = None
        self._signals: list[int] = []
        self._lock: FileLock | None = None

    @property
    def learning_rate(self) -> float:
        share = FINE_TUNING_RATE if self.keeps_outputs else 1
        return share * self.initial_lr * self.schedule.learning_rate_factor

    @property
    def keeps_outputs(self) -> bool:
        """Whether the training starts from a whole model for the same labels."""
        return keeps_outputs(self.configuration_manager.configuration)

    def load_start(self, network: torch.nn.Module) -> bool:
        """Whether the plans name a model to fine-tune."""
        if START_KEY not in self.configuration_manager.configuration:
            return False
        base, plans_name = Path(self.preprocessed_dataset_folder_base), self.plans_manager.plans_name
        load_start(network, base, plans_name, self.fold_folder.name, self.keeps_outputs)
        return True

    def validate_start(self) -> None:
        self.print_to_log_file("Before fine-tuning:")
        tries_algorithms = torch.backends.cudnn.benchmark
        self.perform_actual_validation()
        torch.backends.cudnn.benchmark = tries_algorithms
        self.set_deep_supervision_enabled(True)
        if self.is_first_rank:
            shutil.rmtree(self.fold_folder / BEFORE_FINE_TUNING, ignore_errors=True)
            summary_file(self.fold_folder).parent.rename(self.fold_folder / BEFORE_FINE_TUNING)
        self.restart_clock()

    @property
    def is_first_rank(self) -> bool:
        """Of all nodes, which nnU-Net's `local_rank` no longer tells once it spans several."""
        return not distributed.is_initialized() or distributed.get_rank() == 0

    def claim(self) -> None:
        """Takes the fold for this job, unless its model or the preprocessed cases are outdated."""
        if self.is_first_rank:
            self._lock = claim_fold(self.fold_folder)
        # Validation goes by the model's own plans, and `settle_plans` compares those of a new fold.
        refuse_if_outdated(self.fold_folder.parent, with_plans=self._may_resume)
        if changes := changes_since_preprocessing(self._dataset, Path(self.preprocessed_dataset_folder)):
            raise UserError(
                listing(f"{self._dataset} has changed since it was preprocessed:", changes)
                + "\nUse `nnunet-emf run`, or repeat nnUNetv2_plan_and_preprocess with --clean."
            )

    def print_to_log_file(self, *args: object, also_print_to_console: bool = True, add_timestamp: bool = True) -> None:
        if self.is_first_rank:
            super().print_to_log_file(*args, also_print_to_console=also_print_to_console, add_timestamp=add_timestamp)
            sys.stdout.flush()

    def do_split(self) -> tuple[list[str], list[str]]:
        if self.fold != "all" and self._split is None:
            folder = self.preprocessed_dataset_folder
            splits = settle_splits(self._dataset, infer_dataset_class(folder).get_identifiers(folder))
            check_fold_exists(self.fold, splits)
            refuse_if_outdated(self.fold_folder.parent, with_plans=False)  # the split may have been dealt just now
            self._split = splits[self.fold]
        if self._split is None:
            return super().do_split()
        train, val = self._split["train"], self._split["val"]
        self.print_to_log_file(f"This split has {len(train)} training and {len(val)} validation cases.")
        return train, val

    @exits_plainly
    def run_training(self) -> None:
        if not self.was_initialized:
            self.initialize()
        if checkpoints(self.fold_folder) and not self._may_resume:
            raise UserError(
                f"{self.fold_folder} already holds a checkpoint. Add --c to resume it. "
                "To start again, move or delete that folder."
            )
        self._ticked = self._saved = self._printed = self._plotted = time.monotonic()
        self._forecast_at = self.schedule.seconds + _FORECAST_SECONDS
        self._unmet_steps = 0
        self._bar = progress_bar(
            None, "Training", total=1, leave=False, bar_format="{l_bar}{bar}| {postfix}", disable=not self._on_terminal
        )
        with noting_signals(self._signals), self._bar:
            super().run_training()

    @property
    def _on_terminal(self) -> bool:
        return self.is_first_rank and sys.stderr.isatty()

    def on_train_start(self) -> None:
        """As nnU-Net's, less the plans (saved atomically before) and the picture of the network."""
        self.dataloader_train, self.dataloader_val = self.get_dataloaders()
        self.set_deep_supervision_enabled(True)
        if self.is_first_rank:
            if self.current_epoch < self.num_epochs and (self.fold_folder / FINAL).exists():
                # A finished run is being lengthened, so it is finished no more.
                summary_file(self.fold_folder).unlink(missing_ok=True)
                (self.fold_folder / FINAL).replace(self.fold_folder / LATEST)
            if self.current_epoch < self.num_epochs:
                contents, length = stored_contents(self._dataset, self.cases_folder), self.schedule.length
                write_record(
                    self.fold_folder, Record(contents, self._split, self._plans_digest, length, installed_versions())
                )
            with atomic_write(self.fold_folder.parent / "dataset_fingerprint.json") as partial:
                shutil.copyfile(Path(self.preprocessed_dataset_folder_base, "dataset_fingerprint.json"), partial)
        self._save_debug_information()

    def restart_clock(self) -> None:
        """Leaves the time since the last step out of the training's length."""
        self._ticked = time.monotonic()

    def _tick(self) -> None:
        """Advances the clock. All ranks take the latest time and any rank's signal, so they stop at the same step."""
        now = time.monotonic()
        self.schedule.seconds += now - self._ticked
        self._ticked, self._unmet_steps = now, 0
        stop = max(self._signals, default=0)
        if self.is_ddp:
            shared = torch.tensor([self.schedule.seconds, stop], dtype=torch.float64, device=self.device)
            distributed.all_reduce(shared, distributed.ReduceOp.MAX)
            self.schedule.seconds, stop = shared[0].item(), int(shared[1].item())
        if stop:
            self._save_latest()
            self.print_to_log_file(f"Stopped by {signal.Signals(stop).name}. Add --c to the same command to resume.")
            if self.is_ddp:
                distributed.barrier()  # the launcher ends all ranks as soon as one has left
            raise SystemExit(128 + stop)

    def _forecast(self) -> None:
        self._forecast_at = math.inf
        line = f"Expect this fold to train for about {in_words(self.schedule.seconds_left)} more"
        if later_folds := int(os.environ.get(LATER_FOLDS_VARIABLE) or 0):
            whole_fold = self.schedule.seconds + self.schedule.seconds_left
            line += f", and the whole run for about {in_words(self.schedule.seconds_left + later_folds * whole_fold)}"
        self._bar.clear()
        self.print_to_log_file(f"{line}.")

    def before_step(self) -> None:
        self._unmet_steps += 1
        if self.is_ddp and self._unmet_steps < _STEPS_BETWEEN_MEETINGS:
            return  # to agree on the clock, the ranks must wait for their devices
        self._tick()
        if self.schedule.seconds > self._forecast_at:
            self._forecast()
        if self._ticked - self._saved > _SAVE_SECONDS:
            self._save_latest()
        left = f"{timedelta(seconds=round(self.schedule.seconds_left))} left" if self.schedule.steps else "starting"
        self._bar.set_postfix_str(left, refresh=False)
        self._bar.update(self.schedule.progress - self._bar.n)
        if self._ticked - self._printed > _LINE_SECONDS:
            self._printed = self._ticked
            line = f"Step {self.schedule.steps}, {self.schedule.progress:.0%} done, {left}"
            self.print_to_log_file(line, also_print_to_console=not self._on_terminal)

    def on_train_epoch_start(self) -> None:
        self._tick()
        self.network.train()
        self._epoch_began = (self.schedule.steps, self.schedule.seconds)
        self.num_iterations_per_epoch = self.schedule.steps_for(self.current_epoch)
        self.num_val_iterations_per_epoch = min(max(2, self.num_iterations_per_epoch // 20), 50)
        self.logger.log("lrs", self.learning_rate, self.current_epoch)

    def on_epoch_end(self) -> None:
        """As nnU-Net's, in one line, and with a plot only now and then: drawing it takes longer than an epoch may."""
        self._tick()
        steps, seconds = self._epoch_began
        self.schedule.seconds_per_step = (self.schedule.seconds - seconds) / max(self.schedule.steps - steps, 1)
        self.logger.log("epoch_end_timestamps", time.time(), self.current_epoch)
        train, val, dice, smoothed = (
            self.logger.get_value(key, -1)
            for key in ("train_losses", "val_losses", "dice_per_class_or_region", "ema_fg_dice")
        )
        self._bar.clear()
        self.print_to_log_file(
            f"Epoch {self.current_epoch + 1}/{self.num_epochs}, step {self.schedule.steps}: train_loss {train:.4f}, "
            f"val_loss {val:.4f}, Pseudo dice {[round(float(each), 4) for each in dice]}, "
            f"{timedelta(seconds=round(self.schedule.seconds_left))} left"
        )
        self._printed = self._ticked
        if self._best_ema is None or smoothed > self._best_ema:
            self._best_ema: float | None = smoothed
            self.save_checkpoint(str(self.fold_folder / "checkpoint_best.pth"))
        if self._ticked - self._plotted > _PLOT_SECONDS:
            self._plot()
        self.current_epoch += 1
        self._save_latest()

    def on_train_end(self) -> None:
        super().on_train_end()
        self._plot()

    def _plot(self) -> None:
        self._plotted = self._ticked
        if self.is_first_rank:
            self.logger.plot_progress_png(self.output_folder)

    def _save_latest(self) -> None:
        self._saved = self._ticked
        self.current_epoch -= 1  # nnU-Net saves the number of the next epoch
        self.save_checkpoint(str(self.fold_folder / LATEST))
        self.current_epoch += 1
        if self.is_first_rank:
            dice = self.logger.get_value("mean_fg_dice", None)
            state = {"progress": self.schedule.progress, "seconds_left": self.schedule.seconds_left}
            write_json(self.fold_folder / PROGRESS_NAME, state | {"pseudo_dice": float(dice[-1]) if dice else None})

    def save_checkpoint(self, filename: str) -> None:
        if not self.is_first_rank or self.disable_checkpointing:
            return
        if not all(tensor.isfinite().all() for tensor in self.network.state_dict().values()):
            raise UserError("The weights are no longer finite. Training stopped; the last good checkpoint is kept.")
        # nnU-Net's checkpoint has no place for a trainer's own state, but it keeps the optimiser's groups whole.
        self.optimizer.param_groups[0]["emf_schedule"] = asdict(self.schedule)
        try:
            with atomic_write(Path(filename), durable=True) as partial:
                super().save_checkpoint(str(partial))
        except (OSError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError
            free = shutil.disk_usage(self.fold_folder).free / 1e6
            raise UserError(
                f"Could not write {filename}: the disk is full or a quota is reached ({free:.0f} MB free). "
                f"The previous checkpoint is kept; make room, then resume with --c. Cause: {error}"
            ) from error

    @exits_plainly
    def load_checkpoint(self, filename_or_checkpoint: str) -> None:
        super().load_checkpoint(filename_or_checkpoint)
        for values in self.logger.get_checkpoint().values():
            del values[self.current_epoch :]  # of an epoch that was cut short
        self.schedule = Schedule(**self.optimizer.param_groups[0]["emf_schedule"] | {"ranks": self.schedule.ranks})
        self.schedule.follow_environment(self.current_epoch)
        self.num_epochs = self.schedule.epochs
