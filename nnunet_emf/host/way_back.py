"""The pipeline's way back, under nnUNetv2_predict.

nnU-Net resamples all classes to the scan's size at once, and hands its resampler nothing of a case but its shape. So
the shape carries the placement, and the plans' label manager takes over where only labels are wanted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from nnunetv2.utilities.label_handling.label_handling import LabelManager
from torch import Tensor

from nnunet_emf.pipeline.placement import Placement
from nnunet_emf.pipeline.restoring import blank_results, enlarge_logits, restore
from nnunet_emf.pipeline.spec import ModelSpec


class WayBack(tuple[int, ...]):
    """The shape of a case's box, in nnU-Net's axis order."""

    placement: Placement
    spec: ModelSpec
    is_deferred: bool

    @classmethod
    def of(cls, shape: Sequence[int], placement: Placement, spec: ModelSpec, is_deferred: bool) -> WayBack:
        way = cls(shape)
        way.placement, way.spec, way.is_deferred = placement, spec, is_deferred
        return way


@dataclass(frozen=True)
class SmallLogits:
    """(classes, z, y, x) on the model's grid."""

    logits: np.ndarray
    way: WayBack

    def _slices(self) -> Iterator[np.ndarray]:
        return (planes.astype(np.float32) for planes in self.logits.swapaxes(0, 1))

    def enlarged(self) -> np.ndarray:
        return self.way.placement.turn.undo(enlarge_logits(self._slices(), self.way.placement, self.way.spec))

    def labels(self) -> np.ndarray:
        labels, _ = blank_results(self.way, self.way.spec, probabilities=False)
        restore(self._slices(), self.way.placement, self.way.spec, labels, None)
        return labels


def emf_resample_slices(
    data: np.ndarray | Tensor, new_shape: WayBack, *spacings: Sequence[float], kind: str
) -> np.ndarray | SmallLogits:
    """The plans' resampler. nnU-Net calls it for logits alone, as EMFPreprocessor resamples images itself."""
    small = SmallLogits(np.asarray(data), new_shape)
    return small if new_shape.is_deferred else small.enlarged()


class EMFLabelManager(LabelManager):
    def apply_inference_nonlin(self, logits: np.ndarray | Tensor | SmallLogits) -> np.ndarray | Tensor:
        return super().apply_inference_nonlin(logits.enlarged() if isinstance(logits, SmallLogits) else logits)

    def convert_logits_to_segmentation(
        self, predicted_logits: np.ndarray | Tensor | SmallLogits
    ) -> np.ndarray | Tensor:
        if isinstance(predicted_logits, SmallLogits):
            return predicted_logits.labels()
        return super().convert_logits_to_segmentation(predicted_logits)
