"""The depth and channels in which a set's pictures are kept."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from nnunet_emf.errors import UserError, by_cause, listing
from nnunet_emf.images.formats import lossless_ending, read_image
from nnunet_emf.images.photos import to_eight_bits
from nnunet_emf.images.volumes import Volume


def exif_orientation(path: Path) -> int:
    with suppress(OSError, SyntaxError, ValueError), Image.open(path) as picture:
        # PNG's own method would decode the picture.
        orientation = Image.Image.getexif(picture).get(ExifTags.Base.Orientation, 1)
        return orientation if orientation in range(1, 9) else 1
    return 1


def _has_alpha(path: Path) -> bool:
    with suppress(OSError, SyntaxError, ValueError), Image.open(path) as picture:
        return picture.mode in ("LA", "RGBA")
    return False


def as_preview(picture: Volume) -> Image.Image:
    """8-bit RGB, for the eye."""
    shown = picture.voxels[:3, 0].transpose(1, 2, 0) if len(picture.voxels) >= 3 else picture.voxels[0, 0]
    return Image.fromarray(to_eight_bits(shown)).convert("RGB")


@dataclass(frozen=True)
class Channels:
    count: int
    ending: str
    """Of a file that holds them without loss."""
    with_alpha: Channels | None = None
    """Where the alpha channel holds a measurement, such as infrared, and is not just opaque or clear."""

    @classmethod
    def of(cls, files: Sequence[Path], picture: Volume) -> Channels:
        count, with_alpha = len(picture.voxels), None
        if len(files) == 1 and _has_alpha(files[0]):
            full = read_image(files, count + 1, as_picture=True)
            alpha = full.voxels[-1]
            if len(full.voxels) > count and np.mean((alpha > alpha.min()) & (alpha < alpha.max())) > 0.5:
                with_alpha = cls(count + 1, lossless_ending(full))
        return cls(count, lossless_ending(picture), with_alpha)

    @property
    def names(self) -> list[str]:
        return {1: ["grey"], 3: ["R", "G", "B"]}.get(self.count) or [f"channel_{n}" for n in range(self.count)]


def common_channels(found: dict[Path, Channels]) -> Channels:
    """Grey pictures among colour ones become colour. No other mixture has a meaning."""
    if all(channels.with_alpha for channels in found.values()):
        found = {path: channels.with_alpha or channels for path, channels in found.items()}
    counts = Counter(channels.count for channels in found.values())
    usual = 3 if counts.keys() == {1, 3} else counts.most_common(1)[0][0]
    odd = {path: each.count for path, each in found.items() if each.count != usual and (each.count, usual) != (1, 3)}
    if odd:
        problems = [f"{path}: has {count} channels, not {usual}" for path, count in odd.items()]
        raise UserError(listing("All pictures need the same channels:", by_cause(problems)))
    fit_png = all(channels.ending == ".png" for channels in found.values() if channels.count == usual)
    # A PNG file's fourth channel is opacity, which training would drop.
    return Channels(usual, ".png" if fit_png and usual < 4 else ".tif")
