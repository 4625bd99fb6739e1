"""The report's pictures, each as a data URL."""

import base64
import math
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from nnunet_emf.images.formats import read_mask
from nnunet_emf.images.overlay import contact_sheet, fullest_slice, overlay
from nnunet_emf.images.photos import PHOTO_ENDINGS, read_photo
from nnunet_emf.report.cases import CaseResult, read_labels
from nnunet_emf.report.models import Model, Study
from nnunet_emf.system.files import split_ending

_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
_MAX_PANELS = 12


def _url(picture: Figure | Image.Image) -> str:
    buffer = BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(buffer, format="png", dpi=110)
    else:
        picture.save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


@matplotlib.rc_context(_STYLE)
def cost_and_curves(study: Study, summaries: list[dict[str, Any]]) -> str | None:
    if not any(model.curves for model in study.models):
        return None
    figure = Figure((10, 3.4 + 0.15 * len(study.models)), layout="constrained")
    cost, curves = figure.subplots(1, 2)
    for index, (model, summary) in enumerate(zip(study.models, summaries, strict=True)):
        for number, (minutes, dice) in enumerate(model.curves.values()):
            curves.plot(minutes, dice, ".-", color=f"C{index}", linewidth=1, label=None if number else model.name)
        if "gmac_per_patch" in model.cost:
            mean, low, high = summary["overall"]["mean"]["dice"].values()
            cost.plot([model.cost["gmac_per_patch"]] * 2, [low, high], color=f"C{index}")
            cost.plot(model.cost["gmac_per_patch"], mean, "o", color=f"C{index}")
    cost.set(xscale="log", xlabel="GMAC for one patch", ylabel="Dice", title="Accuracy against cost")
    cost.xaxis.set_major_formatter("{x:g}")
    cost.xaxis.set_minor_formatter("")
    left, right = np.log10(cost.get_xlim())
    cost.set_xlim(10 ** np.floor(left), 10 ** np.ceil(right))
    curves.set(xlabel="Minutes of training", ylabel="Dice on validation patches", title="Learning curves, by fold")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return _url(figure)


@matplotlib.rc_context(_STYLE)
def bland_altman(measures: dict[str, dict[str, Any]]) -> str | None:
    shown = list(measures.items())[:_MAX_PANELS]
    if not shown:
        return None
    columns = min(len(shown), 3)
    rows = math.ceil(len(shown) / columns)
    figure = Figure((3.33 * columns, 2.4 * rows), layout="constrained")
    for index, (measure, agreement) in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, index)
        truth, found = np.array([list(subject.values()) for subject in agreement["subjects"].values()]).T
        axes.plot((truth + found) / 2, found - truth, "o", markersize=3, alpha=0.6)
        for key, style in {"bias": "-", "low": "--", "high": "--"}.items():
            axes.axhline(agreement[key], color="0.3", linestyle=style, linewidth=0.8)
        axes.set(title=measure, xlabel="Mean of both", ylabel="Predicted less reference")
    return _url(figure)


def _overlays(case: CaseResult) -> str:
    truth, found, _ = read_labels(case.pair.truth, case.pair.prediction)
    both = np.stack([truth, found], axis=-1).reshape(-1, *truth.shape[-2:], 2)
    image = case.pair.image if case.pair.image and case.pair.image.is_file() else None
    if image and split_ending(image)[1] in PHOTO_ENDINGS:
        picture, planes = read_photo(image), both[0]
    else:
        picture, planes = fullest_slice(read_mask(image).voxels[0] if image else both[..., 0], both)
    tiles = [(name, overlay(picture, planes[..., n], 240)) for n, name in enumerate(("reference", "predicted"))]
    return _url(contact_sheet(tiles))


def examples(model: Model) -> list[dict[str, Any]]:
    """The best, median and worst case by mean Dice."""
    ranked = sorted((case for case in model.cases if not math.isnan(case.mean("dice"))), key=lambda c: c.mean("dice"))
    picks = {"Best": ranked[-1], "Median": ranked[len(ranked) // 2], "Worst": ranked[0]} if ranked else {}
    return [
        {"rank": rank, "case": c.pair.name, "dice": c.mean("dice"), "url": _overlays(c)} for rank, c in picks.items()
    ]
