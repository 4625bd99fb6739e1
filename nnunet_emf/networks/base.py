"""What nnU-Net needs of a network."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import Field
from typing import Any, ClassVar, Protocol, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunet_emf.networks.layers import Classifier
from nnunet_emf.networks.precision import without_float16


class NetworkConfig(Protocol):
    """A frozen dataclass whose fields are the keywords of its family's network."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def first_stride(self) -> int: ...

    @property
    def total_stride(self) -> int: ...

    def fitted(self, first_stride: int, levels: int, scale_width: Callable[[int], int], backbone: str | None) -> Self:
        """The same design with the planner's choices."""


class Decoder(nn.Module):
    """Turns encoder features, finest first, into logits, finest first.

    Every layer that depends on the number of classes lives in `seg_layers`, which `-pretrained_weights` leaves out.
    """

    deep_supervision: bool = False


class SegmentationNetwork(nn.Module):
    """Maps (batch, channels, height, width) to logits (batch, classes, height, width), for any height and width.

    With deep supervision it returns a list of logits, finest first, each smaller by a power of two (rounded up).
    """

    def __init__(self, encoder: nn.ModuleList, decoder: Decoder, total_stride: int, deep_supervision: bool):
        super().__init__()
        self.encoder, self.decoder, self.total_stride = encoder, decoder, total_stride
        decoder.deep_supervision = deep_supervision
        self.to(memory_format=torch.channels_last)

    def start_at_priors(self, logits: Tensor) -> None:
        """Starts every prediction at the class frequencies, so that no rare class is first pushed out of reach."""
        for module in self.modules():
            if isinstance(module, Classifier):
                module.set_bias(logits)

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        # nnUNetv2_predict asks every network on a GPU for float16.
        with nullcontext() if self.training else without_float16(x.device):
            return self._outputs(x)

    def _outputs(self, x: Tensor) -> Tensor | list[Tensor]:
        height, width = x.shape[-2:]
        below, right = -height % self.total_stride, -width % self.total_stride
        if below or right:
            x = F.pad(x, (0, right, 0, below))
        x = x.contiguous(memory_format=torch.channels_last)
        features = []
        for stage in self.encoder:
            features.append(x := stage(x))
        outputs = self.decoder(features)
        if below or right:
            factors = [(height + below) // output.shape[-2] for output in outputs]
            outputs = [o[..., : -(-height // f), : -(-width // f)] for o, f in zip(outputs, factors, strict=True)]
        return outputs if self.decoder.deep_supervision else outputs[0]


def grid_at(patch_size: Sequence[int], stride: int, total_stride: int) -> tuple[int, int]:
    """The size of a padded patch's features at `stride`."""
    height, width = (math.ceil(size / total_stride) * total_stride // stride for size in patch_size)
    return height, width
