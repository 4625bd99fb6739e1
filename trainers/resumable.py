"""A trainer with a length in epochs or minutes, whose work survives kills, full disks and other jobs."""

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
from nnunetv2.utilities.crossval_split import generate_crossval_split
from torch import distributed

from nnunet_emf.errors import UserError, exits_plainly
from nnunet_emf.host.fold_state import FINAL, LATEST, PROGRESS_NAME, checkpoints, summary_file
from nnunet_emf.host.plans import Json
from nnunet_emf.system.files import atomic_write, write_json
from nnunet_emf.system.progress import progress_bar
from nnunet_emf.trainers.interruptions import noting_signals
from nnunet_emf.trainers.results_folder import claim_fold
from nnunet_emf.trainers.schedule import DEFAULT_EPOCHS, Schedule

_SAVE_SECONDS = 120
_LINE_SECONDS = 30
_PLOT_SECONDS = 900


class ResumableTrainer(nnUNetTrainer):
    """Runs nnU-Net's own loop. A subclass calls `before_step` and counts its steps in `schedule`."""

    default_epochs = DEFAULT_EPOCHS
    current_epoch: int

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
        self.schedule = Schedule(self.default_epochs)
        self.schedule.follow_environment()
        super().__init__(plans, configuration, fold, dataset_json, device)
        self.fold_folder = Path(self.output_folder)
        self.num_epochs = self.schedule.epochs
        self._signals: list[int] = []
        self._lock: FileLock | None = None

    @property
    def learning_rate(self) -> float:
        return self.initial_lr * self.schedule.learning_rate_factor

    @property
    def is_first_rank(self) -> bool:
        """Of all nodes, which nnU-Net's `local_rank` no longer tells once it spans several."""
        return not distributed.is_initialized() or distributed.get_rank() == 0

    def claim(self) -> None:
        if self.is_first_rank:
            self._lock = claim_fold(self.fold_folder)

    def print_to_log_file(self, *args: object, also_print_to_console: bool = True, add_timestamp: bool = True) -> None:
        if self.is_first_rank:
            super().print_to_log_file(*args, also_print_to_console=also_print_to_console, add_timestamp=add_timestamp)
            sys.stdout.flush()

    def do_split(self) -> tuple[list[str], list[str]]:
        """nnU-Net's own split, but written atomically: folds that start together all read a whole file."""
        file = Path(self.preprocessed_dataset_folder_base, "splits_final.json")
        if self.fold != "all" and not file.exists():
            folder = self.preprocessed_dataset_folder
            names = sorted(infer_dataset_class(folder).get_identifiers(folder))
            if len(names) < 5:
                raise UserError(f"{len(names)} cases cannot make five folds. Train fold `all`.")
            write_json(file, generate_crossval_split(names, seed=12345, n_splits=5))
        return super().do_split()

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
        self._ticked, stop = now, max(self._signals, default=0)
        if self.is_ddp:
            shared = torch.tensor([self.schedule.seconds, stop], dtype=torch.float64, device=self.device)
            distributed.all_reduce(shared, distributed.ReduceOp.MAX)
            self.schedule.seconds, stop = shared[0].item(), int(shared[1].item())
        if stop:
            self._save_latest()
            self.print_to_log_file(f"Stopped by {signal.Signals(stop).name}. Add --c to the same command to resume.")
            raise SystemExit(128 + stop)

    def before_step(self) -> None:
        self._tick()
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
        self.schedule = Schedule(**self.optimizer.param_groups[0]["emf_schedule"])
        self.schedule.follow_environment(self.current_epoch)
        self.num_epochs = self.schedule.epochs
