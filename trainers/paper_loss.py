"""The papers' losses, and the PPAN paper's threshold metric."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunet_emf.trainers.targets import shrink_labels

THRESHOLDS = np.linspace(0.05, 0.95, 10)


def as_probability(logits: Tensor) -> Tensor:
    """Equation 2, as it was meant."""
    return (torch.tanh(logits) + 1) / 2


class CrossEntropy(nn.Module):
    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits.float().contiguous(), labels[:, 0].long())


class PPANLoss(nn.Module):
    """Equations 5 to 9, added up over the scales. Each class, the background too, has a tanh map of its own."""

    def __init__(self, dice_weight: float = 2):
        super().__init__()
        self.dice_weight = dice_weight

    def _one_scale(self, logits: Tensor, labels: Tensor) -> Tensor:
        truth, found = torch.zeros_like(logits).scatter_(1, labels.long(), 1), as_probability(logits)
        dice = 2 * (found * truth)[:, 1:].sum() / ((found.square() + truth)[:, 1:].sum() + 1e-5)
        absolute_error = 2 * (found - truth).abs().mean()  # between the maps in [-1, 1]
        cross_entropy = F.binary_cross_entropy_with_logits(2 * logits, truth)  # sigmoid(2z) is `found`
        return self.dice_weight * (1 - dice) + absolute_error + cross_entropy

    def forward(self, outputs: Tensor | list[Tensor], labels: Tensor) -> Tensor:
        levels = outputs if isinstance(outputs, list) else [outputs]
        return torch.stack(
            [self._one_scale(each.float(), shrink_labels(labels, each.shape[-2:])) for each in levels]
        ).sum()


def iou_by_threshold(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """One image's IoU at each of the ten thresholds; 1 where neither mask has a pixel."""
    masks = probabilities.ravel() > THRESHOLDS[:, None]
    both, either = (masks & truth.ravel()).sum(1), (masks | truth.ravel()).sum(1)
    return np.where(either > 0, both / np.maximum(either, 1), 1)
