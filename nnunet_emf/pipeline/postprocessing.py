"""What happens to a finished label map."""

import numpy as np

from nnunet_emf.pipeline.cropping import content_box
from nnunet_emf.pipeline.spec import ModelSpec


def keep_largest_parts(labels: np.ndarray, spec: ModelSpec) -> None:
    """Of each of the spec's sets of labels, erases all but the largest connected part of (z, y, x)."""
    if not spec.keep_largest or not labels.any():
        return
    import SimpleITK as sitk

    labelled = labels[content_box(labels[None], air=None)]
    for group in spec.keep_largest:
        member = np.isin(labelled, group, kind="sort")
        if member.any():
            box = content_box(member[None], air=None)
            parts = sitk.ConnectedComponent(sitk.GetImageFromArray(member[box].astype(np.uint8)), True)
            by_size = sitk.RelabelComponent(parts)
            labelled[box][sitk.GetArrayViewFromImage(by_size) > 1] = 0


def with_values(labels: np.ndarray, values: list[int] | None) -> np.ndarray:
    """Puts the user's own value in the place of each of nnU-Net's consecutive labels."""
    if not values:
        return labels
    table = np.array(values, np.result_type(np.min_scalar_type(min(values)), np.min_scalar_type(max(values))))
    return table[labels]


def without_values(labels: np.ndarray, values: list[int]) -> np.ndarray:
    """The reverse of `with_values`."""
    order = np.argsort(values).astype(np.uint16)
    return order[np.searchsorted(values, labels, sorter=order).clip(max=len(values) - 1)]
