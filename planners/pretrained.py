"""Fetching ImageNet weights when the user asks for them, and keeping them with the preprocessed data."""

import os
from pathlib import Path

import torch

from nnunet_emf.errors import UserError
from nnunet_emf.host import folders
from nnunet_emf.host.variables import PRETRAINED_VARIABLE
from nnunet_emf.networks.backbone import timm_model
from nnunet_emf.system.files import atomic_write

_BACKBONE = "mobilenetv4_conv_small"
_WEIGHTS = f"{_BACKBONE}.e2400_r224_in1k"


def weights_file(dataset_name: str, backbone: str) -> Path:
    return folders.folder(folders.PREPROCESSED) / dataset_name / f"{backbone}.pth"


def provide_backbone(dataset_name: str, size: str) -> str | None:
    """The name of the pretrained network, if one is asked for. Its weights are then in `weights_file`."""
    wish = os.environ.get(PRETRAINED_VARIABLE, "")
    if wish in ("", "0"):
        return None
    if size == "paper":
        raise UserError("The papers' networks have no pretrained levels. Choose another size.")
    file = weights_file(dataset_name, _BACKBONE)
    if wish != "1" or not file.is_file():
        weights = _load(None if wish == "1" else Path(wish))
        with atomic_write(file) as partial:
            torch.save(weights, partial)
    return _BACKBONE


def _load(source: Path | None) -> dict[str, torch.Tensor]:
    try:
        if source is None:
            return timm_model(_WEIGHTS, pretrained=True).state_dict()
        return timm_model(_BACKBONE, checkpoint_path=source).state_dict()
    except Exception as error:  # the hub's and the file formats' errors share no base class
        action = f"{source} cannot be read as" if source else "Could not download"
        raise UserError(
            f"{action} the weights of timm/{_WEIGHTS} ({str(error).splitlines()[0]}). On a machine with a network, "
            f"fetch its model.safetensors from huggingface.co, and give that file to --pretrained or in "
            f"{PRETRAINED_VARIABLE}."
        ) from error


def backbone_advice(backbone: str | None, are_pictures: bool) -> list[str]:
    if backbone:
        return [f"The early levels start from the ImageNet weights of {backbone}"]
    if are_pictures:
        return [f"Pictures often gain much from ImageNet weights: add --pretrained, or set {PRETRAINED_VARIABLE}=1"]
    return []
