"""What the network's outputs stand for, and labels in the form that its loss takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Targets:
    outputs: int
    regions: Sequence[Sequence[int]] | None = None
    """The labels of each output, where outputs are regions that may overlap and not classes."""
    ignore: int | None = None
    """Always the label after the last class."""

    def in_regions(self, labels: Tensor) -> Tensor:
        """From (batch, 1, y, x) labels to a boolean channel for each region."""
        assert self.regions is not None
        return torch.cat([torch.stack([labels == label for label in region]).any(0) for region in self.regions], 1)

    def counted(self, labels: Tensor) -> Tensor:
        return labels != (self.ignore or -1)

    def priors(self, labels: Tensor) -> Tensor:
        """The logits that predict how often each class or region occurs in `labels`."""
        if self.regions:
            return torch.logit(self.in_regions(labels).float().mean((0, 2, 3)), eps=1e-3)
        counts = torch.bincount(labels.flatten().long(), minlength=self.outputs)[: self.outputs]
        return (counts / counts.sum().clamp(min=1)).clamp(min=1e-3).log()

    def overlap(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """True positives, false positives and false negatives of each output but the background's."""
        counted = self.counted(labels)
        if self.regions:
            found, truth = (logits > 0) & counted, self.in_regions(labels)
            both, predicted, wanted = (each.sum((0, 2, 3)) for each in (found & truth, found, truth))
        else:
            found, truth = logits.max(1, keepdim=True).indices[counted], labels[counted].long()
            parts = (truth[found == truth], found, truth)
            both, predicted, wanted = (torch.bincount(each, minlength=self.outputs)[1:] for each in parts)
        return both, predicted - both, wanted - both


def shrink_labels(labels: Tensor, size: Sequence[int]) -> Tensor:
    if labels.shape[-2:] == tuple(size):
        return labels
    return F.interpolate(labels, tuple(size), mode="nearest-exact")
