"""Orthogonalised momentum for the weight matrices, and fused AdamW for the rest.

This is the Muon update (Jordan et al., 2024). torch's and timm's versions orthogonalise one matrix at a time, which
for a hundred small ones takes longer than the network's own passes.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunet_emf.networks.backbone import BackboneLevel
from nnunet_emf.networks.precision import has_bfloat16

_MOMENTUM = 0.9
_ITERATIONS = 4
_QUINTIC = (3.4445, -4.775, 2.0315)
_MIN_SIDE = 8
_SIZE_CLASS = 8
_BLOCK_ROWS = 32
_PRETRAINED_RATE = 0.05


def orthogonalise(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps on (batch, rows, columns), which bring each singular value near 1. Rows should be fewer."""
    x = F.normalize(matrices, dim=(1, 2), eps=1e-7)
    linear, cubic, quintic = _QUINTIC
    for _ in range(_ITERATIONS):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


def _stack_padded(matrices: Sequence[Tensor], value: int) -> Tensor:
    rows, columns = (max(sides) for sides in zip(*(each.shape for each in matrices), strict=True))
    return torch.stack(
        [F.pad(each, (0, columns - each.shape[1], 0, rows - len(each)), value=value) for each in matrices]
    )


class MatrixBatches:
    """Orthogonalises all matrices, laid end to end in one vector, in a few batches.

    Padding with zeros changes no result. A GPU, whose time goes on launches, takes all of about one size at once.
    `in_blocks` takes each matrix a few rows at a time, which learns as well for a fraction of the operations.
    """

    def __init__(self, shapes: Sequence[tuple[int, int]], device: torch.device, pads: bool, in_blocks: bool):
        sizes = [rows * columns for rows, columns in shapes]
        padding = sum(sizes)
        batches: dict[object, list[Tensor]] = defaultdict(list)
        for places, shape in zip(torch.arange(padding).split(sizes), shapes, strict=True):
            wide = places.view(shape) if shape[0] <= shape[1] else places.view(shape).T
            for block in wide.chunk(math.ceil(len(wide) / _BLOCK_ROWS) if in_blocks else 1):
                batches[math.ceil(math.log(len(block), _SIZE_CLASS)) if pads else block.shape].append(block)
        indices = [_stack_padded(each, padding) for each in batches.values()]
        self._shapes = [each.shape for each in indices]
        there = torch.cat([each.flatten() for each in indices])
        self._there, self._back = there.int().to(device), there.argsort()[:padding].int().to(device)
        self._precision = torch.bfloat16 if has_bfloat16(device) else torch.float32
        # The root makes the update's typical entry the same size for every shape.
        roots = torch.tensor([max(shape) ** 0.5 for shape in shapes])
        self._gains = roots.repeat_interleave(torch.tensor(sizes)).to(device)

    def __call__(self, entries: Tensor) -> Tensor:
        gathered = F.pad(entries.to(self._precision), (0, 1)).index_select(0, self._there)
        batches = gathered.split([shape.numel() for shape in self._shapes])
        results = [orthogonalise(batch.view(shape)) for batch, shape in zip(batches, self._shapes, strict=True)]
        return torch.cat([result.flatten() for result in results]).index_select(0, self._back) * self._gains


def _mixes_channels(name: str, parameter: Tensor) -> bool:
    """Not depthwise kernels, norms, the first and last layers, or VAA's vectors."""
    return name.endswith(".weight") and ".seg_layers." not in name and min((*parameter.shape, 0)[:2]) >= _MIN_SIDE


class MuonAdamW(torch.optim.AdamW):
    """The second parameter group holds the matrices; AdamW sees no gradient for them."""

    def __init__(self, network: nn.Module, learning_rate: float, weight_decay: float, matrix_rate: float = 0.6):
        levels = [module for module in network.modules() if isinstance(module, BackboneLevel)]
        pretrained = {id(parameter): parameter for level in levels for parameter in level.parameters()}
        named = [(name, parameter) for name, parameter in network.named_parameters() if id(parameter) not in pretrained]
        matrices = [parameter for name, parameter in named if _mixes_channels(name, parameter)]
        others = [parameter for name, parameter in named if not _mixes_channels(name, parameter)]
        groups = [{"params": others, "weight_decay": 0}, {"params": matrices, "matrix_rate": matrix_rate}]
        if pretrained:
            groups.append({"params": list(pretrained.values()), "weight_decay": 0, "rate_share": _PRETRAINED_RATE})
        super().__init__(groups, learning_rate, betas=(0.9, 0.99), weight_decay=weight_decay, fused=True)
        # Makes a gradient scaler skip a step itself, rather than leave that to the fused kernel.
        self._step_supports_amp_scaling = False

        self._by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for parameter in matrices:
            self._by_shape[parameter.shape].append(parameter)
        self._matrices = [parameter for alike in self._by_shape.values() for parameter in alike]
        # A kernel's output channel comes first in memory in either layout, and the order of columns changes nothing.
        shapes = [(len(parameter), parameter[0].numel()) for parameter in self._matrices]
        device = matrices[0].device
        on_processor = device.type == "cpu"
        # In float32, whole matrices would take a quarter of a processor's step.
        in_blocks = on_processor and not has_bfloat16(device)
        self._orthogonalise = MatrixBatches(shapes, device, pads=not on_processor, in_blocks=in_blocks)
        # The gradients go into this vector, and the updates come out of it.
        self._entries = torch.zeros(sum(parameter.numel() for parameter in matrices), device=device)
        self._views = [matrix for stack in self._stacks(self._entries) for matrix in stack]
        self._momentum = torch.zeros_like(self._entries)
        self._share_momentum()
        self.register_load_state_dict_post_hook(lambda _: self._share_momentum())

    def _stacks(self, vector: Tensor) -> list[Tensor]:
        """Views of a vector as a stack of matrices for each shape, laid out in memory as the parameters are."""
        groups = list(self._by_shape.values())
        parts = vector.split([len(alike) * alike[0].numel() for alike in groups])
        return [
            part.as_strided((len(alike), *alike[0].shape), (alike[0].numel(), *alike[0].stride()))
            for part, alike in zip(parts, groups, strict=True)
        ]

    def _share_momentum(self) -> None:
        """A checkpoint holds a stack of momenta for each shape. Here these become views of the one vector."""
        for alike, stack in zip(self._by_shape.values(), self._stacks(self._momentum), strict=True):
            state = self.state[alike[0]]
            if "momentum" in state:
                stack.copy_(state["momentum"].reshape(stack.shape))
            state.update(step=torch.zeros(()), momentum=stack)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        group = self.param_groups[1]
        torch._foreach_copy_(self._views, [cast(Tensor, parameter.grad) for parameter in self._matrices])
        self._momentum.lerp_(self._entries, 1 - _MOMENTUM)
        self._entries.lerp_(self._momentum, _MOMENTUM)
        self._entries.copy_(self._orthogonalise(self._entries))
        torch._foreach_mul_(self._matrices, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(self._matrices, self._views, alpha=-group["lr"] * group["matrix_rate"])
        for parameter in self._matrices:
            parameter.grad = None
        super().step()
