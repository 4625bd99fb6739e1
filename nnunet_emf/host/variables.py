"""nnU-Net's commands take no options for a plugin, so its settings travel as environment variables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

MINUTES_VARIABLE = "nnUNet_emf_minutes"
EPOCHS_VARIABLE = "nnUNet_emf_epochs"
LATER_FOLDS_VARIABLE = "nnUNet_emf_later_folds"
SIZE_VARIABLE = "nnUNet_emf_size"
PRETRAINED_VARIABLE = "nnUNet_emf_pretrained"
PRESET_VARIABLE = "nnUNet_emf_preset"
DICE_LOSS_VARIABLE = "nnUNet_emf_dice_loss"

SIZES = ("tiny", "small", "large", "paper")


@contextmanager
def variables_set(values: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
