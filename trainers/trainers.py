"""The trainers that `nnUNetv2_train -tr` names: the networks, their recipe and their data."""

import math
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from nnunetv2.evaluation.evaluate_predictions import save_summary_json
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import Tensor, distributed, nn

from nnunet_emf.errors import UserError, exits_plainly, listing
from nnunet_emf.host.contents import REFERENCES, case_files
from nnunet_emf.host.fold_state import checkpoints, summary_file
from nnunet_emf.host.plans import Json, spec_from_plans
from nnunet_emf.host.stored_cases import StoredCases, cases_for_model
from nnunet_emf.host.variables import PRETRAINED_VARIABLE
from nnunet_emf.networks.backbone import load_backbone
from nnunet_emf.networks.base import SegmentationNetwork
from nnunet_emf.networks.building import build_from_plans, planned_family
from nnunet_emf.networks.devices import check_device, fit_threads_to_cores
from nnunet_emf.networks.registry import FAMILIES
from nnunet_emf.pipeline.layout import Layout
from nnunet_emf.pipeline.spec import flatten
from nnunet_emf.pipeline.tiles import Tiler
from nnunet_emf.planners.dataset import Dataset
from nnunet_emf.planners.pretrained import weights_file
from nnunet_emf.planners.rules import resolve_plans
from nnunet_emf.prediction.torch_backend import TorchBackend
from nnunet_emf.system.files import atomic_write, list_files
from nnunet_emf.system.machine import keep_freed_memory, usable_cores
from nnunet_emf.trainers.batches import Batch, Batches
from nnunet_emf.trainers.loss import DiceCrossEntropy, PyramidLoss
from nnunet_emf.trainers.optimizer import MuonAdamW
from nnunet_emf.trainers.results_folder import settle_plans
from nnunet_emf.trainers.resumable import ResumableTrainer
from nnunet_emf.trainers.slices import SliceStore
from nnunet_emf.trainers.step import TrainingStep
from nnunet_emf.trainers.targets import Targets
from nnunet_emf.trainers.validation import Validator, summarise

_PROCESSOR_OPTION = "-device cpu"
_EARLY_SHARE = 0.7
# Patches on objects teach quickly, but make objects seem commoner and larger than they are. So fewer follow late.
_EARLY_FOREGROUND, _LATE_FOREGROUND = 0.75, 0.33
_SCAN_MIRROR_SHARE = 0.2
_MAX_BATCH_THREADS = 4
_PRIOR_BATCHES = 16
_FORMAT_1_RATE = 4e-3  # what its unfinished folds began with; their attention is not bounded


class LightTrainer(ResumableTrainer):
    family: ClassVar[str]
    max_gradient_norm = 3.0
    network: SegmentationNetwork
    plans_manager: PlansManager
    is_ddp: bool
    dataloader_train: Iterator[Batch]
    _close_ups: Batches | None = None
    _last_loss: Tensor | float = 0

    @exits_plainly
    def __init__(
        self,
        plans: Json,
        configuration: str,
        fold: int | str,
        dataset_json: Json,
        device: torch.device = torch.device("cuda"),  # noqa: B008 (nnU-Net's signature)
    ):
        self._refuse_unless_2d(plans, configuration, fold)
        check_device(device, _PROCESSOR_OPTION)
        super().__init__(plans, configuration, fold, dataset_json, device)
        if device.type == "cpu":
            self.device = device  # nnU-Net takes every distributed run for a CUDA one
        self.initial_lr, self.weight_decay = 6e-3, 0.03

    def _refuse_unless_2d(self, plans: Json, configuration: str, fold: int | str) -> None:
        known = configuration in plans["configurations"]
        if not known or len(PlansManager(plans).get_configuration(configuration).patch_size) != 2:
            trainer = type(self).__name__
            command = f"nnUNetv2_train {plans['dataset_name']} 2d {fold} -tr {trainer} -p {plans['plans_name']}"
            raise UserError(f"{trainer} trains a 2D network, not {configuration}. It takes volumes too. Use: {command}")

    @staticmethod
    @exits_plainly
    def build_network_architecture(
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = True,
    ) -> nn.Module:
        """Also the plugin's only turn in the main process of nnUNetv2_predict."""
        # The predictor does not pass its device on, but it turns cuDNN's benchmark on for CUDA alone.
        wants_cuda = Path(sys.argv[0]).name.startswith("nnUNetv2_predict") and torch.backends.cudnn.benchmark
        if wants_cuda:
            check_device(torch.device("cuda"), _PROCESSOR_OPTION)
        fit_threads_to_cores()
        keep_freed_memory()
        configuration = configuration_manager.configuration
        Layout.of(configuration)  # refuses a newer format
        return build_from_plans(configuration, num_input_channels, num_output_channels, enable_deep_supervision)

    def _resolve_plans(self) -> Json:
        given, base = self.plans_manager.plans, Path(self.preprocessed_dataset_folder_base)
        if planned_family(self.configuration_manager.configuration) == FAMILIES[self.family]:
            return given
        cases = list(case_files(given["dataset_name"]).values())
        cases = cases or [{"label": str(file)} for file in list_files(base / REFERENCES)]
        dataset = Dataset(self.plans_manager, self.dataset_json, cases)
        plans, reasons = resolve_plans(dataset, self.configuration_name, self.family)
        self.print_to_log_file(listing(f"Fitted to the data from {given['plans_name']}:", reasons), add_timestamp=False)
        return plans

    @exits_plainly
    def initialize(self) -> None:
        if not Path(self.preprocessed_dataset_folder).is_dir():
            raise UserError(f"{self.preprocessed_dataset_folder} is missing. Run nnUNetv2_plan_and_preprocess -c 2d.")
        self.claim()
        given = self.plans_manager
        plans = settle_plans(self.fold_folder, given.plans, self.dataset_json, self._resolve_plans)
        self.plans_manager = PlansManager(plans)
        self.configuration_manager = self.plans_manager.get_configuration(self.configuration_name)
        self.layout = Layout.of(self.configuration_manager.configuration)
        if self.layout.format == 1:
            self.initial_lr = _FORMAT_1_RATE
        self.spec = spec_from_plans(plans, self.configuration_manager.configuration, self.dataset_json)
        self.cases_folder = cases_for_model(
            Path(self.preprocessed_dataset_folder),
            given,
            self.plans_manager,
            self.configuration_name,
            self.dataset_json,
        )
        labels = self.label_manager
        regions = [flatten(region) for region in labels.foreground_regions] if labels.has_regions else None
        self.targets = Targets(labels.num_segmentation_heads, regions, labels.ignore_label)
        self.inference_allowed_mirroring_axes = None if self.layout.one_pass else self.layout.mirror_axes or None
        # Each rank takes a whole batch, so its batch norms need no synchronising; nnU-Net would split and synchronise.
        is_distributed, self.is_ddp = self.is_ddp, False
        super().initialize()
        self.is_ddp = is_distributed
        if not checkpoints(self.fold_folder) and not self.load_start(self.network):
            self._load_backbone()
        if is_distributed:
            # The step averages the gradients itself, but nnU-Net looks for the network inside torch's DDP wrapper.
            vars(self.network)["module"] = self.network
        self.step = TrainingStep(self.network, self.loss, self.optimizer, self.max_gradient_norm, self.device)
        self.grad_scaler = self.step.scaler if self.step.scaler.is_enabled() else None

    def _load_backbone(self) -> None:
        backbone = self.configuration_manager.network_arch_init_kwargs.get("backbone")
        if not backbone:
            return
        file = weights_file(self.plans_manager.dataset_name, backbone)
        if not file.is_file():
            raise UserError(f"{file} is missing. Plan again with {PRETRAINED_VARIABLE}=1, which fetches it.")
        load_backbone(self.network, backbone, torch.load(file, weights_only=True), self.spec.channels)

    def _do_i_compile(self) -> bool:
        """nnU-Net's way has no way back when compiling fails; see `_try_compiling`."""
        return False

    def _try_compiling(self, batch: Batch) -> None:
        if os.environ.get("nnUNet_compile", "").lower() not in ("true", "1", "t"):  # noqa: SIM112
            return
        self.print_to_log_file("Compiling the network")
        try:
            self.step.compile()
            self.step.find_gradients(batch["data"], batch["target"])
        except Exception as error:  # the compiler's kinds are many, and none concerns the training
            self.step.loss_of = self.step.eager_loss_of
            self.print_to_log_file(
                f"torch.compile failed, so training goes on without it: {str(error).splitlines()[0]}"
            )

    def _speed_up_step(self) -> None:
        batch = next(self.dataloader_train)
        self.network.train()
        self._try_compiling(batch)
        if self.device.type == "cuda":
            self.step.record(batch["data"], batch["target"])
        self.restart_clock()

    def _build_loss(self) -> nn.Module:
        return PyramidLoss(DiceCrossEntropy(self.targets))

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, None]:
        return MuonAdamW(self.network, self.initial_lr, self.weight_decay), None

    def slice_store(self, names: list[str]) -> SliceStore:
        cases = StoredCases(self.cases_folder, names)
        return SliceStore(cases, self.spec, self.plans_manager.transpose_forward, self.targets)

    def get_dataloaders(self) -> tuple[Iterator[Batch], Iterator[Batch]]:
        size = self.layout.training_patch or self.configuration_manager.patch_size
        train_store, val_store = map(self.slice_store, self.do_split())
        train_store.check_has_objects()
        # Scans mostly lie one way round, and learning all four ways alike takes twice as long.
        has_usual_pose = self.layout.one_pass and not self.spec.takes_pictures
        self._whole_patches = train = Batches(
            train_store,
            size,
            self.batch_size,
            _EARLY_FOREGROUND,
            self.device,
            augment=True,
            mirror_axes=self.layout.mirror_axes,
            mirror_share=_SCAN_MIRROR_SHARE if has_usual_pose else 1,
        )
        if self.layout.close_up and self.device.type == "cpu":  # a GPU takes no less time for a small patch
            self._close_ups = replace(train, size=[self.layout.close_up] * 2, count=2 * train.count)
        val = replace(train, store=val_store, augment=False)
        if self.device.type == "cuda":
            return train.made_ahead(max(1, min(usable_cores() - 1, _MAX_BATCH_THREADS))), val
        return train, val

    def start_at_priors(self) -> None:
        labels = torch.cat([next(self.dataloader_train)["target"] for _ in range(_PRIOR_BATCHES)])
        self.network.start_at_priors(self.targets.priors(labels))

    def _take_first_ranks_weights(self) -> None:
        if self.is_ddp:
            for tensor in self.network.state_dict().values():
                distributed.broadcast(tensor, 0)

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.schedule.steps == 0 and self.keeps_outputs:
            self.validate_start()
        elif self.schedule.steps == 0:
            self.start_at_priors()
        self._take_first_ranks_weights()
        if self.current_epoch < self.num_epochs:
            self._speed_up_step()

    def on_train_end(self) -> None:
        self.step.replay = None  # frees its memory for the final validation
        super().on_train_end()

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.set_deep_supervision_enabled(True)

    def _check_last_loss(self) -> None:
        """Reading the loss waits for a GPU, so there it is read once an epoch. Saving checks the weights itself."""
        if not math.isfinite(value := float(self._last_loss)):
            raise UserError(
                f"The loss is not finite ({value}) at step {self.schedule.steps}. Training stopped; the last good "
                "checkpoint is kept. Look for NaN or extreme values in the images."
            )

    def choose_patches(self) -> None:
        is_early = self.schedule.progress < _EARLY_SHARE
        self._whole_patches.foreground_share = _EARLY_FOREGROUND if is_early else _LATE_FOREGROUND
        if self._close_ups:
            self.dataloader_train = self._close_ups if is_early else self._whole_patches

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        if self.device.type == "cpu":
            self._check_last_loss()
        self.before_step()
        self.choose_patches()
        self._last_loss = loss = self.step(batch["data"], batch["target"], self.learning_rate)
        self.schedule.count_step()
        return {"loss": loss}

    def on_train_epoch_end(self, train_outputs: list[dict[str, Tensor]]) -> None:
        self._check_last_loss()
        losses = torch.stack([each["loss"] for each in train_outputs])
        super().on_train_epoch_end([{"loss": losses.mean().item()}])

    def on_validation_epoch_start(self) -> None:
        super().on_validation_epoch_start()
        self.set_deep_supervision_enabled(False)

    def validation_step(self, batch: Batch) -> dict[str, np.ndarray]:
        logits = self.step.outputs_of(batch["data"])
        assert isinstance(logits, Tensor)
        figures = (self.loss(logits, batch["target"]), *self.targets.overlap(logits, batch["target"]))
        names = ("loss", "tp_hard", "fp_hard", "fn_hard")
        return {name: figure.cpu().numpy() for name, figure in zip(names, figures, strict=True)}

    def on_validation_epoch_end(self, val_outputs: list[dict[str, np.ndarray]]) -> None:
        with np.errstate(invalid="ignore"):  # a class may be in none of the patches
            super().on_validation_epoch_end(val_outputs)

    def _validate_own_share(self, folder: Path, save_probabilities: bool) -> list[Json]:
        names = self.do_split()[1]
        if self.is_ddp:
            names = names[distributed.get_rank() :: distributed.get_world_size()]
        torch.backends.cudnn.benchmark = False  # it would try every algorithm again for each size of batch
        backend = TorchBackend([self.network], self.device)
        with Tiler(backend, self.spec.patch_size, self.inference_allowed_mirroring_axes or ()) as tiler:
            return Validator(
                self.plans_manager,
                self.dataset_json,
                self.spec,
                StoredCases(self.cases_folder, names),
                tiler,
                Path(self.preprocessed_dataset_folder_base, REFERENCES),
                folder,
                save_probabilities,
            ).score_all()

    @exits_plainly
    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        self.set_deep_supervision_enabled(False)
        self._take_first_ranks_weights()  # each rank's batch norms have statistics of their own
        file = summary_file(self.fold_folder)
        file.parent.mkdir(exist_ok=True)
        file.unlink(missing_ok=True)
        cases = self._validate_own_share(file.parent, save_probabilities)
        if self.is_ddp:
            shares: list[list[Json]] = [[]] * distributed.get_world_size()
            distributed.all_gather_object(shares, cases)
            cases = [case for share in shares for case in share]
        if not self.is_first_rank:
            return
        summary = summarise(cases)
        with atomic_write(file) as partial:
            save_summary_json(summary, str(partial))
        dice = {str(label): means["Dice"] for label, means in summary["mean"].items()}
        for label, value in dice.items():
            self.logger.log_summary(f"final_val/class_{label}_dice", value)
        self.logger.log_summary("final_val/foreground_dice", summary["foreground_mean"]["Dice"])
        self.print_to_log_file("Dice by class:", {label: round(value, 4) for label, value in dice.items()})
        self.print_to_log_file("Mean Validation Dice:", summary["foreground_mean"]["Dice"])


# Each family's trainer, such as EMFformerTrainer and PPANTrainer.
for _name, _family in FAMILIES.items():
    globals()[_family.trainer] = type(_family.trainer, (LightTrainer,), {"family": _name})
