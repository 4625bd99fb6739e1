"""Deep supervision for any number of outputs."""

from torch import Tensor, nn

from nnunet_emf.trainers.batches import shrink_target


class PyramidLoss(nn.Module):
    """Each coarser output counts half as much. None counts zero, so no head is idle under DDP."""

    def __init__(self, single: nn.Module):
        super().__init__()
        self.single = single

    def forward(self, outputs: Tensor | list[Tensor], target: Tensor) -> Tensor:
        levels = outputs if isinstance(outputs, list) else [outputs]
        # Softmax over a few interleaved channels is several times slower than over planes.
        losses = [self.single(each.float().contiguous(), shrink_target(target, each.shape[-2:])) for each in levels]
        weights = [0.5**level for level in range(len(levels))]
        return sum(weight * loss for weight, loss in zip(weights, losses, strict=True)) / sum(weights)  # type: ignore[return-value]
