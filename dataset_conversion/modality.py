"""Whether a scan is CT, which nnU-Net normalises for the whole set and not scan by scan."""

import numpy as np

_SAMPLE = 200_000


def channel_name(text: str) -> str:
    """nnU-Net knows CT by that name alone."""
    return "CT" if text.strip().casefold() == "ct" else text.strip()


def holds_hounsfield_units(voxels: np.ndarray) -> bool:
    """CT has air near -1000, or a window's floor below fat, and most of its tissue close to water at 0."""
    step = max(1, round((voxels.size / _SAMPLE) ** (1 / 3)))
    sample = voxels[::step, ::step, ::step]
    floor = sample.min()
    has_air = np.mean((sample >= -1100) & (sample <= -850)) > 0.01
    is_windowed = floor <= -50 and np.mean(sample == floor) > 0.02
    tissue = sample[sample > max(floor, -200)]
    if not (has_air or is_windowed) or not tissue.size:
        return False
    return bool(np.mean(tissue <= 250) > 0.6 and np.mean((tissue >= 10) & (tissue <= 100)) > 0.1)
