"""Reasons to check a case by eye."""

from collections.abc import Iterator, Sequence

import numpy as np

from nnunet_emf.errors import some_of
from nnunet_emf.images.volumes import Volume
from nnunet_emf.measures.structures import Measurement
from nnunet_emf.pipeline.placement import Placement
from nnunet_emf.pipeline.space import size_in_words
from nnunet_emf.pipeline.spec import ModelSpec

_LOW_CONFIDENCE = 0.7
_SIZE_FACTOR = 2.0
_LARGEST_FORMAT_1_PATCH = 512
_DEVIATIONS = 2.5
# Air and fat are below this in every CT scan, and MRI has no such values.
_NEGATIVE_HU = -50.0  # not an int: NumPy 2.0 to 2.2 can crash comparing unsigned voxels with a negative one
_SAMPLES_ALONG_AN_AXIS = 16


def mask_flags(measurements: Sequence[Measurement], usual_values: set[int] | None = None) -> list[str]:
    """A class that has none of `usual_values` is often absent, so it is not missed."""
    if not any(each.voxels for each in measurements):
        return ["the mask is empty"]
    found = {each.name for each in measurements if each.voxels}
    expected = [each for each in measurements if usual_values is None or usual_values.intersection(each.values)]
    missing = dict.fromkeys(each.name for each in expected if not each.voxels)
    names = [f"{name} in some frames" if name in found else name for name in missing]
    return [f"missing: {some_of(names)}"] if names else []


def prediction_flags(
    image: Volume, placement: Placement, measurements: Sequence[Measurement], confidence: float, spec: ModelSpec
) -> list[str]:
    """All that speaks against a model's mask of an image."""
    usual = spec.usual_labels
    if usual is not None and spec.label_values:
        usual = [spec.label_values[label] for label in usual]
    flags = [*_size_flags(image, placement, spec), *_intensity_flags(image, measurements, spec)]
    flags += mask_flags(measurements, None if usual is None else set(usual))
    if confidence < _LOW_CONFIDENCE and any(each.voxels for each in measurements):
        flags.append("the confidence is low")
    return flags


def _size_flags(image: Volume, placement: Placement, spec: ModelSpec) -> Iterator[str]:
    """A picture that is scaled as a whole has no size to be wrong in, and a blank border makes no scan too large."""
    if spec.scaling != "spacing" or spec.space.scan_size is None:
        return
    shape = placement.turn.permute(image.voxels.shape[1:])
    typical = spec.space.scan_size[-2:] if shape[0] == 1 else spec.space.scan_size
    size = np.multiply(shape, placement.spacing)[-len(typical) :].tolist()
    content = np.multiply(placement.box_shape, placement.spacing)[-len(typical) :].tolist()
    # An export of format 1 gives its patch for the scans' size, and the largest patch served all larger scans.
    has_upper_limit = spec.format > 1 or max(spec.patch_size) < _LARGEST_FORMAT_1_PATCH
    if _exceeds(typical, size) or (has_upper_limit and _exceeds(content, typical)):
        unit = "pixels" if image.is_picture else "mm"
        yield f"unusual size: {size_in_words(size)} {unit}, against about {size_in_words(typical)} in training"


def _exceeds(size: Sequence[float], other: Sequence[float]) -> bool:
    """Whether any side is far longer. A slice may lie either way round."""
    sides, others = ([*each[:-2], *sorted(each[-2:])] for each in (size, other))
    return any(side > _SIZE_FACTOR * rival for side, rival in zip(sides, others, strict=True))


def _intensity_flags(image: Volume, measurements: Sequence[Measurement], spec: ModelSpec) -> Iterator[str]:
    steps = [max(1, side // _SAMPLES_ALONG_AN_AXIS) for side in image.voxels.shape[1:]]
    for channel in range(spec.channels):
        sample = image.voxels[channel, :: steps[0], :: steps[1], :: steps[2]]
        reason = _unusual_units(sample, spec, channel) or _unusual_mean(image, measurements, spec, channel)
        if reason:
            yield f"unusual intensity{f' in channel {channel}' if spec.channels > 1 else ''}: {reason}"
            return


def _unusual_units(sample: np.ndarray, spec: ModelSpec, channel: int) -> str | None:
    """MRI units differ between scanners, so only their sign tells anything."""
    has_negatives = np.count_nonzero(sample < _NEGATIVE_HU) > sample.size / 20
    window = spec.normalizers[channel].clip
    if window:
        low, high = float(sample.min()), float(sample.max())
        lacks_air = window[0] < _NEGATIVE_HU and low >= 0
        if lacks_air or low > window[1] or high < window[0]:
            return f"it runs from {low:.4g} to {high:.4g}, and the model reads {window[0]:.4g} to {window[1]:.4g}"
    elif has_negatives and _learnt_no_negatives(spec, channel):
        return "it has negative values as CT has, and the training scans had none"
    return None


def _learnt_no_negatives(spec: ModelSpec, channel: int) -> bool:
    name = spec.channel_names[channel].upper() if spec.channel_names else ""
    if "CT" in name or not spec.intensities:
        return "MR" in name
    return spec.intensities[channel]["min"] >= 0


def _unusual_mean(image: Volume, measurements: Sequence[Measurement], spec: ModelSpec, channel: int) -> str | None:
    """Compares what was segmented with what was labelled in training, where the units are fixed: CT and photographs."""
    normalizer = spec.normalizers[channel]
    if normalizer.clip:
        typical, deviation = normalizer.shift, normalizer.scale
    elif image.is_picture and spec.intensities:
        typical, deviation = spec.intensities[channel]["mean"], spec.intensities[channel]["std"]
    else:
        return None
    found = [each for each in measurements if each.voxels]
    if not found:
        return None
    mean = sum(each.mean_intensities[channel] * each.voxels for each in found) / sum(each.voxels for each in found)
    if abs(mean - typical) <= _DEVIATIONS * deviation:
        return None
    return f"the mask's mean is {mean:.4g}, against about {typical:.4g} in training"
