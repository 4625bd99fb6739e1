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
        weights = self.targets.counted(labels).float()
        if self.targets.regions:
            cross_entropy, both, total = self._of_regions(logits, labels, weights)
        else:
            cross_entropy, both, total = self._of_classes(logits, labels, weights)
        dice = (2 * both + _SMOOTH) / (total + _SMOOTH)
        return cross_entropy / weights.sum().clamp(min=1) - dice.mean()

    def _of_regions(self, logits: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, truth = logits.float().contiguous(), self.targets.in_regions(labels).float()
        cross_entropy = F.binary_cross_entropy_with_logits(logits, truth, weights, reduction="sum")
        if not self.targets.ignore:  # as in nnU-Net, which averages over regions only then
            cross_entropy = cross_entropy / logits.shape[1]
        shares = logits.sigmoid() * weights
        return cross_entropy, (shares * truth).sum((0, 2, 3)), (shares + truth).sum((0, 2, 3))

    def _of_classes(self, logits: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        classes = logits.shape[1]
        labels = labels.long().clamp(max=classes - 1)
        if classes >= _MANY_CLASSES:
            # Softmax is quickest along many interleaved channels, and across a few planes.
            logits = logits.permute(0, 2, 3, 1).reshape(-1, classes)
            labels, weights = labels.reshape(-1, 1), weights.reshape(-1, 1)
        shares = logits.contiguous().float().softmax(1)
        own = shares.gather(1, labels)
        if self.targets.ignore:
            shares = shares * weights
        predicted = shares.sum([axis for axis in range(shares.ndim) if axis != 1])
        blank = torch.zeros_like(predicted)
        both = blank.scatter_add(0, labels.flatten(), (own * weights).flatten())
        wanted = blank.scatter_add(0, labels.flatten(), weights.flatten())
        return -((own + _LEAST_SHARE).log() * weights).sum(), both[1:], (predicted + wanted)[1:]


class PyramidLoss(nn.Module):
    """Each coarser output counts half as much. None counts zero, so no head is idle under DDP."""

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
