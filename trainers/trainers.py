"""The trainers that `nnUNetv2_train -tr` names: the networks, their recipe and their data."""

import math
import os
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nnunet_emf.errors import UserError, exits_plainly, listing
from nnunet_emf.networks.building import build_from_plans, planned_family
from nnunet_emf.networks.registry import FAMILIES
from nnunet_emf.pipeline.layout import Layout
from nnunet_emf.planners.rules import Dataset, resolve_plans
from nnunet_emf.system.files import list_files, read_json
from nnunet_emf.system.machine import keep_freed_memory, usable_cores
from nnunet_emf.trainers.batches import Batches, class_priors
from nnunet_emf.trainers.loss import PyramidLoss
from nnunet_emf.trainers.optimizer import MuonAdamW
from nnunet_emf.trainers.results_folder import settle_plans
from nnunet_emf.trainers.resumable import ResumableTrainer
from nnunet_emf.trainers.slices import SliceStore
from nnunet_emf.trainers.validation import validate

_NO_GPU = "PyTorch finds no CUDA GPU on this machine. Add `-device cpu` to run on the processor."
_CLOSE_UP_SHARE = 0.55


class LightTrainer(ResumableTrainer):
    family: ClassVar[str]
    max_gradient_norm = 3.0
    network: Any
    grad_scaler: Any
    plans_manager: Any
    is_ddp: bool
    dataloader_train: Any
    _close_ups: Batches | None = None
    _last_loss: Tensor | float = 0

    @exits_plainly
    def __init__(
        self,
        plans: dict[str, Any],
        configuration: str,
        fold: int | str,
        dataset_json: dict[str, Any],
        device: torch.device = torch.device("cuda"),  # noqa: B008 (nnU-Net's signature)
    ):
        self._refuse_unless_2d(plans, configuration, fold)
        if device.type == "cuda" and not torch.cuda.is_available():
            raise UserError(_NO_GPU)
        super().__init__(plans, configuration, fold, dataset_json, device)
        if device.type == "cpu":
            self.device, self.grad_scaler = device, None  # nnU-Net takes every distributed run for a CUDA one
        self._bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        if self._bfloat16:
            self.grad_scaler = None
        self.initial_lr, self.weight_decay, self.oversample_foreground_percent = 4e-3, 0.03, 0.5

    def _refuse_unless_2d(self, plans: dict[str, Any], configuration: str, fold: int | str) -> None:
        known = configuration in plans["configurations"]
        if not known or len(PlansManager(plans).get_configuration(configuration).patch_size) != 2:
            trainer = type(self).__name__
            command = f"nnUNetv2_train {plans['dataset_name']} 2d {fold} -tr {trainer} -p {plans['plans_name']}"
            raise UserError(f"{trainer} trains a 2D network, not {configuration}. It takes volumes too. Use: {command}")

    @staticmethod
    @exits_plainly
    def build_network_architecture(
        plans_manager: Any,
        configuration_manager: Any,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = True,
    ) -> nn.Module:
        """Also the plugin's only turn in the main process of nnUNetv2_predict."""
        # The predictor does not pass its device on, but it turns cuDNN's benchmark on for CUDA alone.
        wants_cuda = Path(sys.argv[0]).name.startswith("nnUNetv2_predict") and torch.backends.cudnn.benchmark
        if wants_cuda and not torch.cuda.is_available():
            raise UserError(_NO_GPU)
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
        keep_freed_memory()
        configuration = configuration_manager.configuration
        Layout.of(configuration)  # refuses a newer format
        return build_from_plans(configuration, num_input_channels, num_output_channels, enable_deep_supervision)

    def _resolve_plans(self) -> dict[str, Any]:
        given, base = self.plans_manager.plans, Path(self.preprocessed_dataset_folder_base)
        if planned_family(self.configuration_manager.configuration) == FAMILIES[self.family]:
            return given
        label_files = [str(file) for file in list_files(base / "gt_segmentations")]
        dataset = Dataset(self.dataset_json, read_json(base / "dataset_fingerprint.json"), label_files)
        plans, reasons = resolve_plans(given, self.configuration_name, self.family, dataset)
        self.print_to_log_file(listing(f"Fitted to the data from {given['plans_name']}:", reasons), add_timestamp=False)
        return plans

    @exits_plainly
    def initialize(self) -> None:
        if not Path(self.preprocessed_dataset_folder).is_dir():
            raise UserError(f"{self.preprocessed_dataset_folder} is missing. Run nnUNetv2_plan_and_preprocess -c 2d.")
        self.claim()
        plans = settle_plans(self.fold_folder, self.plans_manager.plans, self.dataset_json, self._resolve_plans)
        self.plans_manager = PlansManager(plans)
        self.configuration_manager = self.plans_manager.get_configuration(self.configuration_name)
        self.layout = Layout.of(self.configuration_manager.configuration)
        self.inference_allowed_mirroring_axes = None if self.layout.one_pass else self.layout.mirror_axes or None
        # Each rank takes a whole batch, so its batch norms need no synchronising; nnU-Net would split and synchronise.
        distributed, self.is_ddp = self.is_ddp, False
        super().initialize()
        self.is_ddp = distributed
        self.bare_network = self.network
        if distributed:
            self.network = DistributedDataParallel(self.network)
        self._forward: Any = self.network

    def _do_i_compile(self) -> bool:
        """nnU-Net's way has no way back when compiling fails; see `_try_compiling`."""
        return False

    def _try_compiling(self) -> None:
        default = "true" if self.device.type == "cuda" else "false"
        if os.environ.get("nnUNet_compile", default).lower() not in ("true", "1", "t"):  # noqa: SIM112
            return
        self.print_to_log_file("Compiling the network")
        try:
            self._forward = torch.compile(self.network, dynamic=False)
            self._loss_of(next(self.dataloader_train)).backward()
        except Exception as error:  # the compiler's kinds are many, and none concerns the training
            self._forward = self.network
            self.print_to_log_file(
                f"torch.compile failed, so training goes on without it: {str(error).splitlines()[0]}"
            )
        self.restart_clock()

    def _build_loss(self) -> nn.Module:
        self.enable_deep_supervision = False  # nnU-Net's wrapper needs a U-Net's strides, and two outputs or more
        single = super()._build_loss()
        return PyramidLoss(single)

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, None]:
        return MuonAdamW(self.network, self.initial_lr, self.weight_decay), None

    def slice_store(self, dataset: Any) -> SliceStore:
        ignores = self.label_manager.has_ignore_label
        return SliceStore(dataset, self.plans_manager, self.configuration_manager, ignores, self.num_input_channels)

    def get_dataloaders(self) -> tuple[Batches, Batches]:
        size, share = self.configuration_manager.patch_size, self.oversample_foreground_percent
        train, val = (
            Batches(self.slice_store(dataset), size, self.batch_size, share, self.label_manager, self.device, augment)
            for dataset, augment in zip(self.get_tr_and_val_datasets(), (True, False), strict=True)
        )
        self._whole_patches = train
        if self.layout.close_up and self.device.type == "cpu":  # a GPU takes no less time for a small patch
            self._close_ups = replace(
                train, size=[self.layout.close_up] * 2, count=2 * train.count, foreground_share=0.75
            )
        return train, val

    def start_at_priors(self) -> None:
        priors = class_priors(self.dataloader_train)
        if self.is_ddp:
            torch.distributed.broadcast(priors, 0)
        self.bare_network.start_at_priors(priors)

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.schedule.steps == 0:
            self.start_at_priors()
        if self.current_epoch < self.num_epochs:
            self._try_compiling()

    def _loss_of(self, batch: dict[str, Tensor]) -> Tensor:
        precision = torch.bfloat16 if self._bfloat16 else torch.float16
        with torch.autocast("cuda", precision) if self.device.type == "cuda" else nullcontext():
            outputs = self._forward(batch["data"])
        return self.loss(outputs, batch["target"])

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.set_deep_supervision_enabled(True)

    def _learn_from(self, batch: dict[str, Tensor]) -> Tensor:
        self.optimizer.zero_grad()
        loss = self._loss_of(batch)
        scaler = self.grad_scaler or torch.GradScaler(enabled=False)
        scaler.scale(loss).backward()
        scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(
            [p for group in self.optimizer.param_groups for p in group["params"]], self.max_gradient_norm
        )
        scaler.step(self.optimizer)
        scaler.update()
        return loss.detach()

    def _check_last_loss(self) -> None:
        """A step late, as reading it waits for the GPU; but before anything is saved."""
        if not math.isfinite(value := float(self._last_loss)):
            raise UserError(
                f"The loss is not finite ({value}) at step {self.schedule.steps}. Training stopped; the last good "
                "checkpoint is kept. Look for NaN or extreme values in the images."
            )

    def train_step(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        self._check_last_loss()
        self.before_step()
        if self._close_ups:
            self.dataloader_train = self._close_ups if self.schedule.progress < _CLOSE_UP_SHARE else self._whole_patches
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate
        self._last_loss = loss = self._learn_from(batch)
        self.schedule.steps += 1
        return {"loss": loss}

    def on_train_epoch_end(self, train_outputs: list[dict[str, Tensor]]) -> None:
        self._check_last_loss()
        losses = torch.stack([each["loss"] for each in train_outputs])
        super().on_train_epoch_end([{"loss": losses.mean().item()}])

    def on_validation_epoch_start(self) -> None:
        super().on_validation_epoch_start()
        self.set_deep_supervision_enabled(False)

    @exits_plainly
    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        self.set_deep_supervision_enabled(False)
        validate(self, save_probabilities)


# Each family's trainer, such as EMFformerTrainer and PPANTrainer.
for _name, _family in FAMILIES.items():
    globals()[_family.trainer] = type(_family.trainer, (LightTrainer,), {"family": _name})
