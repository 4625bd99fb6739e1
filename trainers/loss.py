"""nnU-Net's Dice and cross-entropy, with no one-hot tensor; and deep supervision for any number of outputs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunet_emf.trainers.targets import Targets, shrink_labels

_SMOOTH = 1e-5
_LEAST_SHARE = 1e-30
_MANY_CLASSES = 24


class DiceCrossEntropy(nn.Module):
    """Takes (batch, outputs, y, x) logits and (batch, 1, y, x) labels. Dice is that of the whole batch."""

    def __init__(self, targets: Targets):
        super().__init__()
        self.targets = targets

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        counted = self.targets.counted(labels).float() if self.targets.ignore else None
        parts = self._of_regions if self.targets.regions else self._of_classes
        cross_entropy, both, total = parts(logits, labels, counted)
        pixels = labels.numel() if counted is None else counted.sum().clamp(min=1)
        dice = (2 * both + _SMOOTH) / (total + _SMOOTH)
        return cross_entropy / pixels - dice.mean()

    def _of_regions(self, logits: Tensor, labels: Tensor, counted: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        logits, truth = logits.contiguous().float(), self.targets.in_regions(labels).float()
        cross_entropy = F.binary_cross_entropy_with_logits(logits, truth, counted, reduction="sum")
        if counted is None:  # as in nnU-Net, which averages over regions only then
            cross_entropy = cross_entropy / logits.shape[1]
        shares = _only(counted, logits.sigmoid())
        return cross_entropy, (shares * truth).sum((0, 2, 3)), (shares + truth).sum((0, 2, 3))

    def _of_classes(self, logits: Tensor, labels: Tensor, counted: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        classes = logits.shape[1]
        labels = _only(counted, labels).long()
        if classes >= _MANY_CLASSES:
            # Softmax is quickest along many interleaved channels, and across a few planes.
            logits, labels = logits.permute(0, 2, 3, 1).reshape(-1, classes), labels.reshape(-1, 1)
            counted = None if counted is None else counted.reshape(-1, 1)
        shares = _only(counted, logits.contiguous().float().softmax(1))
        own = shares.gather(1, labels)
        cross_entropy = -_only(counted, (own + _LEAST_SHARE).log()).sum()
        predicted = shares.sum([axis for axis in range(shares.ndim) if axis != 1])
        both = torch.zeros_like(predicted).scatter_add(0, labels.flatten(), own.flatten())
        # Ignored pixels now have label 0, whose Dice is left out.
        total = predicted.scatter_add(0, labels.flatten(), torch.ones_like(own).flatten())
        return cross_entropy, both[1:], total[1:]


def _only(counted: Tensor | None, values: Tensor) -> Tensor:
    return values if counted is None else values * counted


class PyramidLoss(nn.Module):
    """Each coarser output counts half as much."""

    def __init__(self, single: nn.Module):
        super().__init__()
        self.single = single

    def forward(self, outputs: Tensor | list[Tensor], labels: Tensor) -> Tensor:
        levels = outputs if isinstance(outputs, list) else [outputs]
        weights = [0.5**level for level in range(len(levels))]
        losses = [
            weight / sum(weights) * self.single(logits, shrink_labels(labels, logits.shape[-2:]))
            for weight, logits in zip(weights, levels, strict=True)
        ]
        return torch.stack(losses).sum()
