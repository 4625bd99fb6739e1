"""The files that `predict` writes for one scan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from nnunet_emf.images.formats import write_image
from nnunet_emf.images.mask_formats import MaskFormat, NamedMask
from nnunet_emf.images.overlay import CUTOUT, OVERLAY, PALETTE, fullest_slice, overlay
from nnunet_emf.images.photos import save_picture, to_eight_bits
from nnunet_emf.images.volumes import Volume
from nnunet_emf.prediction.predictor import Segmentation

PROBABILITIES = ".npz"
_NOTE = "predicted by nnunet-emf"


@dataclass(frozen=True)
class Segmented:
    files: Sequence[Path]
    image: Volume
    result: Segmentation


def save_mask(path: Path, scan: Segmented, palette: bool) -> None:
    labels = scan.result.labels
    if path.suffix == ".png":
        save_picture(path, labels, PALETTE if palette and labels.dtype == np.uint8 else None, _NOTE)
    else:
        write_image(path, scan.result.as_volume(), _NOTE)


def save_named_mask(path: Path, scan: Segmented, kind: MaskFormat, names: Mapping[int, str]) -> None:
    kind.write(path, NamedMask(scan.result.as_volume(), names, scan.files), _NOTE)


def _save_probabilities(path: Path, scan: Segmented) -> None:
    np.savez_compressed(path, probabilities=np.asarray(scan.result.probabilities))


def _as_picture(image: Volume) -> Image.Image:
    """Colours where there are any, and otherwise the first channel."""
    shown = image.voxels[:3, 0].transpose(1, 2, 0) if len(image.voxels) in (3, 4) else image.voxels[0, 0]
    return Image.fromarray(to_eight_bits(shown))


def _save_overlay(path: Path, scan: Segmented) -> None:
    labels = scan.result.as_volume().voxels[0]
    if scan.image.is_picture:
        picture, plane = _as_picture(scan.image), labels[0]
    else:
        picture, plane = fullest_slice(scan.image.voxels[0], labels)
    if plane.dtype != np.uint8:  # The palette starts again after its last colour, and 256 is not background.
        plane = np.where(plane, (plane.astype(np.int32) - 1) % (len(PALETTE) - 1) + 1, 0)
    side = int(np.clip(max(picture.size), 512, 1600))
    save_picture(path, np.asarray(overlay(picture, plane, side)), note=_NOTE)


def _save_cutout(path: Path, scan: Segmented) -> None:
    """What is cut away is erased, not just hidden: it may be a face."""
    pixels = np.asarray(_as_picture(scan.image).convert("RGBA")) * (scan.result.labels > 0)[..., None]
    save_picture(path, pixels, note=_NOTE)


EXTRAS: dict[str, Callable[[Path, Segmented], None]] = {
    PROBABILITIES: _save_probabilities,
    OVERLAY: _save_overlay,
    CUTOUT: _save_cutout,
}
"""What can lie beside a mask, by its ending."""
