"""Cardiac function from the volumes of a heart's parts, for a cine and for the report alike."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnunet_emf.measures.structures import Measurement

_MYOCARDIUM_GRAMS_PER_ML = 1.05
# With this many frames in a beat, no slice of a ventricle halves or doubles for a single frame.
_SMOOTH_CINE_FRAMES = 10
_CAVITY = r"(c|cavity|blood|bloodpool|bp|endo)?"
_PART_NAMES = {
    "LV": rf"(lv|leftventricle|leftventricular|heartventricleleft){_CAVITY}",
    "RV": rf"(rv|rightventricle|rightventricular|heartventricleright){_CAVITY}",
    "myocardium": r"mlv|lvm|(lv|leftventricle|leftventricular|heart)?(myo|myocardium)",
}


class Ventricle(NamedTuple):
    end_diastolic_ml: float
    end_systolic_ml: float

    @property
    def stroke_ml(self) -> float:
        return self.end_diastolic_ml - self.end_systolic_ml

    @property
    def ejection_fraction(self) -> float:
        """In percent; NaN for a ventricle that was not found."""
        return 100 * self.stroke_ml / self.end_diastolic_ml if self.end_diastolic_ml else math.nan


class CardiacFunction(NamedTuple):
    ventricles: dict[str, Ventricle]
    """Those of "LV" and "RV" that there is a class for."""
    myocardial_mass_g: float | None
    """At end-diastole."""
    end_diastolic_frame: int | None = None
    end_systolic_frame: int | None = None
    """From 1, where they were found in a cine."""


def heart_parts(class_names: Iterable[str]) -> dict[str, str]:
    """The name of the class, where there is one, for each of "LV", "RV" and "myocardium"."""
    plain = {name: re.sub(r"[\W_]", "", name.lower()) for name in class_names}
    return {part: name for part, pattern in _PART_NAMES.items() for name in plain if re.fullmatch(pattern, plain[name])}


def cardiac_function(end_diastole: Mapping[str, float], end_systole: Mapping[str, float]) -> CardiacFunction:
    """From each class's millilitres at the two phases."""
    parts = heart_parts(end_diastole)
    wall = parts.pop("myocardium", None)
    ventricles = {side: Ventricle(end_diastole[name], end_systole[name]) for side, name in parts.items()}
    return CardiacFunction(ventricles, end_diastole[wall] * _MYOCARDIUM_GRAMS_PER_ML if wall else None)


def function_of_cine(measurements: Sequence[Measurement]) -> CardiacFunction | None:
    """The phases are the frames with the fullest and the emptiest left ventricle. None for all but a heart's cine."""
    frames: dict[int, dict[str, float]] = {}
    for each in measurements:
        if each.frame and each.volume_ml is not None:
            frames.setdefault(each.frame, {})[each.name] = each.volume_ml
    parts = heart_parts(frames.get(1, {}))
    cavity = parts.get("LV") or parts.get("RV")
    cavities = [each for each in measurements if each.name == cavity]
    # No ventricle ever empties, so a frame without one is a failed frame, and never end-systole.
    found = [frame for frame, each in enumerate(cavities, 1) if each.voxels]
    if len(found) < 2:
        return None
    sizes = _without_slips(np.array([each.slice_voxels for each in cavities])).sum(axis=1)
    curve = {frame: (sizes[frame - 1], cavities[frame - 1].voxels) for frame in found}
    fullest, emptiest = max(curve, key=curve.__getitem__), min(curve, key=curve.__getitem__)
    function = cardiac_function(frames[fullest], frames[emptiest])
    return function._replace(end_diastolic_frame=fullest, end_systolic_frame=emptiest)


def _without_slips(areas: np.ndarray) -> np.ndarray:
    """Mends, in (frames, slices), a slice that was lost or gained for one frame, and would decide the phase."""
    if len(areas) < _SMOOTH_CINE_FRAMES:
        return areas
    before, after = np.roll(areas, 1, axis=0), np.roll(areas, -1, axis=0)
    plausible = areas.clip(np.minimum(before, after), np.maximum(before, after))
    has_slipped = (2 * areas < plausible) | (areas > 2 * plausible)
    return np.where(has_slipped, plausible, areas)
