"""The papers' rivals, from segmentation_models_pytorch, under the papers' protocols."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from nnunet_emf.networks.devices import fit_threads_to_cores
from nnunet_emf.system.machine import keep_freed_memory
from nnunet_emf.trainers.paper import EMFformerPaperTrainer, PPANPaperTrainer

RIVALS = {
    "unet": ("Unet", "vgg13_bn"),
    "unet++": ("UnetPlusPlus", "vgg13_bn"),
    "segformer": ("Segformer", "mit_b2"),
    "fpn": ("FPN", "resnet50"),
    "deeplabv3+": ("DeepLabV3Plus", "tu-xception65"),
}


class Rival(nn.Module):
    """With random weights, so nothing is downloaded."""

    def __init__(self, name: str, channels: int, classes: int):
        import segmentation_models_pytorch as smp

        super().__init__()
        architecture, encoder = RIVALS[name]
        self.network = smp.create_model(architecture, encoder, None, channels, classes)
        self.decoder = SimpleNamespace(deep_supervision=False)  # nnU-Net sets this flag
        self.to(memory_format=torch.channels_last)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(x)


class _BuildsRival:
    @staticmethod
    def build_network_architecture(
        plans_manager: Any,
        configuration_manager: Any,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = True,
    ) -> nn.Module:
        fit_threads_to_cores()
        keep_freed_memory()
        return Rival(configuration_manager.network_arch_class_name, num_input_channels, num_output_channels)


class EMFformerRivalTrainer(_BuildsRival, EMFformerPaperTrainer):
    pass


class PPANRivalTrainer(_BuildsRival, PPANPaperTrainer):
    pass
