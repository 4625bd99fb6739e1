"""The mean feature map at each scale, as in Figure 1 of the PPAN paper."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor, nn

from nnunet_emf.errors import UserError
from nnunet_emf.images.overlay import contact_sheet
from nnunet_emf.networks.base import SegmentationNetwork
from nnunet_emf.prediction.predictor import Predictor
from nnunet_emf.system.files import atomic_write

_SIDE = 256


def _tile(plane: np.ndarray) -> Image.Image:
    picture = Image.fromarray(np.interp(plane, (plane.min(), plane.max()), (0, 255)).astype(np.uint8))
    return picture.resize((_SIDE, round(_SIDE * picture.height / picture.width)), Image.Resampling.NEAREST)


def draw_features(model: Path, fold: str | None, image: Path, output: Path) -> None:
    """Shows the patch in which the network finds most: the encoder's levels in one row, the decoder's below."""
    predictor = Predictor(model, [fold] if fold else None, mirror=False, device="cpu")
    network = predictor.networks[0] if predictor.networks else None
    if not isinstance(network, SegmentationNetwork):
        raise UserError("Feature maps need the results folder of an EMF-former or a PPAN.")
    latest: dict[str, np.ndarray] = {}
    best: dict[str, np.ndarray] = {}
    most = -1

    def keep(name: str, module: nn.Module, inputs: object, features: Tensor) -> None:
        latest[name] = features.mean(1).numpy()

    def choose(module: nn.Module, inputs: object, logits: Tensor) -> None:
        nonlocal most
        found = (logits.argmax(1) > 0).sum((1, 2))
        if found.max() > most:
            most = int(found.max())
            best.update({name: maps[found.argmax()] for name, maps in latest.items()})

    parts = {"encoder": list(network.encoder), "decoder": list(getattr(network.decoder, "refine", []))}
    for part, levels in parts.items():
        for level, module in enumerate(levels):
            module.register_forward_hook(partial(keep, f"{part} {level}"))
    network.register_forward_hook(choose)
    predictor.predict(image)
    names = sorted(best, key=lambda name: (name.startswith("decoder"), name))
    tiles = [(f"{name.split()[0]}, {best[name].shape[1]} x {best[name].shape[0]}", _tile(best[name])) for name in names]
    with atomic_write(output) as unfinished:
        contact_sheet(tiles, columns=len(network.encoder)).save(unfinished, "PNG")
