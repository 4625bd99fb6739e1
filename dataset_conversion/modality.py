"""Whether a scan is CT, which nnU-Net normalises for the whole set and not scan by scan."""

from collections.abc import Sequence

import numpy as np

from nnunet_emf.errors import UserError

_SAMPLE = 200_000
_NEARLY_ALL = 0.9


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
    return bool(np.mean(tissue <= 250) > 0.6 and np.mean((tissue >= 10) & (tissue <= 100)) > 0.05)


def _found(sequence: str, are_ct: Sequence[bool]) -> tuple[str, str]:
    """A channel's name, and the reason for it."""
    count = sum(are_ct)
    if count >= _NEARLY_ALL * len(are_ct):
        return "CT", f"CT, by the DICOM headers or Hounsfield values of {count} of {len(are_ct)} scans"
    if channel_name(sequence) == "CT":
        return "CT", "CT, by its name"
    reason = f"only {count} of {len(are_ct)} scans hold" if count else "no scan holds"
    return sequence or "image", f"not CT, since {reason} Hounsfield values. If it is CT, give --modality CT"


def settle_channels(
    sequences: Sequence[str], are_ct: Sequence[Sequence[bool]], given: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The channels' names, and lines that say why. `are_ct` has a row for each case."""
    if len(given) not in (0, 1, len(sequences)) or not all(name.strip() for name in given):
        raise UserError(f"--modality takes one name, or one for each of the {len(sequences)} sequences, in order.")
    if given:
        names = [channel_name(name) for name in given] * (len(sequences) // len(given))
        settled = [(name, f"{name}, as given") for name in names]
    else:
        settled = [_found(sequence, [row[index] for row in are_ct]) for index, sequence in enumerate(sequences)]
    headings = [f"Modality of {sequence}" for sequence in sequences] if len(sequences) > 1 else ["Modality"]
    lines = [f"{heading}: {reason}." for heading, (_, reason) in zip(headings, settled, strict=True)]
    return [name for name, _ in settled], lines
