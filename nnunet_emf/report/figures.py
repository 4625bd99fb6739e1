"""The report's pictures."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from nnunet_emf.dataset_conversion.picture_channels import as_preview
from nnunet_emf.errors import UserError
from nnunet_emf.images.formats import read_image
from nnunet_emf.images.overlay import contact_sheet, fullest_slice, overlay
from nnunet_emf.images.volumes import Volume, on_grid_of
from nnunet_emf.report.cases import CaseResult
from nnunet_emf.report.models import Model, Study

_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
_STYLE["pdf.fonttype"] = 42  # Journals refuse the default, Type 3.
_MAX_PANELS = 12


@dataclass(frozen=True)
class Example:
    rank: str
    case: str
    dice: float
    file: str


@dataclass
class Drawings:
    files: dict[str, bytes] = field(default_factory=dict)
    """By file name. Models are numbered, since their names may not suit a file."""
    examples: list[list[Example]] = field(default_factory=list)
    """For each model."""

    def add_plot(self, name: str, figure: Figure | None) -> None:
        if figure is None:
            return
        for kind in ("png", "pdf"):
            buffer = BytesIO()
            figure.savefig(buffer, format=kind, dpi=110)
            self.files[f"{name}.{kind}"] = buffer.getvalue()

    def add_picture(self, name: str, picture: Image.Image) -> None:
        buffer = BytesIO()
        picture.save(buffer, "PNG")
        self.files[name] = buffer.getvalue()


def _cost_and_curves(study: Study, summaries: list[dict[str, Any]]) -> Figure | None:
    if not any(model.curves for model in study.models):
        return None
    figure = Figure((10, 3.4 + 0.15 * len(study.models)), layout="constrained")
    cost, curves = figure.subplots(1, 2)
    for index, (model, summary) in enumerate(zip(study.models, summaries, strict=True)):
        for number, (minutes, dice) in enumerate(model.curves.values()):
            curves.plot(minutes, dice, ".-", color=f"C{index}", linewidth=1, label=None if number else model.name)
        if "gmac_per_patch" in model.cost and summary["overall"]:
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
    return figure


def _bland_altman(measures: dict[str, dict[str, Any]]) -> Figure | None:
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
    return figure


def _image_on(grid: Volume, path: Path | None) -> Volume | None:
    """None if it is gone, or is another case's of the same name."""
    with suppress(UserError):
        if path and path.is_file():
            image = read_image([path], as_picture=grid.is_picture)
            return Volume(on_grid_of(grid, image, path), grid.geometry)
    return None


def _overlays(case: CaseResult) -> Image.Image:
    labels = case.pair.read()
    both = np.stack([labels.truth.voxels[0], labels.found], axis=-1)
    image = _image_on(labels.truth, case.pair.image)
    if image and image.is_picture:
        picture, planes = as_preview(image), both[0]
    else:
        picture, planes = fullest_slice((image or labels.truth).voxels[0], both)
    return contact_sheet(
        [(name, overlay(picture, planes[..., n], 240)) for n, name in enumerate(("reference", "predicted"))]
    )


def _telling_cases(model: Model) -> dict[str, CaseResult]:
    """The best, median and worst case by mean Dice."""
    ranked = sorted((case for case in model.cases if not math.isnan(case.mean("dice"))), key=lambda c: c.mean("dice"))
    return {"Best": ranked[-1], "Median": ranked[len(ranked) // 2], "Worst": ranked[0]} if ranked else {}


@matplotlib.rc_context(_STYLE)
def draw(study: Study, summaries: list[dict[str, Any]]) -> Drawings:
    drawings = Drawings()
    drawings.add_plot("overview", _cost_and_curves(study, summaries))
    for number, (model, summary) in enumerate(zip(study.models, summaries, strict=True), 1):
        drawings.add_plot(f"model{number}_agreement", _bland_altman(summary["clinical"]))
        drawings.examples.append([])
        for rank, case in _telling_cases(model).items():
            file = f"model{number}_{rank.lower()}.png"
            drawings.add_picture(file, _overlays(case))
            drawings.examples[-1].append(Example(rank, case.pair.name, case.mean("dice"), file))
    return drawings
