"""Orthogonalised momentum for the weight matrices, and fused AdamW for the rest.

This is the Muon update (Jordan et al., 2024). torch.optim.Muon takes no convolution kernels and works in bfloat16,
which most processors emulate.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_ITERATIONS = 4
_QUINTIC = (3.4445, -4.775, 2.0315)
_MIN_SIDE = 8


def orthogonalise(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps on (batch, rows, columns), which bring each singular value near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)
    linear, cubic, quintic = _QUINTIC
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.mT if tall else x


def _mixes_channels(name: str, parameter: Tensor) -> bool:
    """Not depthwise kernels, norms, the first and last layers, or VAA's vectors."""
    return name.endswith(".weight") and ".seg_layers." not in name and min((*parameter.shape, 0)[:2]) >= _MIN_SIDE


class MuonAdamW(torch.optim.AdamW):
    """The second parameter group holds the matrices; AdamW sees no gradient for them."""

    def __init__(self, network: nn.Module, learning_rate: float, weight_decay: float, matrix_rate: float = 0.6):
        named = list(network.named_parameters())
        groups = [
            {"params": [p for name, p in named if not _mixes_channels(name, p)], "weight_decay": 0},
            {"params": [p for name, p in named if _mixes_channels(name, p)], "matrix_rate": matrix_rate},
        ]
        super().__init__(groups, learning_rate, betas=(0.9, 0.99), weight_decay=weight_decay, fused=True)
        # Makes a gradient scaler skip a step itself, rather than leave that to the fused kernel.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group, by_shape = self.param_groups[1], defaultdict(list)
        for parameter in group["params"]:
            by_shape[parameter.shape].append(parameter)
        for parameters in by_shape.values():
            gradients = torch.stack([parameter.grad.reshape(len(parameter), -1) for parameter in parameters])
            state = self.state[parameters[0]]
            if not state:
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(gradients))
            updates = orthogonalise(gradients.lerp(state["momentum"].lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM))
            # The root makes the update's typical entry the same size for every shape.
            rate = group["lr"] * group["matrix_rate"] * max(updates.shape[1:]) ** 0.5
            for parameter, update in zip(parameters, updates, strict=True):
                parameter.mul_(1 - group["lr"] * group["weight_decay"]).add_(
                    update.reshape(parameter.shape), alpha=-rate
                )
                parameter.grad = None
        super().step()
