"""The U-Nets and recipes that the benchmarks train beside the plugin's own. nnUNet_extTrainer finds them."""

import os
import time
from copy import deepcopy

import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import nn

from nnunet_emf.host.variables import MINUTES_VARIABLE
from nnunet_emf.networks.devices import fit_threads_to_cores
from nnunet_emf.system.machine import keep_freed_memory
from nnunet_emf.trainers.trainers import EMFformerTrainer


class TimedUNetTrainer(nnUNetTrainer):
    """The stock recipe, with its schedule fitted to the same time. It gets the same threads and memory tuning."""

    @staticmethod
    def build_network_architecture(plans_manager: PlansManager, *arguments: object, **options: object) -> nn.Module:
        fit_threads_to_cores()
        return nnUNetTrainer.build_network_architecture(plans_manager, *arguments, **options)

    def initialize(self) -> None:
        keep_freed_memory()
        super().initialize()
        self.network.to(memory_format=torch.channels_last)

    def run_training(self) -> None:
        start, seconds = time.monotonic(), 60 * float(os.environ[MINUTES_VARIABLE])
        self.on_train_start()
        self.network.train()
        while (progress := (time.monotonic() - start) / seconds) < 1:
            self.optimizer.param_groups[0]["lr"] = self.initial_lr * (1 - progress) ** 0.9
            self.train_step(next(self.dataloader_train))
        self.on_train_end()

    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        """The benchmark predicts the held-out cases itself."""


class NoPriorsTrainer(EMFformerTrainer):
    def start_at_priors(self) -> None:
        """Plain random weights."""


class AdamWRecipeTrainer(EMFformerTrainer):
    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, None]:
        settings = {"betas": (0.9, 0.99), "weight_decay": self.weight_decay, "fused": True}
        return torch.optim.AdamW(self.network.parameters(), self.initial_lr, **settings), None


class _UNet(PlainConvUNet):
    def start_at_priors(self, logits: torch.Tensor) -> None:
        for layer in self.decoder.seg_layers:
            layer.bias.data.copy_(logits)


class RecipeUNetTrainer(EMFformerTrainer):
    """A narrowed U-Net with the plugin's resolution, context, batches and optimiser."""

    def _resolve_plans(self) -> dict:
        plans = deepcopy(self.plans_manager.plans)
        architecture = plans["configurations"][self.configuration_name]["architecture"]
        # Under a name that is not the plugin's, prediction too builds the network through this trainer.
        architecture["network_class_name"] = "NarrowedUNet"
        return plans

    @staticmethod
    def build_network_architecture(
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = True,
    ) -> nn.Module:
        fit_threads_to_cores()
        keep_freed_memory()
        ours = configuration_manager.network_arch_init_kwargs
        stages = len(ours["stem_widths"]) + len(ours["widths"]) + ours["first_stride"] // 2
        widths = [min(16 // ours["first_stride"] * 2**stage, 128) for stage in range(stages)]
        channels = num_input_channels * len(configuration_manager.configuration["emf"]["slice_offsets"])
        network = _UNet(
            channels,
            stages,
            widths,
            nn.Conv2d,
            3,
            [1] + [2] * (stages - 1),
            2,
            num_output_channels,
            2,
            norm_op=nn.BatchNorm2d,
            nonlin=nn.ReLU,
            deep_supervision=enable_deep_supervision,
        )
        return network.to(memory_format=torch.channels_last)
