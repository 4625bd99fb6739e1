"""Running the folds' networks with PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from nnunet_emf.networks.precision import autocast, prediction_precision
from nnunet_emf.system.machine import usable_cores


class Ensemble(nn.Module):
    def __init__(self, networks: Sequence[nn.Module]):
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, patches: Tensor) -> Tensor:
        first, *others = (network(patches) for network in self.networks)
        return sum(others, first) / len(self.networks) if others else first


class TorchBackend:
    workers = 1

    def __init__(self, networks: Sequence[nn.Module], device: torch.device):
        self.ensemble, self.device = Ensemble(networks).to(device).eval(), device
        self.threads = min(torch.get_num_threads(), usable_cores())
        self.batch_pixels = 1 << (18 if device.type == "cpu" else 22)

    def __call__(self, patches: np.ndarray) -> np.ndarray:
        torch.set_num_threads(self.threads)
        with torch.inference_mode(), autocast(self.device, prediction_precision(self.device)):
            return self.ensemble(torch.from_numpy(patches).to(self.device)).float().contiguous().cpu().numpy()
