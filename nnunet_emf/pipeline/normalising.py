"""nnU-Net's schemes for intensities, as data."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

_FIXED = {"NoNormalization": (0, 1), "RGBTo01Normalization": (0, 255), "EMFSignedByteNormalization": (127.5, 127.5)}
_SOFT_TISSUE_HU = 60
_WIDE_DEVIATION_HU = 100
_MOST_STRETCH = 8


@dataclass(frozen=True)
class Normalizer:
    """For one channel: clip, subtract a shift, divide by a scale, and stretch the contrast."""

    scheme: Literal["z-score", "min-max", "fixed"]
    nonzero_only: bool = False
    clip: tuple[float, float] | None = None
    shift: float = 0
    scale: float = 1
    stretch: tuple[float, float] | None = None
    """The centre and the width of the normalised values that are spread out. Those farther off are pressed together."""

    @classmethod
    def named(
        cls, name: str, use_mask: bool, statistics: dict[str, float], stretches: bool = False
    ) -> Normalizer | None:
        """From the name of nnU-Net's class and the fingerprint's statistics. None for a class of the user's own."""
        if name == "ZScoreNormalization":
            return cls("z-score", nonzero_only=use_mask)
        if name == "RescaleTo01Normalization":
            return cls("min-max")
        if name == "CTNormalization":
            window = (statistics["percentile_00_5"], statistics["percentile_99_5"])
            stretch = _ct_stretch(statistics) if stretches else None
            return cls("fixed", clip=window, shift=statistics["mean"], scale=statistics["std"], stretch=stretch)
        if name in _FIXED:
            return cls("fixed", shift=_FIXED[name][0], scale=_FIXED[name][1])
        return None

    @property
    def takes_bytes(self) -> bool:
        """Whether it expects values from 0 to 255."""
        return self.scheme == "fixed" and self.clip is None and self.shift + self.scale == 255

    def shift_and_scale(self, channel: np.ndarray, mask: np.ndarray | None) -> tuple[float, float]:
        if self.scheme == "fixed":
            shift, scale = self.shift, self.scale
        elif self.scheme == "min-max":
            shift = float(channel.min())
            scale = float(channel.max()) - shift
        else:
            shift, scale = _mean_and_deviation(channel, mask)
        return shift, max(scale, 1e-8)

    def stretch_in_place(self, normalised: np.ndarray) -> None:
        if self.stretch:
            centre, width = self.stretch
            normalised -= centre
            normalised /= width
            np.arcsinh(normalised, out=normalised)


def _ct_stretch(statistics: dict[str, float]) -> tuple[float, float] | None:
    """Bone or gas among the labels widens the scale, until soft tissues differ by less than augmentation varies."""
    deviation = statistics["std"]
    if deviation <= _WIDE_DEVIATION_HU:
        return None
    centre = (statistics["median"] - statistics["mean"]) / deviation
    return centre, max(_SOFT_TISSUE_HU / deviation, 1 / _MOST_STRETCH)


def _mean_and_deviation(channel: np.ndarray, mask: np.ndarray | None) -> tuple[float, float]:
    """Slice by slice, so that a large volume is never copied in full."""
    moments = []
    for z, plane in enumerate(channel):
        values = (plane if mask is None else plane[mask[z]]).astype(np.float32)
        if values.size:
            mean = values.mean()
            values -= mean
            squares = np.vecdot(values, values).sum()
            moments.append((values.size, mean, squares / values.size))
    counts, means, variances = np.array(moments, float).T
    mean = np.average(means, weights=counts)
    variance = np.average(variances + (means - mean) ** 2, weights=counts)
    return float(mean), float(variance**0.5)


def nonzero_mask(voxels: np.ndarray) -> np.ndarray:
    """Where any channel of (channels, z, y, x) is not zero, with enclosed holes filled."""
    import SimpleITK as sitk

    mask = np.ascontiguousarray(voxels.any(axis=0))
    if len(mask) < 3:  # nothing is enclosed
        return mask
    filled = sitk.BinaryFillhole(sitk.GetImageFromArray(mask.view(np.uint8)))
    return sitk.GetArrayFromImage(filled).view(bool)
