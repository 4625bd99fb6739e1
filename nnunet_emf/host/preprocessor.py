"""nnU-Net's preprocessing, with pictures scaled as a whole and neighbouring slices added for prediction."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nnunetv2.preprocessing.normalization.default_normalization_schemes import ImageNormalization
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor

from nnunet_emf.images.slices import pixel_spacing, resize_labels, resize_slices, with_context
from nnunet_emf.images.volumes import check_intensities
from nnunet_emf.pipeline.layout import Layout

Case = tuple[np.ndarray, np.ndarray, dict[str, Any]]


def emf_resample_slices(data: Any, new_shape: Sequence[int], *spacings: Any, kind: str) -> np.ndarray:
    """A resampling function for 2D plans, where the number of slices stays. `kind` is linear, cubic or labels."""
    array = np.asarray(data)
    return resize_labels(array, new_shape[1:]) if kind == "labels" else resize_slices(array, new_shape[1:], kind)


class EMFSignedByteNormalization(ImageNormalization):
    """From 0..255 to -1..1: equation 1 of the PPAN paper, as it was meant."""

    def run(self, image: np.ndarray, seg: np.ndarray | None = None) -> np.ndarray:
        return image.astype(self.target_dtype) / 127.5 - 1


class EMFPreprocessor(DefaultPreprocessor):
    _source = "the image"

    def run_case(self, image_files: list[str], *args: Any, **kwargs: Any) -> Case:
        self._source = str(Path(image_files[0]))
        return super().run_case(image_files, *args, **kwargs)

    def run_case_npy(
        self,
        data: np.ndarray,
        seg: np.ndarray | None,
        properties: dict[str, Any],
        plans_manager: Any,
        configuration_manager: Any,
        dataset_json: Any,
    ) -> Case:
        check_intensities(data, self._source)
        layout = Layout.of(configuration_manager.configuration)
        properties["spacing"] = pixel_spacing(properties["spacing"], data.shape, layout.scaling)
        data, labels, properties = super().run_case_npy(
            data, seg, properties, plans_manager, configuration_manager, dataset_json
        )
        # Training cases are stored once, and the trainer picks their neighbours.
        if seg is None:
            data = with_context(data, np.arange(data.shape[1]), layout.slice_offsets).swapaxes(0, 1)
        return data, labels, properties
