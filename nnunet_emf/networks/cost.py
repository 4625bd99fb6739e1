"""What a network costs, counted without running it."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode


@dataclass(frozen=True)
class Cost:
    parameters: int
    operations: int
    """Multiply-adds of one pass over one patch, in convolutions and matrix products."""
    sample_bytes: int
    """Training memory for each patch of a batch: twice what the backward pass keeps, in float32."""

    @property
    def fixed_bytes(self) -> int:
        """Weights, gradients and two optimiser moments."""
        return 16 * self.parameters


def measure_cost(network: nn.Module, input_shape: Sequence[int]) -> Cost:
    """`input_shape` is (channels, height, width)."""
    network, kept = deepcopy(network).to("meta"), {}

    def keep(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, nn.Parameter):
            kept[id(tensor)] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network.train()(torch.empty(2, *input_shape, device="meta"))
    with torch.no_grad():
        patch = torch.empty(1, *input_shape, device="meta")
        with FlopCounterMode(display=False) as counter:
            network.eval()(patch)
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return Cost(parameters, counter.get_total_flops() // 2, sum(tensor.nbytes for tensor in kept.values()))
